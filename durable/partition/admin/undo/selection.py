"""Which commits an undo reverses."""

from datetime import UTC, datetime
from typing import Annotated

import msgspec

from durable.limits import MAX_KEY_BYTES
from durable.partition.admin.direct_reader import DirectReader, conflict
from durable.partition.admin.pages import Seq
from durable.protocol.errors import SyncError, invalid
from durable.storage import commits
from durable.storage.head import Head

_Point = Annotated[str, msgspec.Meta(max_length=50)]


class Asked(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """As an operator gives it. `after` and `through` are each a commit's number or a time."""

    after: _Point | None = None
    through: _Point | None = None
    commit: Seq | None = None
    actor: Annotated[str, msgspec.Meta(max_length=MAX_KEY_BYTES)] | None = None


class Selection(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One undo. A preview gives it, so that what runs is what was shown."""

    id: Annotated[str, msgspec.Meta(max_length=100)]
    asked: Asked
    epoch: str
    after: Seq
    through: Seq


async def select(reader: DirectReader, head: Head, asked: Asked, undo_id: str) -> Selection:
    if (asked.after is None) == (asked.commit is None) or (asked.commit is not None and asked.through is not None):
        raise invalid("give either one commit, or the commit or time after which to undo")
    if asked.commit is not None:
        after, through = asked.commit - 1, asked.commit
    else:
        after = await _seq(reader, head, asked.after or "")
        through = head.seq if asked.through is None else await _seq(reader, head, asked.through)
    if through > head.seq or after > head.seq or asked.commit == 0:
        raise invalid(f"there is no such commit; the last one is {head.seq}")
    if after < head.horizon:
        raise await too_far_back(reader, head.horizon, "the log is pruned")
    if through < after:
        raise invalid("the last commit to undo comes before the first")
    return Selection(undo_id, asked, head.epoch, after, through)


async def _seq(reader: DirectReader, head: Head, point: str) -> int:
    """For a time, that of the last commit until then. -1 if that is pruned."""
    if (point := point.strip()).isascii() and point.isdigit():
        return int(point)
    try:
        time = datetime.fromisoformat(point.upper().removesuffix(" UTC") + "Z" * point.upper().endswith(" UTC"))
    except ValueError:
        raise invalid(f"{point!r} is neither a commit's number nor a time such as 2026-01-02T03:04Z") from None
    if time.tzinfo is None:
        raise invalid(f"the time {point!r} has no zone; end it with Z for UTC, or an offset such as +01:00")
    _, (found,) = await reader.read([commits.last_until(round(time.timestamp() * 1000))])
    return int(found[0][0]) if found else -bool(head.horizon)


async def too_far_back(reader: DirectReader, earliest: int, cause: str) -> SyncError:
    _, (found,) = await reader.read([commits.oldest(earliest, earliest + 1, 1)])
    when = f", from {datetime.fromtimestamp(found[0][1] / 1000, UTC):%Y-%m-%d %H:%M:%S}Z on" if found else ""
    return conflict(f"{cause} up to commit {earliest}, so only those after {earliest} can be undone{when}")
