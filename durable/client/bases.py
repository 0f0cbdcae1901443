"""What each pending or rejected write has changed, and from which values. A table that merges goes by that."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from durable.client.database import File
from durable.client.rows import Rows
from durable.client.writes import Write, by_name
from durable.protocol.bases import Base, pack_changed, shortened, unpack_changed
from durable.schema.schema import Schema


def base_of(rows: Rows, write: Write) -> Base | None:
    """For a write that is about to be drawn. None if it names another version than the one shown."""
    shown = rows.get(write.row_id)
    if write.values is None or write.if_version == 0 or write.if_version not in (None, shown and shown.version):
        return None
    if shown is None:
        return Base(0, None)
    confirmed, earlier = rows.confirmed(write.row_id), by_name(rows.table, shown.values)
    changed = {name: shortened(earlier[name]) for name, value in write.values.items() if value != earlier[name]}
    return Base(confirmed.version if confirmed else 0, pack_changed(changed))


class Bases:
    """They go when their commit is applied or resolved."""

    def __init__(self, file: File, schema: Schema) -> None:
        self._file = file
        self._schema = schema

    def store(self, commit_id: str, ordinal: int, base: Base | None) -> None:
        if base is not None:
            sql = "INSERT INTO _sync_bases VALUES (?, ?, ?, ?, ?)"
            self._file.run(sql, commit_id, ordinal, self._schema.version, *base)

    def of(self, commit_id: str, writes: Sequence[Write]) -> list[Base | None]:
        """With the columns under today's names."""
        found: list[Base | None] = [None] * len(writes)
        for _, ordinal, written_at, version, changed in self._file.all(
            "SELECT * FROM _sync_bases WHERE commit_id = ?", commit_id
        ):
            table = self._schema.tables.get(writes[ordinal].table)
            if table and changed is not None and written_at != self._schema.version:
                names = {column.name_at(written_at): column.name for column in table.columns}
                earlier = unpack_changed(changed) or {}
                changed = pack_changed({names.get(name, name): value for name, value in earlier.items()})
            found[ordinal] = Base(version, changed)
        return found

    def forget(self, commit_id: str) -> None:
        self._file.run("DELETE FROM _sync_bases WHERE commit_id = ?", commit_id)


def keeping(
    write: Write, base: Base | None, theirs: dict[str, Any], version: int, columns: list[str], *, mine: bool
) -> list[tuple[Write, Base | None]]:
    """What is left of the write over the server's row, with one side of the columns that clashed."""
    values, first = write.values or {}, list[tuple[Write, Base | None]]()
    earlier: dict[str, Any] | None = unpack_changed(base.changed) if base and base.changed is not None else None
    if earlier is None and columns and write.if_version:
        # Only the server knows what it has changed since that version. So it goes again, without what clashed.
        first, earlier = [(replace(write, values=values | {name: theirs[name] for name in columns}), None)], {}
    elif earlier is None:
        earlier = {name: shortened(theirs[name]) for name in theirs if values.get(name, theirs[name]) != theirs[name]}
    clashed = columns or ([] if mine else list(earlier))
    kept = {name: value for name, value in earlier.items() if name not in clashed}
    kept |= {name: shortened(theirs[name]) for name in clashed if mine and values[name] != theirs[name]}
    if_version = None if write.if_version is None or first else version
    again = replace(write, values=theirs | {name: values[name] for name in kept}, if_version=if_version)
    return [*first, (again, Base(version, pack_changed(kept)))] if kept else first
