"""Checks on everything that leaves the server, at the moment it leaves.

`since` is the history's tick when the request arrived.
"""

from durable.protocol.responses import Conflict
from simulation import model
from simulation.app import SCHEMA
from simulation.chance import require


def changes_of(frame):
    for change in frame.changes:
        table = SCHEMA.tables[frame.tables[change.table_index]]
        row = None if change.row is None else (change.row_version, table.codec.decode(change.row))
        yield table.name, change.row_id, change.scopes["project"], row


def is_mend(frame):
    return not frame.actor_id and bool(frame.changes)


def is_verdict(result):
    return not (result.status == "rejected" and getattr(result.results[0], "retryable", False))


class Audit:
    def __init__(self, chance, history):
        self._chance = chance
        self._history = history
        self._fresh = set()

    def verdict(self, label, since, *, seq, code=None, index=None, conflict=None, replayed=False):
        """`conflict` is a version and an encoded row."""
        entries = self._history.entries(label, since)
        require(entries, "durability", label, "was answered, but D1 holds no verdict on it")
        for entry in entries:
            outcome, row = entry.outcome, entry.outcome.conflict
            if row and conflict:
                table = SCHEMA.tables[self._history.intents[label].writes[outcome.index].table]
                sent = conflict[0], table.codec.decode(conflict[1])
                rows = [*entry.conflicts, *(model.shown(table.name, it, {it[1][1]: "dev"}) for it in entry.conflicts)]
                row = conflict if sent in rows else row
            elif row and self._may_withhold(label, entry, since):
                row = None
            if (entry.seq, outcome.code, outcome.index, row) == (seq, code, index, conflict):
                break
        else:
            require(False, "durability", label, "was answered", (seq, code, index, conflict), "in place of", entries)
        self._history.revealed.add(entry.tick)
        if conflict:
            self._check_shown(self._history.intents[label].actor, since, table.name, sent)
        if seq and replayed:
            self._chance.count("reply.replayed", label)
        elif seq:
            require(entry.tick not in self._fresh, "exactly once", label, "was reported as new twice")
            self._fresh.add(entry.tick)

    def round(self, actor, reply, since):
        for result in reply.results:
            label, record = result.client_commit_id, result.results[0]
            if not is_verdict(result):
                self._chance.count("reply.postponed", label)
            elif result.status == "rejected":
                conflict = (record.server_version, bytes(record.server_row)) if isinstance(record, Conflict) else None
                self.verdict(label, since, seq=None, code=record.code, index=record.op_index, conflict=conflict)
            else:
                self.verdict(label, since, seq=result.commit_seq, replayed=result.status == "cached")
        held = self._history.held_since(actor, since)
        for name, section in reply.sections.items():
            start, requested = section.start, set(name.split(":")[1].replace("@", "".join(model.PROJECTS)))
            if start.status != "reset":
                # Too few is a failure too: it makes a client purge its rows.
                given = set(start.effective_scopes.get("project", ()))
                is_exact = any(given == requested & each.keys() for each in held)
                is_wider = start.bootstrap and any(requested & each.keys() <= given <= requested for each in held)
                require(is_exact or is_wider, "scopes", actor, "got", start, "with", held)
                self._chance.tally["subscription.cleared"] += not is_exact
                self._chance.tally["subscription.waited"] += start.status == "active" and not given
            for frame in section.commits:
                if is_mend(frame):
                    self._mend(actor, since, reply, section, frame)
                else:
                    self._commit(actor, since, reply, section, frame)

    def delta(self, actor, reply):
        for section in reply.sections.values():
            for frame in section.commits:
                self._commit(actor, None, reply, section, frame)

    def snapshot(self, actor, since, table, section, rows):
        history, projects = self._history, section.start.effective_scopes.get("project", ())
        for row in rows:
            is_known = (table, row) in history.rows_ever or (table == "tasks" and row in history.masked_ever)
            require(is_known, "committed only", row, "was never committed")
            require(row[1][1] in projects, "scopes", row, "is outside", projects)
            self._check_shown(actor, since, table, row)

    def bytes(self, actor, data, since):
        """Whatever they mean, and wherever in them it is."""
        if not any("lead" in held.values() for held in self._history.held_since(actor, since)):
            self._chance.tally["reply.searched_for_secrets"] += 1
            require(model.MARKER.encode() not in data, "hidden columns", actor, "was sent", data)

    def _check_shown(self, actor, since, table, row):
        held = self._history.held_since(actor, since)
        allowed = [model.shown(table, row, each) for each in held]
        require(any(allowed), "scopes", actor, "was sent", row, "with", held)
        require(row in allowed, "hidden columns", actor, "was sent", row, "with", held)

    def _may_withhold(self, label, entry, since):
        """A conflict's row, once the log is pruned past it, or the actor may have lost the row."""
        history, intent = self._history, self._history.intents[label]
        write = intent.writes[entry.outcome.index]
        # The row may be one that the commit itself had staged, and that was never stored.
        homes = {*history.homes[write.table, write.id], entry.outcome.conflict[1][1]}
        is_lost = any(
            not model.may(held, "read", home) for home in homes for held in history.held_since(intent.actor, since)
        )
        self._chance.count("reply.conflict_without_row", label)
        return is_lost or history.horizon >= entry.head

    def _mend(self, actor, since, reply, section, frame):
        self._chance.count("reply.mended", section.start.id)
        pushed = [self._history.intents[each.client_commit_id] for each in reply.results]
        named = {(write.table, write.id) for intent in pushed for write in intent.writes}
        for table, row_id, _, row in changes_of(frame):
            require((table, row_id) in named, "committed only", row_id, "was mended, but no pushed commit names it")
            self.snapshot(actor, since, table, section, [row] if row else [])

    def _commit(self, actor, since, reply, section, frame):
        """A delta has no `since`. Its actor must have had the right at its commit or later."""
        log = self._history.logs[reply.header.log_epoch]
        require(frame.commit_seq < len(log), "committed only", "commit", frame.commit_seq, "is not in D1")
        entry = log[frame.commit_seq]
        self._history.revealed.add(entry.tick)
        masked = [
            (*each[:3], each[3] and model.shown(each[0], each[3], {each[2]: "dev"})) for each in entry.outcome.changes
        ]
        for change in changes_of(frame):
            table, row_id, project, row = change
            require(change in entry.outcome.changes or change in masked, "committed only", change, "is not in", entry)
            require(project in section.start.effective_scopes["project"], "scopes", change, "in", section.start)
            self._chance.tally["rows.masked"] += change not in entry.outcome.changes
            deleted = 0, (row_id, project, None, None, None, None, None)
            self._check_shown(actor, entry.tick if since is None else since, table, row or deleted)
