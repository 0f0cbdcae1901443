"""The rows that the records of one row's versions stand for."""

from collections.abc import Callable, Set
from typing import Any, NamedTuple

import msgspec

from durable.partition.rows.row_versions import RowVersions
from durable.protocol.errors import SyncError
from durable.protocol.rows import Values
from durable.schema.schema import Schema
from durable.schema.table import Table
from durable.storage.rows import StoredRow
from durable.storage.versions import Version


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


class EarlierRows:
    """Each is in today's layout."""

    def __init__(
        self,
        schema: Schema,
        table: Table[Any],
        versions: RowVersions,
        stored: StoredRow,
        may_see: Callable[[Values], bool],
    ) -> None:
        self.stored = stored
        self._may_see = may_see
        self._schema = schema
        self._table = table
        self._key = table.name, stored.row_id
        self._versions = versions
        self.records = versions.of(self._key) or [versions.unrecorded(stored.version)]
        """The newest first. They need not be all."""

    def at(self, cursor: int | None) -> Version | None:
        return next((each for each in self.records if cursor is not None and each.seq <= cursor), None)

    async def own_write(self, record: Version | None) -> OwnWrite | None:
        if record is None:
            return None
        record = await self._versions.whole(self._key, record)
        try:
            row = await self.row(record)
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

    async def row(self, record: Version) -> Values:
        """Raises BaseNotKept."""
        if record.version == self.stored.version:
            return self.stored.values
        record = await self._versions.whole(self._key, record)
        if record.body is None or not self._schema.serves(record.schema_version or 0):
            raise BaseNotKept
        layout = self._table.layout(record.schema_version or 0)
        try:
            values = layout.widen(layout.codec.decode(record.body))
        except SyncError:
            raise BaseNotKept from None
        if not self._may_see(values):
            raise BaseNotKept  # A merge would tell what the row held in another scope.
        return values
