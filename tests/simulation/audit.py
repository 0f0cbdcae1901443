"""Checks on everything that leaves the server, at the moment it leaves.

`since` is the history's tick when the request arrived.
"""

from durable.protocol.responses import Conflict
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
                writes = self._history.intents[label].writes
                row = row[0], SCHEMA.tables[writes[outcome.index].table].codec.encode(row[1])
            elif row and self._may_withhold(label, entry, since):
                row = None
            if (entry.seq, outcome.code, outcome.index, row) == (seq, code, index, conflict):
                break
        else:
            require(False, "durability", label, "was answered", (seq, code, index, conflict), "in place of", entries)
        self._history.revealed.add(entry.tick)
        if conflict:
            held = self._history.held_since(self._history.intents[label].actor, since)
            require(any(entry.outcome.conflict[1][1] in each for each in held), "scopes", label, "showed its row")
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
            start, requested = section.start, set(name.split(":")[1])
            if start.status != "reset":
                # Too few is a failure too: it makes a client purge its rows.
                given = set(start.effective_scopes.get("project", ()))
                require(any(given == requested & each for each in held), "scopes", actor, "got", start, "with", held)
            for frame in section.commits:
                self._mend(reply, section, frame) if is_mend(frame) else self._commit(reply, section, frame)

    def delta(self, actor, reply):
        for section in reply.sections.values():
            for frame in section.commits:
                entry, changes = self._commit(reply, section, frame)
                held = self._history.held_since(actor, entry.tick)
                for _, _, project, _ in changes:
                    require(any(project in each for each in held), "scopes", actor, "had lost", project, "by", entry)

    def snapshot(self, table, projects, rows):
        for row in rows:
            require((table, row) in self._history.rows_ever, "committed only", row, "was never committed")
            require(row[1][1] in projects, "scopes", row, "is outside", projects)

    def _may_withhold(self, label, entry, since):
        """A conflict's row, once the log is pruned past it, or the actor may have lost the row."""
        history, intent = self._history, self._history.intents[label]
        write = intent.writes[entry.outcome.index]
        # The row may be one that the commit itself had staged, and that was never stored.
        homes = {*history.homes[write.table, write.id], entry.outcome.conflict[1][1]}
        is_lost = any(homes - held for held in history.held_since(intent.actor, since))
        self._chance.count("reply.conflict_without_row", label)
        return is_lost or history.horizon >= entry.head

    def _mend(self, reply, section, frame):
        self._chance.count("reply.mended", section.start.id)
        refused = [self._history.intents[each.client_commit_id] for each in reply.results if each.status == "rejected"]
        named = {(write.table, write.id) for intent in refused for write in intent.writes}
        for table, row_id, _, row in changes_of(frame):
            require((table, row_id) in named, "committed only", row_id, "was mended, but no refused commit names it")
            self.snapshot(table, section.start.effective_scopes["project"], [row] if row else [])

    def _commit(self, reply, section, frame):
        log, changes = self._history.logs[reply.header.log_epoch], list(changes_of(frame))
        require(frame.commit_seq < len(log), "committed only", "commit", frame.commit_seq, "is not in D1")
        entry = log[frame.commit_seq]
        self._history.revealed.add(entry.tick)
        for change in changes:
            require(change in entry.outcome.changes, "committed only", change, "is not in", entry)
            require(change[2] in section.start.effective_scopes["project"], "scopes", change, "in", section.start)
        return entry, changes
