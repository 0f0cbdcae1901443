"""What a request tells of the rows that its writes were made over."""

from collections.abc import Callable, Container, Sequence
from itertools import takewhile
from typing import NamedTuple

from durable.app.writes import Write
from durable.partition.base.requests import Request
from durable.protocol.bases import Base, decode_bases
from durable.protocol.requests import PushOperation
from durable.protocol.scopes import MINE
from durable.storage.head import Head
from durable.storage.positions import Position
from durable.storage.versions import Ask

Replaced = list[tuple[int, object]]
"""Columns, each with a value."""


class Origin(NamedTuple):
    """For one upsert of a client's."""

    version: int | None
    """Of the row as its client had last been sent it."""
    cursor: int | None
    """Of a subscription in the request that has the row."""
    earlier: PushOperation | None
    """The request's last operation on the row before this one."""
    is_reloading: bool
    """Whether the client follows the table, and has no cursor for it."""
    replacing: Callable[[Replaced], Replaced]
    """Takes what the write means to replace. Gives what the request's earlier ones did, whether applied or not."""


class Origins:
    """`tables` are those that merge. `position` is the client's, as far as memory knows. Raises SyncError."""

    def __init__(self, request: Request, tables: Container[str], position: Position) -> None:
        self.position = position
        self.has_stale_write = False
        """Whether one names an older version than its client has by now. The group's read finds out."""
        self._replaced: dict[tuple[str, str], dict[tuple[str, int], Replaced]] = {}
        self._client_id = request.header.client_id
        self._cursors: dict[tuple[str, str, str], int] = {}
        self._reloading: set[str] = set()
        for each in (each for each in request.subscriptions if each.table in tables):
            for key in ((each.table, name, value) for name, values in each.scopes.items() for value in values):
                self._cursors[key] = max(self._cursors.get(key, -1), each.cursor)
            self._reloading.add(each.table)
        self._reloading -= {each.table for each in request.subscriptions if each.cursor >= 0}
        self.cursor = max([-1, *self._cursors.values(), (position.latest or -1) if self._reloading else -1])
        """The furthest that the client has in a table that merges."""
        places = [(commit, at) for commit in request.commits for at in range(len(commit.operations))]
        bases = decode_bases(request.bases, len(places)) if request.bases is not None else [None] * len(places)
        self._bases: dict[tuple[str, int], Base | None] = {}
        self._earlier: dict[tuple[str, int], PushOperation | None] = {}
        last: dict[tuple[str, str], PushOperation] = {}
        for (commit, at), base in zip(places, bases, strict=True):
            operation, place = commit.operations[at], (commit.client_commit_id, at)
            if place not in self._bases:
                self._bases[place], self._earlier[place] = base, last.get((operation.table, operation.row_id))
                last[operation.table, operation.row_id] = operation

    def learned(self, answers: Sequence[tuple[int | None, bool]], head: Head) -> Position:
        """What a request adds to the client's position. Takes each commit's number, and whether it is a replay."""
        if any(self._bases.values()):
            return Position()
        if head.rotated and self._reloading and self.position.earliest is None:
            return Position(unsure=0)
        is_echoed = any(seq is not None and is_replay and seq <= self.cursor for seq, is_replay in answers)
        is_unsure = is_echoed or (self.has_stale_write and any(seq is None for seq, _ in answers))
        has_replay = self.has_stale_write and any(is_replay for _, is_replay in answers)
        return Position(unsure=self.cursor if is_unsure else None, replayed=self.cursor if has_replay else None)

    def checkpoint(self) -> Callable[[], None]:
        """Returns what takes back all that an attempt notes from now on, since that may rest on a wrong guess."""
        has_stale_write, replaced = self.has_stale_write, {row: dict(each) for row, each in self._replaced.items()}

        def restore() -> None:
            self.has_stale_write, self._replaced = has_stale_write, replaced

        return restore

    def add_bases(self, commit_id: str, writes: Sequence[Write]) -> None:
        for at, write in enumerate(writes):
            write.base = self._bases.get((commit_id, at))

    def of(self, commit_id: str, at: int, write: Write) -> Origin:
        table, scopes = write.table.name, write.table.scopes_of(write.layout.widen(write.values or ()))
        cursor = max(
            self._cursors.get((table, name, each), -1) for name, value in scopes.items() for each in (value, MINE)
        )
        version = write.base.version if write.base else write.base_version

        def replacing(own: Replaced) -> Replaced:
            by_write = self._replaced.setdefault((table, write.row_id), {})
            by_write[commit_id, at] = own
            return [each for key in takewhile((commit_id, at).__ne__, by_write) for each in by_write[key]]

        earlier = self._earlier.get((commit_id, at))
        return Origin(version, None if cursor < 0 else cursor, earlier, table in self._reloading, replacing)

    def ask(self, commit_id: str, at: int, write: Write) -> Ask:
        origin, (earliest, latest, *_) = self.of(commit_id, at, write), self.position
        cursor = latest if origin.cursor is None else origin.cursor
        return Ask(write.table.name, write.row_id, self._client_id, origin.version, cursor, earliest)
