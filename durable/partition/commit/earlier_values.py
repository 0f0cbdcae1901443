"""Within step 3: the values that a commit replaces, for an undo."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from durable.app.operation import StagedWrite
from durable.limits import KIB
from durable.partition.rows.read_cache import ReadCache
from durable.protocol.rows import Value
from durable.schema.table import Table
from durable.storage.earlier import WHOLE_PAYLOAD, Copy, Earlier, EarlierRow, ToKeep, Undone
from durable.storage.rows import NUMBER_BYTES, StoredRow, octets

PACKED_BYTES = 256 * KIB
"""Past so much for one commit, D1 copies each further row's text and bytes by itself, unless they are short."""
SHORT_BYTES = 128
_PACKED_COPIES = 6


def earlier_values(writes: Sequence[StagedWrite], cache: ReadCache, undoes: Undone | None) -> ToKeep:
    """They count in the partition's size only as far as new values take their place, so a delete frees its room."""
    if not undoes and not any(write.old for write in writes):
        return ToKeep()
    changes: dict[tuple[Table[Any], str], tuple[StoredRow | None, StoredRow | None]] = {}
    for write in writes:
        first = changes.get((write.table, write.row_id))
        changes[write.table, write.row_id] = first[0] if first else write.old, write.new
    rows, copies, room, counted = list[EarlierRow | None](), [], PACKED_BYTES, 0
    for (table, row_id), (old, new) in changes.items():
        if old is None:
            rows.append(None)
            continue
        values, after = old.unpack().values, new.unpack().values if new else (None,) * len(old.values)
        row = EarlierRow(old.version, {at: value for at, value in enumerate(values) if value != after[at]})
        long = {at: octets(value) for at, value in row.values.items() if isinstance(value, str | bytes)}
        size = sum(long.values())
        if new:
            counted += min(_bytes_of(row.values), _bytes_of({at: after[at] for at in row.values}))
        if old.left_out or (size > max(room, SHORT_BYTES) and cache.rows.get((table.name, row_id)) is old):
            long = (
                {WHOLE_PAYLOAD: old.size, **dict.fromkeys(row.values, 0)}
                if table.payload_only
                else long | dict(old.left_out)
            )
            kept = {at: value for at, value in row.values.items() if at not in long and not table.payload_only}
            row, size = EarlierRow(old.version, kept, sorted(long.items())), 0
            copies.append(Copy(table.name, row_id, len(rows), frozenset(long)))
        cache.memory.use(_PACKED_COPIES * size)
        room -= size
        rows.append(row)
    return ToKeep(msgspec.msgpack.encode(Earlier(rows, undoes)), counted, copies)


def _bytes_of(values: Mapping[int, Value]) -> int:
    return sum([octets(value) if isinstance(value, str | bytes) else NUMBER_BYTES for value in values.values()])
