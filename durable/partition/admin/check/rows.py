"""Checking a page of one table: its types, invariants, references, search entries and blobs."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import msgspec

from durable.app import hooks_of
from durable.limits import MIB
from durable.partition.admin.check.findings import Checking
from durable.partition.admin.check.stored_values import Examined, examine
from durable.protocol.rows import Values
from durable.schema import search
from durable.schema.table import Table
from durable.storage import cells, checking
from durable.storage.bucket import blob_key

BLOBS_PER_PAGE, BLOBS_AT_ONCE = 100, 5
_PAGE_BYTES = 16 * MIB
_CORRECT = "Write the row again through the app. If its history shows that a commit did this, you can undo that."
_CORRECT_IN_SQL = "Correct the value in SQL. If devices may hold the wrong one, rotate the epoch."


class _NoRow:
    """In place of a rule's old row. A rule that looks at it is about changes, and says nothing of a stored row."""

    def __getattr__(self, name: str) -> NoReturn:
        raise LookupError(name)


async def check_rows(run: Checking, table: Table[Any], after: list[Any] | None) -> list[Examined]:
    """Returns the rows that it has looked at. With none, the table is done."""
    sql, has_index = run.reader.tables[table.name], search.name(table) in run.names
    if after is None:
        await _check_indexes(run, table, has_index)
    run.memory.use(_PAGE_BYTES)
    (records,) = await run.reader.read([checking.rows(sql, after, with_entries=has_index)])
    rows, blobs, stale = list[Examined](), list[tuple[str, str]](), []
    for *record, entries in records:
        if len(blobs) >= BLOBS_PER_PAGE:
            break
        rows.append(row := examine(table, record))
        for problem in row.problems:
            run.report("type", table.name, row.row_id, problem, _CORRECT_IN_SQL)
        if row.values is not None:
            _check_invariants(run, table, row.row_id, row.values)
            blobs += ((row.row_id, str(row.values[at])) for at in table.blob_positions if row.values[at] is not None)
        if has_index and row.values is not None and (wrong := _entry_fault(run, table, row.values, entries)):
            run.report("search", table.name, row.row_id, wrong)
            stale.append((row.row_id, None, ""))
    await run.fix(sql.reindex(stale) if stale else [])
    await _check_references(run, table, [row.row_id for row in rows if row.values is not None])
    await _check_blobs(run, table, blobs)
    run.checked["rows"] += len(rows)
    return rows


def key_after(rows: Sequence[Examined]) -> list[Any]:
    return cells.pack([rows[-1].key])


async def _check_indexes(run: Checking, table: Table[Any], has_search_index: bool) -> None:
    if table.search and not has_search_index:
        run.report("search", table.name, None, "its search index is missing", "Run `durable migrate reindex`.")
    for index in (each for each in table.indexes.values() if each.unique and each.name not in run.names):
        remedy = "Change or delete any rows that share a key, and run `durable migrate apply`."
        run.report("invariant", table.name, None, f"D1 lacks the unique index {index.name}", remedy)
        for one, other in (await run.reader.read([checking.duplicates(run.reader.tables[table.name], index)]))[0]:
            run.report("invariant", table.name, str(other), f"it has the same key in {index.name} as {one}", remedy)


def _check_invariants(run: Checking, table: Table[Any], row_id: str, values: Values) -> None:
    for check in (each for each in table.checks if not each.holds(values)):
        run.report("invariant", table.name, row_id, f"it breaks the check {check.name}", _CORRECT)
    for name, holds in hooks_of(run.app).row_rules.get(table.name, ()):
        if _breaks(holds, table.to_row(values)):
            run.report("invariant", table.name, row_id, f"it breaks the rule {name}", _CORRECT)


def _breaks(holds: Callable[[Any, Any], object], row: object) -> bool:
    with suppress(Exception):
        return not holds(None, row) and not holds(_NoRow(), row) and not holds(row, row)
    return False


def _entry_fault(run: Checking, table: Table[Any], values: Values, entries: str) -> str | None:
    count, right, terms = entries.split(" ", 2)
    texts = [values[table.positions[name]] for name in table.search]
    if count != "1":
        return "the search index lacks it" if count == "0" else f"the search index has it {count} times"
    is_short = sum(len(str(text)) + 1 for text in texts) <= search.FOLDED_CHARACTERS
    if right != "1" or (terms and is_short and terms != search.terms_of(run.partition, texts)):
        return "the search index has other words for it"
    return None


async def _check_references(run: Checking, table: Table[Any], row_ids: Sequence[str]) -> None:
    """In SQL, so that a child and its parent come from one snapshot."""
    references, tables = [each for each in hooks_of(run.app).references if each.child is table], run.reader.tables
    statements = [
        checking.misplaced(tables[table.name], each.position, tables[each.parent.name], each.inherited, row_ids)
        for each in references
    ]
    if not statements or not row_ids:
        return
    for reference, records in zip(references, await run.reader.read(statements), strict=True):
        for row_id, parent_id, is_there in records:
            parent = f"{reference.parent.name} {parent_id}"
            message = f"it is in other scopes than {parent}" if is_there else f"it refers to {parent}, which is missing"
            remedy = _CORRECT_IN_SQL if is_there else "Create the parent again, or change or delete this row."
            run.report("reference", table.name, row_id, f"{message} ({reference.name})", remedy)


async def _check_blobs(run: Checking, table: Table[Any], references: Sequence[tuple[str, str]]) -> None:
    for start in range(0, len(references), BLOBS_AT_ONCE):
        some = [(row_id, msgspec.json.decode(text)) for row_id, text in references[start : start + BLOBS_AT_ONCE]]
        sizes = await asyncio.gather(*(run.bucket.size(blob_key(run.partition, each["blobId"])) for _, each in some))
        for (row_id, blob), size in zip(some, sizes, strict=True):
            if size != blob["byteLength"]:
                state = "is not in R2" if size is None else f"has {size} bytes in R2, not {blob['byteLength']}"
                remedy = "Upload the file again, from a device or a backup, or take it out of the row."
                run.report("blob", table.name, row_id, f"its blob {blob['blobId']} {state}", remedy)
    run.checked["blobs"] += len(references)


async def check_entries(run: Checking, table: Table[Any], after: int) -> int | None:
    """For search entries that have no row. Returns where to go on."""
    sql = run.reader.tables[table.name]
    (records,) = await run.reader.read([checking.entries(sql, after)]) if search.name(table) in run.names else ([],)
    for _, row_id, _ in (each for each in records if not each[2]):
        run.report("search", table.name, row_id, "the search index has it, but there is no such row")
    await run.fix(checking.remove_entries(sql, [rowid for rowid, _, is_there in records if not is_there]))
    return int(records[-1][0]) if len(records) == checking.PAGE_ENTRIES else None
