"""Writes that clear a column which the app has lost by going back to an older schema.

The server leaves alone the columns that a client's schema lacks, so such a write cannot be sent over a stored row.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from durable.client.database import File
from durable.client.errors import Rejection, incompatible
from durable.client.rows import Rows
from durable.client.subscriptions import Feed
from durable.client.writes import Write, by_position
from durable.schema.table import Table

_PREFIX = "cleared:"


def note_cleared(file: File, rows: Rows) -> None:
    """Marks the rows in which a lost column may hold a value. Call it while the tables have the newer columns."""
    for row_id in rows.written():
        states = [*rows.all_written(row_id), rows.set_aside_row(row_id)]
        lost = {name for state in states for name in _lost(rows.table, state)}
        if lost and any(state is None or any(state.get(name) is not None for name in lost) for state in states):
            file.store(_key(rows, row_id), 1)


def forget_cleared(file: File) -> None:
    file.run("DELETE FROM _sync_meta WHERE key GLOB ?", f"{_PREFIX}*")


def check_cleared(file: File, rows: Rows, feeds: Sequence[Feed], write: Write, index: int) -> bool | Rejection:
    """Whether the write may be sent. False while its row has yet to be loaded."""
    table, key = rows.table, _key(rows, write.row_id)
    if write.values is None or not (lost := _lost(table, write.values)) or not file.load(key):
        return True
    if write.if_version != 0:
        scopes = table.scopes_of(by_position(table, write.values))
        holders = [feed for feed in feeds if feed.holds(table.name, scopes)]
        if holders and not any(feed.is_loaded for feed in holders):
            return False
        if not holders or rows.confirmed(write.row_id):
            return incompatible(f"it clears {', '.join(lost)}, which this schema's {table.name} lacks", index)
    if not rows.confirmed(write.row_id):
        file.run("DELETE FROM _sync_meta WHERE key = ?", key)  # The row is new, so it has nothing to clear.
    return True


def _lost(table: Table[Any], values: dict[str, Any] | None) -> list[str]:
    return [name for name in values or () if name not in table.positions]


def _key(rows: Rows, row_id: str) -> str:
    return _PREFIX + msgspec.json.encode([rows.table.name, row_id]).decode()
