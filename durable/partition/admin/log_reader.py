"""Reading commits back from the log with their earlier values, a bounded page at a time."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec

from durable.limits import MIB
from durable.partition.base.ledger import Results
from durable.partition.memory.reservation import WorkMemory
from durable.protocol.errors import SyncError
from durable.protocol.responses import Change
from durable.protocol.rows import Value, Values
from durable.schema.table import Table
from durable.storage import commits, earlier
from durable.storage.commits import READ_COPIES, Logged
from durable.storage.database import Record, Statement
from durable.storage.earlier import Earlier, EarlierRow
from durable.storage.rows import NUMBER_BYTES

PAGE_COMMITS, PAGE_BYTES = 500, MIB

Read = Callable[[Sequence[Statement]], Awaitable[Results]]


class RowChange(NamedTuple):
    """What one commit did to one row, taken together."""

    seq: int
    schema_version: int
    table: str
    row_id: str
    number: int
    """Its place among the commit's rows."""
    last: Change
    earlier: EarlierRow | None

    @property
    def key(self) -> tuple[str, str]:
        return self.table, self.row_id

    @property
    def copied_bytes(self) -> int:
        return sum([size for _, size in self.earlier.copied]) if self.earlier else 0

    @property
    def size(self) -> int:
        values = self.earlier.values.values() if self.earlier else ()
        held = sum([len(each) if isinstance(each, str | bytes) else NUMBER_BYTES for each in values])
        return 2 * len(self.row_id) + len(self.last.row or b"") + held + self.copied_bytes

    def after(self, table: Table[Any]) -> Values | None:
        layout = table.layout(self.schema_version)
        return None if self.last.row is None else layout.widen(layout.codec.decode(self.last.row))


class LoggedCommit(NamedTuple):
    """`earlier` is None for a commit by code that did not keep it."""

    entry: Logged
    earlier: Earlier | None

    def rows(self) -> list[RowChange]:
        frame, kept = self.entry.frame, self.earlier.rows if self.earlier else []
        last = {(frame.tables[change.table_index], change.row_id): change for change in frame.changes}
        about = frame.commit_seq, self.entry.schema_version
        return [
            RowChange(*about, *key, number, change, kept[number] if kept else None)
            for number, (key, change) in enumerate(last.items())
        ]


async def read_commits(read: Read, seqs: Sequence[int], memory: WorkMemory) -> dict[int, LoggedCommit | None]:
    """The leading ones that fit a page, and at least one. None for one that is missing or damaged. Raises Outgrown."""
    (outline,) = await read([earlier.outline(seqs[:PAGE_COMMITS])])
    sizes = {seq: size + (kept or 0) for seq, size, kept in outline}
    totals = list(accumulate(sizes.get(seq, 0) for seq in seqs[:PAGE_COMMITS]))
    fitting = seqs[: max(1, sum(total <= PAGE_BYTES for total in totals))]
    with memory.using(READ_COPIES * totals[len(fitting) - 1]):
        records, kept = await read([commits.numbered(fitting), earlier.read(fitting)])
        parts: dict[int, list[Record]] = {seq: [] for seq in fitting}
        for record in records:
            parts[record[0]].append(record)
        packed = earlier.parse(kept)
        found = {seq: _parse(parts[seq], packed.get(seq)) for seq in fitting}
    memory.hold(sum([each.entry.memory_bytes for each in found.values() if each]) + 4 * sum(map(len, packed.values())))
    return found


def _parse(parts: list[Record], packed: bytes | None) -> LoggedCommit | None:
    try:
        entries = list(commits.parse_parts(parts))
        return LoggedCommit(entries[0], None if packed is None else earlier.unpack(packed)) if entries else None
    except (SyncError, msgspec.DecodeError):
        return None


async def read_earlier(
    read: Read, changes: Sequence[tuple[Table[Any], RowChange]], memory: WorkMemory
) -> list[dict[int, Value] | None]:
    """For each, what its changed columns held, or all of a deleted row's. None for an insert. Raises Outgrown."""
    wanted, size = [(each.seq, each.number) for _, each in changes if each.copied_bytes], 0
    records: list[Record] = []
    if wanted:
        size = sum([each.copied_bytes for _, each in changes])
        with memory.using(READ_COPIES * size):
            (records,) = await read([earlier.read_copies(wanted)])
    memory.hold(4 * size)
    copies = iter(records)
    return [_before(table, each, next(copies) if each.copied_bytes else None) for table, each in changes]


def _before(table: Table[Any], change: RowChange, copy: Record | None) -> dict[int, Value] | None:
    if (row := change.earlier) is None:
        return None
    layout = table.layout(change.schema_version)
    values: dict[int, Value] = {layout.positions[at]: value for at, value in row.values.items()}
    if copy is not None:
        values |= earlier.copied_values(table, change.schema_version, row, copy)
    if (after := change.after(table)) is None:
        return dict(enumerate(layout.widen((None,) * len(layout.positions)))) | values
    return {at: value for at, value in values.items() if value != after[at]}
