"""Within step 3: a commit's changes, as the log holds them and clients hear of them (§2.2)."""

from durable.app.operation import StagedWrite
from durable.protocol.binary import Buffer
from durable.protocol.responses import Change, CommitFrame


class Changes:
    """Gathers them in the order of the writes."""

    def __init__(self) -> None:
        self.tables: list[str] = []
        self._changes: list[Change] = []

    def __bool__(self) -> bool:
        return bool(self._changes)

    def add(self, write: StagedWrite, payload: Buffer | None, expected: dict[str, str] | None = None) -> None:
        """A row that changes its scope is deleted from the old one.

        So is one that a client has inserted with the `expected` scopes, and shows there, if it lands in others.
        """
        table, row = write.table, write.new or write.old
        assert row is not None
        if table.name not in self.tables:
            self.tables.append(table.name)
        at, scopes = self.tables.index(table.name), table.scopes_of(row.values)
        left = table.scopes_of(write.old.values) if write.old and write.moves else expected
        if left is not None and left != scopes:
            self._changes.append(Change(at, write.row_id, "delete", None, left, None))
        version = write.new.version if write.new else None
        self._changes.append(Change(at, write.row_id, "upsert" if write.new else "delete", version, scopes, payload))

    def frame(self, seq: int, now: int, actor: str) -> CommitFrame:
        return CommitFrame(seq, now, actor, self.tables, self._changes)
