"""The admin API's reads of a partition's rows: as they are, how one came to be so, and what a commit did."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import msgspec

from durable.app import App
from durable.limits import MAX_ROW_BYTES, MIB
from durable.partition.admin.direct_reader import DirectReader
from durable.partition.admin.log_reader import RowChange, read_commits, read_earlier
from durable.partition.admin.pages import Page, Seq
from durable.partition.admin.shown_values import shown
from durable.partition.base.ledger import Results
from durable.partition.memory.reservation import WorkMemory
from durable.protocol.binary import MAX_SAFE_INTEGER
from durable.protocol.errors import SyncError, invalid
from durable.protocol.responses import Change
from durable.protocol.rows import Value
from durable.schema import ddl
from durable.schema.columns import Column, render_key
from durable.schema.fields import Misfit
from durable.schema.table import Table
from durable.storage import inspection, lookups
from durable.storage.database import Record, Statement
from durable.storage.lookups import Lookup
from durable.storage.rows import READ_BYTES, READ_COPIES, RowSql, StoredRow

PAGE_BYTES = MIB
"""A page ends early rather than cut a value."""


class OfTable(Page):
    """Names one page of a table's rows."""

    table: str
    row: str | None = None
    where: str = "{}"
    """JSON, with a value for each of an index's first columns. Text will do for a number or a boolean."""


class OfRow(Page):
    """Names one page of a row's history."""

    table: str
    row: str


class OfSeq(Page):
    """Names one page of a commit's changes."""

    seq: Seq


def filters_of(table: Table[Any]) -> dict[tuple[str, ...], str | None]:
    """The lists of columns that rows can be found by, each with its index."""
    found: dict[tuple[str, ...], str | None] = {(table.primary_key,): None}
    for index in sorted(ddl.stored_indexes(table), key=lambda index: len(index.columns)):
        for end in range(2, len(index.columns) + 1) if not index.of_blobs else ():
            found.setdefault(index.columns[1:end], index.name)
    return found


class RowBrowser:
    """Its methods raise Outgrown."""

    def __init__(self, app: App, reader: DirectReader) -> None:
        self._schema = app.schema
        self._reader = reader

    async def rows(self, asked: OfTable, memory: WorkMemory) -> object:
        """In the order of their ids."""
        table, after = self._table(asked.table), asked.position(None, str)
        sql, row_bytes = self._reader.store.tables[table.name], PAGE_BYTES // asked.limit
        memory.use(2 * READ_COPIES * (PAGE_BYTES + MAX_ROW_BYTES) + asked.limit * sql.row_memory)
        lookup = _lookup(table, asked.where)
        if is_one := asked.row is not None or lookup.positions == (table.key_position,):
            row_id = asked.row if asked.row is not None else render_key(next(iter(lookup.choices[0])))
            statements = sql.by_id([row_id], row_bytes)
        else:
            statements = [lookups.page(sql, lookup, after, asked.limit, row_bytes)]
        found = [_parse(sql, record) for record in (await self._read(statements))[0]]
        rows = found[: max(1, sum(total <= PAGE_BYTES for total in accumulate(row.size for row in found)))]
        has_more = not is_one and (len(rows) < len(found) or len(found) == asked.limit)
        following = msgspec.json.encode(rows[-1].row_id).decode() if has_more else None
        if long := [row.row_id for row in rows if not row.whole]:
            results = await self._read(sql.by_id(long, MAX_SAFE_INTEGER))
            whole = {sql.row_id_of(record): _parse(sql, record) for records in results for record in records}
            rows = [row if row.whole else whole[row.row_id] for row in rows if row.whole or row.row_id in whole]
        return {"items": [_item(table, row) for row in rows], "next": following}

    async def history(self, asked: OfRow, memory: WorkMemory) -> object:
        """Newest first. A page may be empty and still have a `next`, since each searches only so far."""
        table = self._table(asked.table)
        head, _ = await self._reader.read([])
        before = min(asked.position(MAX_SAFE_INTEGER, Seq), head.seq + 1)
        (records,) = await self._read([inspection.mentions(asked.row, before, asked.limit)])
        origins = {seq: {"client_id": client_id, "commit_id": commit_id} for seq, client_id, commit_id in records}
        found = await read_commits(self._read, list(origins), memory) if origins else {}
        commits = {seq: commit for seq, commit in found.items() if commit}
        every = [each for commit in commits.values() for each in commit.rows() if each.key == (table.name, asked.row)]
        changes = _fitting(every)
        items: list[dict[str, object]] = []
        for change, described in zip(changes, await self._described(changes, memory), strict=True):
            frame = commits[change.seq].entry.frame
            about = {
                "seq": change.seq,
                **origins[change.seq],
                "created_at": frame.created_at_ms,
                "actor": frame.actor_id,
            }
            own = (each for each in frame.changes if (frame.tables[each.table_index], each.row_id) == change.key)
            for each in reversed(list(own)):
                more = {**described, "is_kept": commits[change.seq].earlier is not None} if each is change.last else {}
                items.append({**about, **self._change(table, each, change.schema_version), **more})
        is_cut = len(found) < len(origins) or len(origins) == asked.limit
        reached = min(found) if is_cut else before - inspection.HISTORY_COMMITS
        reached = changes[-1].seq if len(changes) < len(every) else reached
        return {"items": items, "next": str(reached) if reached > head.horizon + 1 else None, "horizon": head.horizon}

    async def changes(self, asked: OfSeq, memory: WorkMemory) -> object:
        """One for each row."""
        if (commit := (await read_commits(self._read, [asked.seq], memory))[asked.seq]) is None:
            raise SyncError("sync.not_found", f"commit {asked.seq} is not in the log; it may have been pruned")
        start, frame, rows = asked.position(0, Seq), commit.entry.frame, commit.rows()
        changes = _fitting(rows[start : start + asked.limit])
        items = [
            {"table": each.table, "row_id": each.row_id, "is_kept": commit.earlier is not None, **described}
            | self._change(self._schema.tables.get(each.table), each.last, each.schema_version)
            for each, described in zip(changes, await self._described(changes, memory), strict=True)
        ]
        following = str(start + len(items)) if start + len(items) < len(rows) else None
        return {
            "items": items,
            "next": following,
            "rows": len(rows),
            "actor": frame.actor_id,
            "created_at": frame.created_at_ms,
        }

    async def _described(self, changes: Sequence[RowChange], memory: WorkMemory) -> list[dict[str, object]]:
        """`before` has what the changed columns held. It is None for an insert, and where that is not known."""
        tables = self._schema.tables
        known = [
            (tables[each.table], each)
            for each in changes
            if each.table in tables and self._schema.serves(each.schema_version)
        ]
        memory.use(READ_COPIES * sum([each.size for each in changes]))
        befores = {
            (each.seq, each.number): _named(table, before)
            for (table, each), before in zip(known, await read_earlier(self._read, known, memory), strict=True)
            if before is not None
        }
        return [{"before": befores.get((each.seq, each.number))} for each in changes]

    def _change(self, table: Table[Any] | None, change: Change, version: int) -> dict[str, object]:
        row = None
        if change.row is not None and table is not None and self._schema.serves(version):
            layout = table.layout(version)
            row = _named(table, dict(zip(layout.positions, layout.codec.decode(change.row), strict=True)))
        return {"op": change.op, "version": change.row_version, "scopes": change.scopes, "row": row}

    def _table(self, name: str) -> Table[Any]:
        if (table := self._schema.tables.get(name)) is None:
            raise SyncError(
                "sync.unknown_table", f"the server has no such table; it has {', '.join(self._schema.tables)}"
            )
        return table

    async def _read(self, statements: Sequence[Statement]) -> Results:
        return (await self._reader.read(statements))[1]


def _fitting(changes: list[RowChange]) -> list[RowChange]:
    return changes[: max(1, sum(total <= PAGE_BYTES for total in accumulate(each.size for each in changes)))]


def _named(table: Table[Any], values: Mapping[int, Value]) -> dict[str, object]:
    """Text is whole, and bytes are counted."""
    return {table.columns[at].name: shown(value, READ_BYTES) for at, value in sorted(values.items())}


def _parse(sql: RowSql, record: Record) -> StoredRow:
    """With no values if it was damaged in SQL."""
    try:
        return sql.parse(record)
    except (SyncError, TypeError, ValueError):
        return StoredRow(sql.row_id_of(record), 0, (), 0)


def _item(table: Table[Any], row: StoredRow) -> dict[str, object]:
    if not row.values:
        return {"id": row.row_id, "version": None, "values": {}, "is_damaged": True}
    values = {column.name: shown(value) for column, value in zip(table.columns, row.values, strict=True)}
    return {"id": row.row_id, "version": row.version, "values": values}


def _lookup(table: Table[Any], where: str) -> Lookup:
    try:
        given = msgspec.json.decode(where, type=dict[str, str | int | float | bool | None])
    except msgspec.DecodeError:
        raise invalid('`where` must be JSON with a value for each column, such as {"status": "open"}') from None
    filters = {(): None, **filters_of(table)}
    if (names := next((names for names in filters if set(names) == given.keys()), None)) is None:
        known = "; ".join(", ".join(names) for names in filters if names)
        raise invalid(f"no index of {table.name} has those columns; it can be filtered by {known}")
    positions = tuple(table.positions[name] for name in names)
    values = (_value(table.columns[at], given[name]) for at, name in zip(positions, names, strict=True))
    return Lookup(table, positions, tuple(frozenset([value]) for value in values), filters[names])


def _value(column: Column, given: Value) -> Value:
    try:
        if isinstance(given, str) and column.type in ("integer", "float", "boolean"):
            given = msgspec.convert(
                given.strip(), {"integer": int, "float": float, "boolean": bool}[column.type], strict=False
            )
        value: Value = column.checked(given)
    except (Misfit, msgspec.ValidationError):
        raise invalid(f"the filter's value for {column.name} is no {column.type_name} that it can hold") from None
    return value
