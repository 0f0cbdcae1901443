"""A client's rows and subscriptions, kept by the protocol's rules, and compared with the history at each cursor."""

from dataclasses import dataclass, field
from itertools import count

from durable.protocol.requests import Subscription
from simulation import model
from simulation.audit import changes_of, is_mend
from simulation.chance import require


@dataclass
class View:
    """A subscription, and how far it has got."""

    table: str
    projects: str
    cursor: int = -1
    token: str | None = None
    effective: set = field(default_factory=set)
    is_revoked: bool = False
    exact_from: int = 0
    """Bootstrap pages and mended rows may be newer than the cursor. From here on, the log has caught up with them."""

    @property
    def is_following(self):
        return self.cursor >= 0 and self.token is None and not self.is_revoked

    def restart(self):
        self.cursor, self.token = -1, None


class Replica:
    """Like a real client, it keeps one copy of each table for all its subscriptions."""

    def __init__(self, chance, history, name, wanted):
        self.epoch = None
        self.views = {}
        self._rows = {table: {} for table in model.EMPTY}
        self._chance = chance
        self._history = history
        self._name = name
        self._numbers = count()
        tables = [table for table, _ in wanted]
        self._split = {table for table in tables if tables.count(table) > 1}
        for table, projects in wanted:
            self._subscribe(table, projects)

    def frames(self):
        return [
            Subscription(name, view.table, {"project": list(view.projects)}, None, view.cursor, view.token)
            for name, view in self.views.items()
            if not view.is_revoked
        ]

    def floor(self):
        return min((view.cursor for view in self.views.values() if view.is_following), default=None)

    def retry_revoked(self):
        revoked = [self.views.pop(name) for name, view in list(self.views.items()) if view.is_revoked]
        for view in revoked:
            self._subscribe(view.table, view.projects)
        return bool(revoked)

    def reset(self, epoch):
        self.epoch = epoch
        for view in self.views.values():
            view.restart()
            view.effective = set()
        for rows in self._rows.values():
            rows.clear()

    def version(self, table, row_id):
        return self._rows[table].get(row_id, (0,))[0]

    def rows(self, table):
        return [values for _, values in self._rows[table].values()]

    def images(self, writes):
        """The rows as they are before these writes."""
        return {(write.table, write.id): self._rows[write.table].get(write.id) for write in writes}

    def roll_back(self, images):
        """As Syncular's client does, though the rows may have changed since."""
        for (table, row_id), row in images.items():
            self._rows[table].pop(row_id, None) if row is None else self._rows[table].update({row_id: row})

    def apply(self, section, snapshot=()):
        """Returns whether there is reason to pull again."""
        view, start, end = self.views[section.start.id], section.start, section.end
        self._chance.note("apply", self._name, start.id, start.status, view.cursor, "->", end, len(section.body))
        if start.status != "active":
            self._chance.count(f"subscription.{start.status}", self._name, start.id)
            view.is_revoked = start.status == "revoked"
            self._purge(view, view.effective if view.is_revoked else ())
            view.restart()
            return not view.is_revoked
        effective, is_fresh = set(start.effective_scopes["project"]), view.cursor < 0 and view.token is None
        require(start.bootstrap or not is_fresh, "convergence", self._name, view, "was sent commits for a bootstrap")
        self._purge(view, (view.effective | effective) if is_fresh else (view.effective - effective))
        has_widened, view.effective = not is_fresh and effective - view.effective, effective
        if has_widened:
            # The protocol sends no older rows of a scope value that joins a subscription. The app must start over.
            self._chance.count("subscription.widened", self._name, start.id)
            del self.views[start.id]
            self._subscribe(view.table, view.projects, effective)
            return True
        rows = self._rows[view.table]
        rows.update((row[1][0], row) for row in snapshot)
        for frame in section.commits:
            for _, row_id, _, row in changes_of(frame):
                rows.pop(row_id, None) if row is None else rows.update({row_id: row})
        log = self._history.logs[self.epoch]
        require(end.next_cursor < len(log), "committed only", self._name, "got the cursor", end.next_cursor)
        is_rewound = not start.bootstrap and end.next_cursor < view.cursor
        if is_rewound:
            self._chance.count("reply.rewound", self._name, start.id)
        if is_rewound or any(map(is_mend, section.commits)):
            for sibling in (each for each in self.views.values() if each.table == view.table):
                sibling.exact_from = len(log) - 1
        if start.bootstrap:
            view.exact_from = len(log) - 1
        else:
            self._check_contiguous(view, section, log)
        view.cursor, view.token = end.next_cursor, end.bootstrap_state
        if view.is_following and view.cursor >= view.exact_from:
            self._compare(view, log[view.cursor].outcome.state)
        return bool(section.body)

    def check_converged(self, actor):
        state = self._history.state
        for name, view in self.views.items():
            if not view.is_revoked:
                is_current = view.is_following and view.effective == set(view.projects) & model.held_by(state, actor)
                require(is_current, "convergence", self._name, name, "is stuck at", view)
                self._compare(view, state, is_final=True)

    def _subscribe(self, table, projects, held=()):
        self.views[f"{table}:{projects}:{next(self._numbers)}"] = View(table, projects, effective=set(held))

    def _purge(self, view, projects):
        if projects:
            self._rows[view.table] = _within(self._rows[view.table], set(model.PROJECTS) - projects)

    def _is_shared(self, table, row_id):
        """Whether two subscriptions may speak of the row. Then it is right only once both have caught up."""
        return table in self._split and len(self._history.homes[table, row_id]) > 1

    def _check_contiguous(self, view, section, log):
        sent = {frame.commit_seq for frame in section.commits if not is_mend(frame)}
        for entry in log[view.cursor + 1 : section.end.next_cursor + 1]:
            for table, row_id, project, _ in entry.outcome.changes:
                if table == view.table and project in view.effective and not self._is_shared(table, row_id):
                    require(entry.seq in sent, "convergence", self._name, view, "was not sent commit", entry.seq)

    def _compare(self, view, state, *, is_final=False):
        found, expected = (_within(each[view.table], view.effective) for each in (self._rows, state))
        self._chance.tally["replica.compared"] += 1
        for row_id in sorted(found.keys() | expected.keys()) if found != expected else ():
            if is_final or not self._is_shared(view.table, row_id):
                has, wants = found.get(row_id), expected.get(row_id)
                require(has == wants, "convergence", self._name, view, "has", has, "in place of", wants)


def _within(rows, projects):
    return {row_id: row for row_id, row in rows.items() if row[1][1] in projects}
