"""An active subscription, and its share of each commit."""

from collections.abc import Container, Iterable
from typing import Any

from msgspec.structs import replace

from durable.protocol.envelope import FRAME_HEADER, encode_frame
from durable.protocol.responses import CommitFrame, SubEnd, SubStart
from durable.protocol.scopes import ScopeLists, as_sets, matches
from durable.schema.ddl import scope_index
from durable.schema.schema import Schema
from durable.schema.table import Table
from durable.storage.commits import Logged
from durable.storage.lookups import Lookup


class Feed:
    """Picks and encodes the changes that one subscription may see."""

    def __init__(self, table: Table[Any], effective: ScopeLists, schema_version: int) -> None:
        self.table = table
        self.effective = effective
        self.sets = as_sets(effective)
        self.schema_version = schema_version
        self.scope = next(scope for scope in reversed(table.scopes) if scope.variable in effective)
        """The scope whose index finds the rows: the last declared of those requested. The others filter."""

    def lookup(self) -> Lookup:
        scopes = [scope for scope in self.table.scopes if scope.variable in self.effective]
        choices = tuple(
            frozenset(map(self.table.columns[scope.position].parse_key, self.effective[scope.variable])) - {None}
            for scope in scopes
        )
        return Lookup(
            self.table, tuple(scope.position for scope in scopes), choices, scope_index(self.table, self.scope)
        )

    def among(self, entries: Iterable[Logged]) -> list[Logged]:
        """The commits that touch one of the values of `scope`, as the log's index in D1 would find them."""
        name, variable = self.table.name, self.scope.variable
        keys = {(name, variable, value) for value in self.effective[variable]}
        return [entry for entry in entries if not keys.isdisjoint(entry.scope_keys())]

    def can_read(self, entry: Logged, schema: Schema) -> bool:
        """False when the entry's rows cannot be given truthfully in this feed's layout."""
        written_at = entry.schema_version
        if not schema.serves(written_at):
            return False
        lacks_columns = self.schema_version > written_at and (
            self.table.layout(self.schema_version) is not self.table.layout(written_at)
        )
        return not (lacks_columns and entry.database_version > written_at)

    def share(self, entry: Logged, without: Container[str] = ()) -> tuple[bytes, int]:
        """The encoded COMMIT frame with only this feed's changes, and their count. Empty when there are none."""
        frame, table = entry.frame, self.table
        if table.name not in frame.tables:
            return b"", 0
        at = frame.tables.index(table.name)
        changes = [
            change
            for change in frame.changes
            if change.table_index == at and matches(self.sets, change.scopes) and change.row_id not in without
        ]
        if not changes:
            return b"", 0
        source, target = entry.schema_version, self.schema_version
        if len(changes) == len(frame.changes) and table.layout(source) is table.layout(target):
            return FRAME_HEADER.pack(CommitFrame.TYPE, len(entry.body)) + entry.body, len(changes)
        changes = [
            replace(change, table_index=0, row=change.row and table.convert(change.row, source, target))
            for change in changes
        ]
        return encode_frame(replace(frame, tables=[table.name], changes=changes), 2), len(changes)

    def count(self, entry: Logged) -> int:
        """Of the commit's changes, those that are this feed's."""
        tables = entry.frame.tables
        return sum(
            tables[change.table_index] == self.table.name and matches(self.sets, change.scopes)
            for change in entry.frame.changes
        )

    def start(self, subscription_id: str, *, bootstrap: bool = False) -> bytes:
        return encode_frame(SubStart(subscription_id, "active", "", self.effective, bootstrap), 2)


def end(cursor: int, resume: str | None = None) -> bytes:
    return encode_frame(SubEnd(cursor, resume), 2)
