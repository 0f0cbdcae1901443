"""What staging and writing take in memory."""

from collections.abc import Iterable

from durable.app import App
from durable.app.writes import Write
from durable.partition.commit.queued import QueuedCommit

WRITE_COPIES = 10
"""A row is held decoded, in the log's frame, and in two statements, which JavaScript then copies."""
_OPERATION_BYTES, _COLUMN_BYTES = 3000, 150
_GROUP_BYTES, _COMMIT_BYTES = 16_000, 2000


def group_cost(app: App, commits: Iterable[QueuedCommit]) -> int:
    """Without the stored rows that it reads. No more of a commit is decoded than one may have."""
    tables, most, size = app.schema.tables, app.limits.commit_bytes + app.limits.row_bytes, _GROUP_BYTES
    for queued in commits:
        operations = queued.commit.operations
        columns = sum([len(tables[each.table].columns) for each in operations if each.table in tables])
        size += _COMMIT_BYTES + WRITE_COPIES * min(queued.size, most)
        size += _OPERATION_BYTES * len(operations) + _COLUMN_BYTES * columns
    return size


def writes_cost(writes: Iterable[Write]) -> int:
    """For writes that were not known when their group was formed."""
    return sum(
        WRITE_COPIES * len(each.payload or b"") + _OPERATION_BYTES + _COLUMN_BYTES * len(each.table.columns)
        for each in writes
    )
