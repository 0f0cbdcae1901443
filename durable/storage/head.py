"""A partition's row: where its log stands, and the fence that every commit passes."""

import msgspec

from durable.schema.system import STORAGE_FORMAT, UNTAGGED
from durable.storage.database import Record, Statement


class Head(msgspec.Struct, frozen=True):
    """The partition's row, as last read or written."""

    epoch: str
    rotated: bool
    """Whether the epoch has ever changed, which ends wire version 1 for the partition."""
    counter: int
    """Counts fenced writes and recoveries."""
    seq: int
    horizon: int
    database_version: int
    rows: int = 0
    size: int = 0
    """The partition's rows, and all its bytes in D1."""
    oldest_code: int = 1

    @property
    def state(self) -> tuple[str, int, int, int]:
        """What a pull or a commit depends on. The sizes also change outside the fence."""
        return self.epoch, self.counter, self.horizon, self.database_version


class Witness(msgspec.Struct, frozen=True):
    """The latest state of D1 that the object has seen. It lives in the object's own storage."""

    epoch: str
    counter: int
    announced: int
    """The last commit that the sockets have been told of."""

    def is_ahead_of(self, head: Head | None) -> bool:
        return head is None or head.epoch != self.epoch or head.counter < self.counter


READ = Statement(
    "SELECT s.format, s.oldest_code, s.version, p.epoch, p.rotated, p.counter, p.seq, p.horizon, p.row_count, "
    "p.row_bytes, p.lock FROM _sync_schema s LEFT JOIN _sync_partitions p ON p._sync_partition = ?1 WHERE s.id = 1"
)
IN_EPOCH = "EXISTS (SELECT 1 FROM _sync_partitions WHERE _sync_partition = ?1 AND epoch = ?{})"
"""The guard of a write outside the queue, given the number of the parameter that holds the epoch."""

INSERT = "INSERT INTO _sync_partitions (_sync_partition, epoch, rotated, counter, seq, horizon, created_at, active_at)"
_RESTORED = "(?3 IS NOT NULL AND (epoch != ?3 OR counter < ?4))"


def parse(record: Record) -> Head | None:
    _, oldest_code, version, epoch, rotated, counter, seq, horizon, rows, size, _ = record
    return (
        None if epoch is None else Head(epoch, bool(rotated), counter, seq, horizon, version, rows, size, oldest_code)
    )


def owner_of(epoch: str) -> Statement:
    """The other partition that is in this untagged epoch. Before upgrade 1, it reads a row for each partition."""
    return Statement(
        "SELECT _sync_partition AS owner FROM _sync_partitions "
        f"WHERE epoch = ?2 AND {UNTAGGED} AND _sync_partition != ?1 LIMIT 1",
        (epoch,),
    )


def other_size(size: int) -> Statement:
    return Statement("SELECT 1 FROM _sync_partitions WHERE _sync_partition = ?1 AND row_bytes != ?2", (size,))


def advance(witness: Witness | None, new_epoch: str, now: int) -> Statement:
    """Creates the partition, or advances its counter so that no earlier batch can land.

    The same statement rotates the epoch when D1 is behind the witness. Were that a second step, an
    advance whose reply was lost could lift a restored counter up to the witness and hide the restore.
    """
    return Statement(
        f"{INSERT} VALUES (?1, ?2, ?3 IS NOT NULL, 1, 0, 0, ?5, ?5) ON CONFLICT DO UPDATE SET "
        f"epoch = iif({_RESTORED}, ?2, epoch), rotated = rotated OR {_RESTORED}, counter = counter + 1 "
        "WHERE lock IS NULL",
        (new_epoch, witness.epoch if witness else None, witness.counter if witness else 0, now),
    )


def fence(base: Head, seq: int, now: int, growth: tuple[int, int] = (0, 0)) -> Statement:
    """Moves the head to `seq`, and raises unless D1 is still at `base`. `growth` is in rows and bytes.

    An UPDATE that matches nothing would let the batch go on, so this inserts a null counter instead.
    """
    return Statement(
        f"{INSERT} VALUES (?1, ?2, 0, (SELECT p.counter + 1 FROM _sync_partitions p CROSS JOIN _sync_schema s "
        "WHERE p._sync_partition = ?1 AND p.epoch = ?2 AND p.counter = ?3 AND p.lock IS NULL "
        f"AND s.id = 1 AND s.version = ?4 AND s.oldest_code = ?9 AND s.format = {STORAGE_FORMAT}), "
        "?5, 0, ?6, ?6) ON CONFLICT DO UPDATE SET counter = excluded.counter, seq = ?5, "
        "active_at = iif(seq = ?5, active_at, ?6), "
        "row_count = max(row_count + ?7, 0), row_bytes = max(row_bytes + ?8, 0)",
        (base.epoch, base.counter, base.database_version, seq, now, *growth, base.oldest_code),
    )
