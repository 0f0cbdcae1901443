"""Within step 3: finding the row that a client's write was made over. The protocol sends only the row that it made.

A client lays a pending write over whatever the server sends meanwhile. So a write that follows one of its own has that
one's pushed row as its base, not any version that the server has stored.
"""

from collections.abc import Set
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from durable.app.merge_rules import MergeRules
from durable.app.writes import Write, examine
from durable.limits import Limits
from durable.partition.commit.origins import Origin
from durable.partition.rows.row_versions import RowVersions
from durable.protocol.bases import shortened, unpack_changed
from durable.protocol.errors import SyncError
from durable.protocol.requests import PushCommit, PushOperation
from durable.protocol.rows import Values
from durable.schema.equality import is_same
from durable.schema.fields import Misfit
from durable.schema.schema import Schema
from durable.storage.positions import Position
from durable.storage.rows import StoredRow
from durable.storage.versions import MAX_VERSIONS_BACK, Version

EPOCH_MARK = 8
"""So many characters of an epoch go into a version's record."""
UNKNOWN: Any = object()
"""In a base, a value that differs from every other."""


class BaseNotKept(Exception):
    """Nothing can be merged."""


class Difference(msgspec.Struct, array_like=True):
    """Where a client's row was not the one stored for it, by the columns' names in that schema version."""

    schema_version: int
    values: dict[str, Any]
    own: list[str]
    """Those whose stored value no other writer had a part in, as when `before_write` has tidied it."""


class OwnWrite(NamedTuple):
    """The client's last write to the row that was applied."""

    record: Version
    pushed: Values
    stored: Values
    own: Set[int]


class Found(NamedTuple):
    """A base, and how sure it is."""

    values: Values
    own_write: OwnWrite | None = None
    is_exact: bool = True
    knows_counters: bool = True
    may_hide_count: bool = False
    """Whether a counter that equals the base's may yet have been changed, from a value that the client had before."""


class Client(NamedTuple):
    """Who writes, and the state of the log."""

    id: str
    schema_version: int
    position: Position
    epoch: str
    is_rotated: bool


class BaseFinder:
    """For one upsert."""

    def __init__(
        self, schema: Schema, rules: MergeRules, versions: RowVersions, client: Client, write: Write, origin: Origin
    ) -> None:
        self._schema = schema
        self._rules = rules
        self._table = write.table
        self._key = write.table.name, write.row_id
        self._versions = versions
        self._client = client
        self._write = write
        self._origin = origin
        self.cursor = client.position.latest if origin.cursor is None else origin.cursor

    def edits_deleted_row(self) -> bool:
        """For a row that is absent: whether its client takes it to be there."""
        origin, base, newest = self._origin, self._write.base, self._versions.newest(self._key)
        if self._write.base_version == 0 or (origin.earlier and origin.earlier.payload is None):
            return False
        if base and base.changed is None:
            return False
        if newest is None or newest.client_id == self._client.id:
            return newest is None and bool(origin.version)
        if origin.version is not None:
            return True
        earliest = self._client.position.earliest
        had = self.cursor if earliest is None else earliest
        return (
            any(each.client_id == self._client.id for each in self._versions.of(self._key))
            if had is None
            else had < newest.seq
        )

    async def find(self, stored: StoredRow, pushed: Values, compared: Set[int]) -> Found | None:
        """None if nothing is known of what the client had. `compared` are the columns that it can have changed."""
        records = self._versions.of(self._key) or [Version(stored.version)]
        newest, origin, base = records[0], self._origin, self._write.base
        own = next((each for each in records if each.client_id == self._client.id), None)
        own = own if own and own.seq >= newest.inserted_seq else None
        named = next((each for each in records if each.version == origin.version), None)
        if base and base.changed is not None and (changed := unpack_changed(base.changed)) is not None:
            if named and named.seq < newest.inserted_seq and not own:
                raise BaseNotKept
            return await self._as_told(changed, stored, pushed, named, await self._own_write(own, stored))
        if base and base.changed is None and not (origin.earlier and origin.earlier.payload is None):
            return None if origin.cursor is None else Found((UNKNOWN,) * len(pushed), knows_counters=False)
        if origin.earlier and (earlier := self._decoded(origin.earlier, stored)):
            return Found(earlier, await self._own_write(own, stored))
        if origin.version is None:
            return await self._by_cursor(records, own, stored, pushed, compared)
        if own and named and self._came_over(own, named.seq):
            own = None
        if own and own.version > origin.version and (write := await self._own_write(own, stored)):
            return Found(write.pushed, write)
        is_hidden = (own and own.version > origin.version) or newest.version - origin.version >= MAX_VERSIONS_BACK
        if named is None or is_hidden or named.seq < newest.inserted_seq or self._is_newer_than_client(named):
            raise BaseNotKept
        return Found(await self._row_of(named, stored))

    def _came_over(self, own: Version, seq: int) -> bool:
        """Whether a catch-up in several pages may have sent that commit after it had acknowledged this later write.

        The write was then no longer pending, so the client showed the older row until its own came back.
        """
        behind = self._client.position.behind
        return own.client_cursor is not None and behind is not None and own.client_cursor < seq <= behind

    def _is_newer_than_client(self, record: Version) -> bool:
        """After a restore, a version's number may have been given to another write than the one that the client has."""
        client = self._client
        has_nothing = client.is_rotated and self._origin.is_reloading and client.position.latest is None
        return has_nothing and record.epoch == client.epoch[:EPOCH_MARK]

    async def _as_told(
        self, changed: dict[str, object], stored: StoredRow, pushed: Values, named: Version | None, own: OwnWrite | None
    ) -> Found:
        """A long value comes as its digest, so it is looked for in the rows at hand."""
        values, rows = list(pushed), [stored.values, *([own.pushed] if own else [])]
        if named and any(isinstance(each, msgspec.msgpack.Ext) for each in changed.values()):
            with suppress(BaseNotKept):
                rows.append(await self._row_of(named, stored))
        for at, column in enumerate(self._table.columns):
            if (name := column.name_at(self._client.schema_version)) in changed:
                values[at] = next((row[at] for row in rows if shortened(row[at]) == changed[name]), UNKNOWN)
                if values[at] is UNKNOWN and column.takes(changed[name]):
                    with suppress(Misfit):
                        values[at] = column.checked(changed[name])
        return Found(tuple(values), own)

    async def _by_cursor(
        self, records: list[Version], own: Version | None, stored: StoredRow, pushed: Values, compared: Set[int]
    ) -> Found | None:
        """The client had no more than its cursor says. It had less if it edited the row while a pull was under way."""
        newest, cursor, earliest = records[0], self.cursor, self._client.position.earliest
        is_unseen = own is not None and (cursor is None or own.seq > cursor)
        is_open = own is not None and (is_unseen or earliest is None or own.seq > earliest)
        write = await self._own_write(own, stored) if is_open else None
        seen = next((each for each in records if cursor is not None and each.seq <= cursor), None)
        if own and is_unseen:
            is_paged = seen is not None and self._came_over(own, seen.seq)
        else:
            is_paged = own is not None and self._came_over(own, (own.client_cursor or 0) + 1)
        is_unseen &= not is_paged
        knows_counters = newest.counted_seq <= (earliest or 0) or (
            write is not None
            and not is_paged
            and newest.counted_seq <= write.record.seq
            and all(write.pushed[at] == write.stored[at] for at in self._rules.counters)
        )
        if write and is_unseen:
            return Found(write.pushed, write, False, knows_counters or self._origin.cursor is not None)
        if cursor is None:
            return None
        if (seen.deleted if seen else newest.inserted_seq > cursor) and not is_unseen:
            return Found((UNKNOWN,) * len(pushed), None, False, False)  # Both have inserted it.
        if (
            is_unseen
            or not seen
            or seen.seq < newest.inserted_seq
            or newest.version - seen.version >= MAX_VERSIONS_BACK
        ):
            raise BaseNotKept
        values = await self._row_of(seen, stored)

        def changes(base: Values) -> int:
            columns = ((at, self._table.columns[at]) for at in compared)
            return sum([not column.encrypted and not is_same(column, base[at], pushed[at]) for at, column in columns])

        if write and 0 < changes(write.pushed) < changes(values):
            values = write.pushed
        return Found(values, write, False, knows_counters, not knows_counters and seen.counted_seq > (earliest or 0))

    async def _own_write(self, record: Version | None, stored: StoredRow) -> OwnWrite | None:
        if record is None:
            return None
        record = await self._versions.whole(self._key, record)
        try:
            row = await self._row_of(record, stored)
        except BaseNotKept:
            return None
        if record.pushed is None:
            return OwnWrite(record, row, row, frozenset())
        version, values, own = msgspec.structs.astuple(msgspec.msgpack.decode(record.pushed, type=Difference))
        if not self._schema.serves(version):
            return None
        names = [column.name_at(version) for column in self._table.columns]
        pushed = tuple([values.get(name, value) for name, value in zip(names, row, strict=True)])
        return OwnWrite(record, pushed, row, {at for at, name in enumerate(names) if name in own})

    async def _row_of(self, record: Version, stored: StoredRow) -> Values:
        if record.version == stored.version:
            return stored.values
        record = await self._versions.whole(self._key, record)
        if record.body is None or not self._schema.serves(record.schema_version or 0):
            raise BaseNotKept
        layout = self._table.layout(record.schema_version or 0)
        try:
            return layout.widen(layout.codec.decode(record.body))
        except SyncError:
            raise BaseNotKept from None

    def _decoded(self, operation: PushOperation, stored: StoredRow) -> Values | None:
        writes = examine(PushCommit("", [operation]), self._schema, self._client.schema_version, Limits())
        values = writes[0].values if isinstance(writes, list) else None
        return None if values is None else self._write.layout.widen(values, stored.values)
