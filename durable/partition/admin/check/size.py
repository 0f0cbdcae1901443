"""Checking the size that commits keep up, in D1 and in R2, against a count."""

import msgspec

from durable.app import hooks_of
from durable.partition.admin.check.findings import Checking
from durable.partition.jobs.recount import BLOBS_PER_STEP, ROWS_PER_STEP
from durable.schema.system import BLOB_SIZES
from durable.storage import blobs, checking, sizes
from durable.storage.bucket import blob_key

BUSY_TOLERANCE = 0.05
"""A count that takes several steps may or may not meet what is written between them."""


class Count(msgspec.Struct):
    """One that is under way."""

    tables: dict[str, str | None]
    """Those that are left, each with the key at which to go on."""
    rows: int = 0
    size: int = 0
    start: tuple[int, int, int] | None = None
    """The partition's counter, rows and size at the first step."""


async def check_size(run: Checking, count: Count | None) -> Count | None:
    measured = sizes.measured(run.reader.tables, merges=bool(hooks_of(run.app).merges))
    count = count or Count(dict.fromkeys(measured))
    left = {name: start for name, start in count.tables.items() if name in measured}
    most = max(ROWS_PER_STEP // max(len(left), 1), 1)
    results = await run.reader.read([measured[name].page(start, most) for name, start in left.items()])
    head, count.tables = run.reader.head, {}
    for name, ((rows, size, following),) in zip(left, results, strict=True):
        count.rows += rows if name in run.reader.tables else 0
        count.size += size
        count.tables |= {name: following} if following else {}
    count.start = count.start or (head.counter, head.rows, head.size)
    if count.tables:
        return count
    is_exact = count.start == (head.counter, head.rows, head.size)
    for unit, kept, first, found in (
        ("rows", head.rows, count.start[1], count.rows),
        ("bytes", head.size, count.start[2], count.size),
    ):
        if abs(found - kept) > (0 if is_exact else 2 * abs(kept - first) + BUSY_TOLERANCE * kept):
            run.report("size", None, None, f"the partition is listed with {kept} {unit}, and has {found}")
    return None


async def check_blob_sizes(run: Checking, after: str) -> str | None:
    if BLOB_SIZES not in run.names:
        return None
    prefix = blob_key(run.partition, "")
    found, more = await run.bucket.first_sizes(prefix, BLOBS_PER_STEP, after)
    by_id = {key.removeprefix(prefix): size for key, size in found.items()}
    counted, ((added, total),) = await run.reader.read([blobs.sizes(list(by_id)), checking.BLOB_TOTALS])
    known = {record[0]: record[1] for record in counted}
    if wrong := {blob_id: size for blob_id, size in by_id.items() if known.get(blob_id, 0) != size}:
        run.report("size", None, None, f"{len(wrong)} blob(s) in R2 are counted with another size, or not at all")
        await run.fix(blobs.set_sizes(wrong, run.reader.head.epoch))
    if added != total and not after:
        run.report("size", None, None, f"the partition is listed with {total} bytes of blobs, and has {added}")
        await run.fix([checking.SET_BLOB_TOTAL])
    return max(found) if more else None
