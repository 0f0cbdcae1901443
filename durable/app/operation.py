"""One write, as the engine records it and as validators see it (§6.7, §6.8)."""

from typing import Any, Generic, NamedTuple

from durable.identity import Identity
from durable.protocol.frame import Op
from durable.schema.table import R, Table
from durable.storage.rows import StoredRow


class StagedWrite(NamedTuple):
    """A row before and after one operation. None where it is absent."""

    op_index: int
    table: Table[Any]
    row_id: str
    old: StoredRow | None
    new: StoredRow | None
    replaced: StoredRow | None
    """`old`, or else the row that an earlier operation of the commit deleted, if this one inserts it again."""
    cascaded_by: str | None = None

    @property
    def moves(self) -> bool:
        """Whether the row changes its scope."""
        old, new = self.old, self.new
        return bool(old and new and any(old.values[at] != new.values[at] for *_, at in self.table.scopes))


class Operation(Generic[R]):
    """One write. Versions are None where the row is absent."""

    def __init__(
        self,
        identity: Identity,
        index: int,
        table: Table[R],
        row_id: str,
        old: StoredRow | None,
        new: StoredRow | None,
        replaced: StoredRow | None = None,
        cascaded_by: str | None = None,
    ) -> None:
        self.actor = identity.actor
        self.partition = identity.partition
        self.index = index
        self.kind: Op = "upsert" if new else "delete"
        self.table = table
        self.row_id = row_id
        self.stored_version = old.version if old else None
        self.version = new.version if new else None
        self.cascaded_by = cascaded_by
        """The name of the reference through which it follows from another operation, if it does."""
        self._write = StagedWrite(index, table, row_id, old, new, replaced or old, cascaded_by)
        self._stored: R | None = None
        self._row: R | None = None

    @property
    def stored(self) -> R | None:
        """The row just before this operation, earlier operations of the commit included."""
        old = self._write.old
        if old is not None and old.packed:
            return self.table.to_row(old.unpack().values)  # It is too large to be kept.
        if old is not None and self._stored is None:
            self._stored = self.table.to_row(old.values)
        return self._stored

    @property
    def row(self) -> R | None:
        """The row that will be stored: scope columns kept, CRDT columns merged. None for a delete."""
        new = self._write.new
        if new is not None and new.packed:
            return self.table.to_row(new.unpack().values)
        if new is not None and self._row is None:
            self._row = self.table.to_row(new.values)
        return self._row


class Upsert(Operation[R]):
    """An operation whose `row` is never None."""

    row: R


def operation_of(identity: Identity, write: StagedWrite) -> Operation[Any]:
    return (Upsert if write.new else Operation)(identity, *write)


def write_of(operation: Operation[Any]) -> StagedWrite:
    return operation._write
