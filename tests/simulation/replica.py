"""A client's rows and subscriptions, kept by the protocol's rules, and compared with the history at each cursor."""

from dataclasses import dataclass, field
from itertools import count

from durable.protocol.requests import Subscription
from simulation import model
from simulation.audit import changes_of, is_mend
from simulation.chance import require

MINE = "@"
"""Stands for the projects of a subscription to all that its actor holds."""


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
    def requested(self):
        return ["@mine"] if self.projects == MINE else list(self.projects)

    @property
    def is_following(self):
        return self.cursor >= 0 and self.token is None and not self.is_revoked

    def restart(self):
        self.cursor, self.token = -1, None


class Replica:
    """Like a real client, it keeps one copy of each table for all its subscriptions."""

    def __init__(self, chance, history, name, actor, wanted):
        self.epoch = None
        self.views = {}
        self._rows = {table: {} for table in model.EMPTY}
        self._chance = chance
        self._history = history
        self._name = name
        self._actor = actor
        self._numbers = count()
        self._strays = set()
        """Rows put back as they were before a reset or a revocation. The server cannot know of them."""
        tables = [table for table, _ in wanted]
        self._split = {table for table in tables if tables.count(table) > 1}
        for table, projects in wanted:
            self._subscribe(table, projects)

    def frames(self):
        return [
            Subscription(name, view.table, {"project": view.requested}, None, view.cursor, view.token)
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

    def masked_task(self, row_id):
        """Its values, if it has come without a secret that it has."""
        row = self._rows["tasks"].get(row_id)
        return row[1] if row and ("tasks", row) not in self._history.rows_ever else None

    def images(self, writes):
        """The rows as they are before these writes."""
        return self.epoch, {(write.table, write.id): self._rows[write.table].get(write.id) for write in writes}

    def roll_back(self, epoch, images):
        """As Syncular's client does, though the rows may have changed since."""
        for (table, row_id), row in images.items():
            if epoch != self.epoch or any(each.is_revoked for each in self.views.values() if each.table == table):
                self._strays.add((table, row_id))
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
        view.effective, is_fresh = (
            set(start.effective_scopes.get("project", ())),
            view.cursor < 0 and view.token is None,
        )
        require(start.bootstrap or not is_fresh, "convergence", self._name, view, "was sent commits for a bootstrap")
        self._purge(view, view.effective if is_fresh and section.body else ())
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

    def check_converged(self):
        """It has all that its actor may read of what it asks for, and nothing else of that."""
        state = self._history.state
        held = model.held_by(state, self._actor)
        for name, view in self.views.items():
            if not view.is_revoked:
                require(view.is_following, "convergence", self._name, name, "is stuck at", view)
                projects = model.PROJECTS if view.projects == MINE else view.projects
                faults = self._differences(view, state, projects, held)
                faults = {key: pair for key, pair in faults.items() if pair[1] or (view.table, key) not in self._strays}
                require(not faults, "convergence", self._name, view, "has, and ought to have,", faults)

    def _subscribe(self, table, projects):
        self.views[f"{table}:{projects}:{next(self._numbers)}"] = View(table, projects)

    def _purge(self, view, projects):
        if projects:
            self._rows[view.table] = _within(self._rows[view.table], set(model.PROJECTS) - projects)

    def _is_shared(self, table, row_id):
        """Whether two subscriptions may speak of the row. Then it is right only once both have caught up."""
        return table in self._split and len(self._history.homes[table, row_id]) > 1

    def _check_contiguous(self, view, section, log):
        sent = {frame.commit_seq for frame in section.commits if not is_mend(frame)}
        ever = self._history.held_since(self._actor, 0)
        read = {each for each in view.effective if all(held.get(each) != "intake" for held in ever)}
        for entry in log[view.cursor + 1 : section.end.next_cursor + 1]:
            for table, row_id, project, _ in entry.outcome.changes:
                if table == view.table and project in read and not self._is_shared(table, row_id):
                    require(entry.seq in sent, "convergence", self._name, view, "was not sent commit", entry.seq)

    def _compare(self, view, state):
        """The rows must be right under one set of roles that the actor has had."""
        self._chance.tally["replica.compared"] += 1
        for held in self._history.held_since(self._actor, 0):
            faults = self._differences(view, state, view.effective, held)
            if all(self._is_shared(view.table, row_id) for row_id in faults):
                return
        require(False, "convergence", self._name, view, "has, and ought to have,", faults)

    def _differences(self, view, state, projects, held):
        found, stored = (_within(each[view.table], projects) for each in (self._rows, state))
        wanted = {row_id: model.shown(view.table, row, held) for row_id, row in stored.items()}
        pairs = {row_id: (found.get(row_id), wanted.get(row_id)) for row_id in sorted(found.keys() | wanted.keys())}
        return {row_id: pair for row_id, pair in pairs.items() if pair[0] != pair[1]}


def _within(rows, projects):
    return {row_id: row for row_id, row in rows.items() if row[1][1] in projects}
