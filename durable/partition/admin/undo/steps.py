"""Taking an undo's next rows from the log: whole commits, newest first, or a part of one that is too large."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from durable.app import App, hooks_of
from durable.partition.admin.log_reader import RowChange, read_commits, read_earlier
from durable.partition.admin.undo.survey import Survey, readable
from durable.partition.rows.staged_state import StagedState
from durable.protocol.rows import Value
from durable.schema.table import Table

STEP_ROWS, STEP_BYTES = 1000, 2_000_000
BLOB_ROWS = 5
"""A row that may refer to a blob counts as so many, since R2 is asked for each."""


class Position(NamedTuple):
    """The newest commit that may be left, and how many of its rows are done."""

    seq: int
    rows: int = 0


class Reversal(NamedTuple):
    """A change, with what it replaced."""

    table: Table[Any]
    change: RowChange
    before: dict[int, Value] | None


class _Candidate(NamedTuple):
    """A change, with the position that it starts at."""

    position: Position
    table: Table[Any]
    change: RowChange


async def next_reversals(
    app: App, survey: Survey, state: StagedState, start: Position
) -> tuple[list[Reversal], Position | None]:
    """`state` then has their rows whole. The position is that of the next step, if there is one."""
    read, memory, seqs = state.cache.reader.read, state.cache.memory, survey.newest_first(start.seq)
    candidates, following = list[_Candidate](), None
    for seq, commit in (await read_commits(read, seqs, memory)).items() if seqs else ():
        ordered = _in_order(app, readable(seq, commit).rows())
        done = start.rows if seq == start.seq else 0
        candidates += (_Candidate(Position(seq, at), *ordered[at]) for at in range(done, len(ordered)))
        following = Position(seq - 1) if survey.newest_first(seq - 1)[:1] else None
        if len(candidates) > STEP_ROWS:
            break
    weights = [BLOB_ROWS if each.table.blob_positions else 1 for each in candidates]
    candidates, following = _cut(candidates, following, weights, STEP_ROWS)
    for table, row_ids in _by_table(candidates).items():
        await state.get_many(table, row_ids)
    stored = (state.peek(each.table, each.change.row_id) for each in candidates)
    weights = [each.change.size + (row.size if row else 0) for each, row in zip(candidates, stored, strict=True)]
    candidates, following = _cut(candidates, following, weights, min(STEP_BYTES, app.limits.commit_bytes))
    for table, row_ids in _by_table(candidates).items():
        await state.fill(table, row_ids)
    changes = [(each.table, each.change) for each in candidates]
    befores = await read_earlier(read, changes, memory)
    return [Reversal(*change, before) for change, before in zip(changes, befores, strict=True)], following


def _by_table(candidates: Sequence[_Candidate]) -> dict[Table[Any], dict[str, None]]:
    found: dict[Table[Any], dict[str, None]] = {}
    for _, table, change in candidates:
        found.setdefault(table, {})[change.row_id] = None
    return found


def _cut(
    candidates: list[_Candidate], following: Position | None, weights: Sequence[int], most: int
) -> tuple[list[_Candidate], Position | None]:
    total = 0
    for at, weight in enumerate(weights):
        if (total := total + weight) > most and at:
            start_of_commit = at - candidates[at].position.rows
            end = start_of_commit if start_of_commit > 0 else at
            return candidates[:end], candidates[end].position
    return candidates, following


def _in_order(app: App, changes: Sequence[RowChange]) -> list[tuple[Table[Any], RowChange]]:
    """So that the references hold wherever it is cut: parents come back before their children, and go after them."""
    depth = dict.fromkeys(app.schema.tables, 0)
    for _ in range(len(depth) if len(changes) > 1 else 0):
        for each in (each for each in hooks_of(app).references if each.child is not each.parent):
            depth[each.child.name] = max(depth[each.child.name], depth[each.parent.name] + 1)
    known = [(table, each) for each in changes if (table := app.schema.table(each.table, each.schema_version))]
    known.sort(key=lambda pair: depth[pair[0].name])
    return [pair for pair in known if pair[1].earlier] + [pair for pair in known[::-1] if not pair[1].earlier]
