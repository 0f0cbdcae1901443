"""Taking an undo's next rows from the log: whole commits, newest first, or a part of one that is too large."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from durable.app import App, hooks_of
from durable.partition.admin.log_reader import RowChange, read_commits, read_earlier
from durable.partition.admin.undo.progress import Position, Progress, digest
from durable.partition.admin.undo.survey import Survey, readable
from durable.partition.rows.staged_state import StagedState
from durable.protocol.rows import Value
from durable.schema.table import Table

STEP_ROWS, STEP_BYTES = 1000, 2_000_000
PAGES_PER_STEP = 10
BLOB_ROWS = 5
"""A row that may refer to a blob counts as so many, since R2 is asked for each."""
_CHANGE_BYTES = 400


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
    app: App, survey: Survey, state: StagedState, progress: Progress, start: Position, skipped: set[int]
) -> tuple[list[Reversal], Position | None]:
    """`state` then has their rows whole, and `skipped` those that are put off.

    The position is that of the next step, if there is one.
    """
    read, memory = state.cache.reader.read, state.cache.memory
    candidates, following = await _candidates(app, survey, state, progress, start, skipped)
    first = {each.change.key: at for at, each in reversed(list(enumerate(candidates)))}
    is_first = [first[each.change.key] == at for at, each in enumerate(candidates)]
    weights = [is_first[at] * (BLOB_ROWS if each.table.blob_positions else 1) for at, each in enumerate(candidates)]
    candidates, following = _cut(candidates, following, weights, STEP_ROWS)
    for table, row_ids in _by_table(candidates).items():
        await state.get_many(table, row_ids)
    stored = (state.peek(each.table, each.change.row_id) for each in candidates)
    sizes = [row.size if row and is_first[at] else 0 for at, row in enumerate(stored)]
    weights = [_CHANGE_BYTES + each.change.size + size for each, size in zip(candidates, sizes, strict=True)]
    candidates, following = _cut(candidates, following, weights, min(STEP_BYTES, app.limits.commit_bytes))
    for table, row_ids in _by_table(candidates).items():
        await state.fill(table, row_ids)
    changes = [(each.table, each.change) for each in candidates]
    befores = await read_earlier(read, changes, memory)
    return [Reversal(*change, before) for change, before in zip(changes, befores, strict=True)], following


async def _candidates(
    app: App, survey: Survey, state: StagedState, progress: Progress, start: Position, skipped: set[int]
) -> tuple[list[_Candidate], Position | None]:
    only, put_off, memory = progress.only, progress.put_off, state.cache.memory
    found, keys, size = list[_Candidate](), set[tuple[str, str]](), 0
    for _ in range(PAGES_PER_STEP):
        if not (seqs := survey.newest_first(start.seq)):
            break
        used, count = memory.used, len(found)
        for seq, commit in (await read_commits(state.cache.reader.read, seqs, memory)).items():
            rows = [
                each for each in readable(seq, commit).rows() if only is None or only.get(digest(each.key), 0) >= seq
            ]
            for at, (table, change) in enumerate(_in_order(app, rows)):
                if seq == start.seq and at < start.rows:
                    continue
                if put_off and digest(change.key) in put_off:
                    skipped.add(digest(change.key))
                else:
                    found.append(_Candidate(Position(seq, at), table, change))
                    keys.add(change.key)
                    size += _CHANGE_BYTES + change.size
            start = Position(seq - 1)
            if len(keys) > STEP_ROWS or size > STEP_BYTES:
                return found, start if survey.newest_first(start.seq) else None
        memory.used = memory.used if len(found) > count else used
    return found, start if survey.newest_first(start.seq) else None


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
            seqs = [each.position.seq for each in candidates]
            end = seqs.index(seqs[at]) or at
            return candidates[:end], candidates[end].position
    return candidates, following


def _in_order(app: App, changes: Sequence[RowChange]) -> list[tuple[Table[Any], RowChange]]:
    """So that little is put off where it is cut: parents come back before their children, and go after them."""
    depth = dict.fromkeys(app.schema.tables, 0)
    for _ in range(len(depth) if len(changes) > 1 else 0):
        for each in (each for each in hooks_of(app).references if each.child is not each.parent):
            depth[each.child.name] = max(depth[each.child.name], depth[each.parent.name] + 1)
    known = [(table, each) for each in changes if (table := app.schema.table(each.table, each.schema_version))]
    known.sort(key=lambda pair: depth[pair[0].name])
    return [pair for pair in known if pair[1].earlier] + [pair for pair in known[::-1] if not pair[1].earlier]
