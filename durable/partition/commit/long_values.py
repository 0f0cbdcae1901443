"""Within step 3: the long stored values that the group's read left in D1, while a commit needs them."""

from collections.abc import Iterable, Sequence
from typing import Any

from durable.app.operation import StagedWrite
from durable.app.registry import Registry
from durable.app.writes import Write
from durable.partition.commit.authorize import Authorization
from durable.partition.rows.read_cache import ReadCache
from durable.partition.rows.staged_state import StagedState
from durable.schema.table import Table
from durable.storage.rows import READ_COPIES, StoredRow

FILL_BYTES = 1_500_000
"""Long stored rows are fetched in steps of this size, since only then is it known what they take in memory."""


async def fetch_old_values(
    state: StagedState, hooks: Registry, rights: Authorization, writes: Sequence[Write], in_turn: Iterable[Write]
) -> bool:
    """For the rows whose old values matter. Returns False if they take more than `Limits.replaced_bytes`.

    `in_turn` gives the writes again, so that the caller knows which one it has stopped at. Raises Forbidden.
    """
    cache, most = state.cache, state.cache.limits.replaced_bytes
    sizes = {(write.table, row.row_id): row.size for write in writes if (row := _lacking(state, hooks, write))}
    if not sizes:
        return True
    total = sum(sizes.values())
    cache.memory.expect(min(total, most) + READ_COPIES * min(total, FILL_BYTES))
    wanted: dict[Table[Any], dict[str, None]] = {}
    waiting, held_before = 0, cache.held_bytes
    for write in in_turn:
        if row := _lacking(state, hooks, write):
            rights.check_scopes(write.table, row.values)
            wanted.setdefault(write.table, {})[write.row_id] = None
            waiting += row.size
        if wanted and (waiting >= FILL_BYTES or write is writes[-1]):
            while wanted:
                await state.fill(*wanted.popitem())
            waiting = 0
            if cache.held_bytes - held_before > most:
                cache.memory.rule_out_shortage()
                return False
    return True


def _lacking(state: StagedState, hooks: Registry, write: Write) -> StoredRow | None:
    table = write.table
    row = state.peek(table, write.row_id)
    if row is None or not row.left_out:
        return None
    validated = hooks.commit_validators or table.name in hooks.row_validators
    observed = hooks.planners or table.name in hooks.audits or write.base_version is not None
    return row if write.payload is not None or validated or observed or table.blob_positions else None


def drop_old_values(cache: ReadCache, staged: list[StagedWrite]) -> None:
    """Once the hooks have seen them, since the batch is about to need their memory."""
    for at, write in enumerate(staged):
        sql, key = cache.reader.tables[write.table.name], (write.table.name, write.row_id)
        old = write.old and sql.shortened(write.old)
        if cache.rows.get(key) is write.old:
            cache.rows[key] = old
        staged[at] = write._replace(old=old, replaced=old)
