"""An active subscription, and its share of each commit."""

import hashlib
from collections.abc import Container
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from durable.permissions.projection import Projection
from durable.permissions.rights import Rights
from durable.protocol.binary import Buffer
from durable.protocol.envelope import FRAME_HEADER, encode_frame
from durable.protocol.responses import CommitFrame, SubEnd, SubStart
from durable.protocol.scopes import ScopeLists, as_sets, scope_digest
from durable.schema.ddl import scope_index
from durable.schema.schema import Schema
from durable.schema.table import Table
from durable.storage.commits import Logged, ScopeKey
from durable.storage.lookups import Lookup

Projected = dict[tuple[object, ...], Buffer]
"""Rows that other feeds have already encoded, by their place in the log and their form."""


class Feed:
    """Picks and encodes the changes that one subscription may see. `key` is set if its view is kept on record."""

    def __init__(
        self, table: Table[Any], echo: ScopeLists, schema_version: int, rights: Rights, key: str | None = None
    ) -> None:
        self.table = table
        self.echo = echo
        """The effective scopes, as the client is told them. Empty while it waits for access."""
        self.sets = as_sets(echo)
        self.schema_version = schema_version
        self.key = key
        self._rights = rights
        self._start: tuple[str | None, bytes] = None, b""
        sight = rights.sight_within(table, self.sets)
        self.projection = Projection(table, schema_version, sight)
        self.shows = sight.shows
        self.omits_rows = sight.some is not None or sight.every != self.sets
        self.effective = echo
        """Those of the values under which the actor reads anything."""
        if self.omits_rows:
            lists = echo or {table.scopes[-1].variable: []}
            self.effective = {name: [each for each in lists[name] if each in sight.every[name]] for name in lists}
        self.scope = next(scope for scope in reversed(table.scopes) if scope.variable in self.effective)
        """The scope whose index finds the rows: the last declared of those requested. The others filter."""

    @property
    def is_restricted(self) -> bool:
        return self.omits_rows or bool(self.projection.sight.columns)

    @cached_property
    def scope_digest(self) -> str:
        return scope_digest(self.echo)

    @cached_property
    def digest(self) -> str:
        """Equal for the feeds of a table that have the same scopes, rows and columns."""
        if not self.is_restricted:
            return self.scope_digest
        sight = self._rights.digest(self.table, self.projection.sight)
        return hashlib.sha256(self.scope_digest.encode() + sight).hexdigest()

    @property
    def view_digest(self) -> str:
        return self.digest[:24]

    @property
    def segment_digest(self) -> str:
        """What its segments are stored under. The same scopes may show all of one table, and less of another."""
        if not self._rights.permits.by_table:
            return self.digest
        return hashlib.sha256(f"{self.digest}:{self.table.name}".encode()).hexdigest()

    def lookup(self) -> Lookup:
        scopes = [scope for scope in self.table.scopes if scope.variable in self.effective]
        choices = tuple(
            frozenset(map(self.table.columns[scope.position].parse_key, self.effective[scope.variable])) - {None}
            for scope in scopes
        )
        return Lookup(
            self.table, tuple(scope.position for scope in scopes), choices, scope_index(self.table, self.scope)
        )

    @cached_property
    def scope_keys(self) -> set[ScopeKey]:
        """The values of `scope`, by which the log's index finds its commits."""
        name, variable = self.table.name, self.scope.variable
        return {(name, variable, value) for value in self.effective[variable]}

    def can_read(self, entry: Logged, schema: Schema) -> bool:
        """False when the entry's rows cannot be given truthfully in this feed's layout."""
        written_at = entry.schema_version
        if not schema.serves(written_at):
            return False
        lacks_columns = self.schema_version > written_at and not self.projection.has_layout_of(written_at)
        return not (lacks_columns and entry.database_version > written_at)

    def share(self, entry: Logged, without: Container[str] = (), known: Projected | None = None) -> tuple[bytes, int]:
        """The encoded COMMIT frame with only this feed's changes, and their count. Empty when there are none."""
        frame, table, projection = entry.frame, self.table, self.projection
        if table.name not in frame.tables:
            return b"", 0
        index = frame.tables.index(table.name)
        own = {
            at: change
            for at, change in enumerate(frame.changes)
            if change.table_index == index and self.shows(change.scopes) and change.row_id not in without
        }
        if not own:
            return b"", 0
        is_copied = projection.copies(entry.schema_version)
        if len(own) == len(frame.changes) and is_copied:
            return FRAME_HEADER.pack(CommitFrame.TYPE, len(entry.body)) + entry.body, len(own)
        changes, known = [], {} if known is None else known
        for at, change in own.items():
            row = change.row
            if row and not is_copied:
                key = frame.commit_seq, at, *projection.form(change.scopes)
                row = known[key] = known.get(key) or projection.payload(row, entry.schema_version)
            changes.append(replace(change, table_index=0, row=row))
        return encode_frame(replace(frame, tables=[table.name], changes=changes), 2), len(changes)

    def count(self, entry: Logged) -> int:
        """Of the commit's changes, those that are this feed's."""
        tables = entry.frame.tables
        return sum(
            tables[change.table_index] == self.table.name and self.shows(change.scopes)
            for change in entry.frame.changes
        )

    def start(self, subscription_id: str, *, bootstrap: bool = False, echo: ScopeLists | None = None) -> bytes:
        if bootstrap or echo:
            return encode_frame(SubStart(subscription_id, "active", "", echo or self.echo, bootstrap), 2)
        if self._start[0] != subscription_id:
            self._start = subscription_id, encode_frame(SubStart(subscription_id, "active", "", self.echo, False), 2)
        return self._start[1]


def end(cursor: int, resume: str | None = None) -> bytes:
    return encode_frame(SubEnd(cursor, resume), 2)
