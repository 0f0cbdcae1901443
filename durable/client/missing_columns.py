"""Columns that a write did not know, because it is older than they are.

Its values lack their names. A Put replaces the whole row, so they are filled from the server's before it is sent.
"""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec.structs import replace

from durable.client.errors import Rejection, incompatible
from durable.client.rows import Rows
from durable.client.subscriptions import Feed
from durable.client.writes import Write, by_position, defaults_of
from durable.schema.table import Table


def gaps_in(table: Table[Any], values: dict[str, Any] | None) -> frozenset[str]:
    return frozenset(() if values is None else table.positions.keys() - values.keys())


def with_gaps(table: Table[Any], write: Write, gaps: Collection[str]) -> Write:
    """An edit of a row that was read with gaps has them too, unless it gives them values."""
    if not gaps or write.values is None:
        return write
    unknown = defaults_of(table, (name for name in gaps if name in table.positions))
    return replace(
        write, values={k: value for k, value in write.values.items() if k not in gaps or value != unknown[k]}
    )


def fill(rows: Rows, feeds: Sequence[Feed], write: Write, position: int, index: int) -> bool | Rejection:
    """False while the row has yet to be loaded. Earlier commits to the row must have been answered."""
    table = rows.table
    if write.values is None or not (gaps := gaps_in(table, write.values)):
        return True
    under = rows.under(write.row_id, position, index, gaps)
    if under is None and write.if_version != 0:
        scopes = table.scopes_of(by_position(table, write.values))
        holders = [feed for feed in feeds if feed.holds(table.name, scopes)]
        if not holders:
            return incompatible(f"it lacks {', '.join(sorted(gaps))}, and no subscription has the row", index)
        if not any(feed.is_loaded for feed in holders):
            return False
    rows.rewrite(write.row_id, position, index, write.values | (under or defaults_of(table, gaps)))
    return True
