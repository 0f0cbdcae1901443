"""Measuring a partition anew, where the size that commits keep up cannot be right.

That is so for one that the first release wrote, and after an import, a restore or a migration.
"""

import msgspec

from durable.app import App, hooks_of
from durable.partition.base.alarm import Alarm, Job
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.commit.queue import CommitQueue
from durable.storage import blobs as blobs_sql
from durable.storage import sizes
from durable.storage.bucket import Bucket, blob_key
from durable.storage.database import NotUpgraded
from durable.storage.head import Head

ROWS_PER_STEP = 20_000
"""Of all tables together."""
BLOBS_PER_STEP = 1000
UPLOAD_MS = 3_600_000
"""An upload that began longer ago, and has left no blob, has failed."""
_KEY = "recount"


class _Progress(msgspec.Struct):
    """In the object's storage. With nothing left to do, it says that the size is right for that epoch and version."""

    epoch: str
    database_version: int
    tables: dict[str, str | None] = {}
    """Those that are left, each with the key at which to go on."""
    after_blob: str | None = None
    """None when the blobs are counted."""
    rows: int = 0
    size: int = 0
    size_at_start: int | None = None


class Recount:
    """Runs in bounded steps, from the alarm or for an operator."""

    def __init__(self, app: App, host: Host, ledger: Ledger, alarm: Alarm, bucket: Bucket, queue: CommitQueue) -> None:
        self._app = app
        self._host = host
        self._ledger = ledger
        self._alarm = alarm
        self._bucket = bucket
        self._queue = queue
        self._checked: tuple[str, int] | None = None

    def note_empty(self, head: Head) -> None:
        """The partition's first commits need no recount."""
        if self._load() is None:
            self._save(_Progress(head.epoch, head.database_version))

    def note_uncounted_blob(self) -> None:
        head, progress = self._ledger.head, self._load()
        if progress is None and head is not None and not head.seq:
            progress = _Progress(head.epoch, head.database_version)
        if progress is not None and progress.after_blob is None:
            self._save(msgspec.structs.replace(progress, after_blob=""))

    def start_if_due(self, head: Head) -> None:
        if self._checked != (head.epoch, head.database_version) and head.seq:
            self._checked = head.epoch, head.database_version
            if self.is_due(head):
                self._alarm.within(Job.RECOUNT, 0)

    def is_due(self, head: Head) -> bool:
        progress = self._current(head)
        return progress is None or bool(progress.tables) or progress.after_blob is not None

    async def run(self, steps: int) -> bool:
        """Starts over unless one is under way. Returns whether it is done; if not, the alarm goes on."""
        if (progress := self._load()) is not None and not progress.tables and not progress.after_blob:
            self._host.store(_KEY, None)
        for _ in range(steps):
            if not await self.step():
                return True
        return False

    async def step(self) -> bool:
        """Returns whether there is more to do."""
        async with self._queue.turn():
            head, _ = await self._ledger.read([])
            measured = sizes.measured(self._ledger.store.tables, merges=bool(hooks_of(self._app).merges))
            progress = self._current(head) or _Progress(head.epoch, head.database_version, dict.fromkeys(measured), "")
            if progress.tables:
                await self._measure_tables(progress, measured)
            self._save(progress)
        more = bool(progress.tables) or await self._measure_blobs(progress)
        if more:
            self._alarm.within(Job.RECOUNT, 0)
        return more

    async def _measure_tables(self, progress: _Progress, measured: dict[str, sizes.Measured]) -> None:
        left = {name: start for name, start in progress.tables.items() if name in measured}
        most = max(ROWS_PER_STEP // len(progress.tables), 1)
        head, results = await self._ledger.read([measured[name].page(start, most) for name, start in left.items()])
        progress.tables = {}
        for name, ((rows, size, following),) in zip(left, results, strict=True):
            progress.rows += rows if name in self._ledger.store.tables else 0
            progress.size += size
            progress.tables |= {name: following} if following else {}
        if progress.size_at_start is None:
            progress.size_at_start = head.size
        # Commits between the steps may or may not have been met. A difference that they could explain is left alone.
        growth = progress.rows - head.rows, progress.size - head.size
        if not progress.tables and any(growth) and abs(growth[1]) >= 2 * abs(head.size - progress.size_at_start):
            await self._ledger.write_fenced(head, [], growth=growth)

    async def _measure_blobs(self, progress: _Progress) -> bool:
        if progress.after_blob is None:
            return False
        prefix = blob_key(self._ledger.store.partition, "")
        found, more = await self._bucket.first_sizes(prefix, BLOBS_PER_STEP, progress.after_blob)
        by_id, began = {key.removeprefix(prefix): size for key, size in found.items()}, self._host.now() - UPLOAD_MS
        after, last = progress.after_blob.removeprefix(prefix), max(by_id, default=None) if more else None
        try:
            _, (absent,) = await self._ledger.read([blobs_sql.absent(by_id, after, last, began, BLOBS_PER_STEP)])
            if by_id := by_id | {record[0]: 0 for record in absent}:
                await self._ledger.write_unfenced(blobs_sql.set_sizes(by_id, progress.epoch))
        except NotUpgraded:
            return False  # A later pruning pass tries again.
        progress.after_blob = max(found, default=progress.after_blob) if more else None
        self._save(progress)
        return more

    def _current(self, head: Head) -> _Progress | None:
        progress = self._load()
        is_current = progress and (progress.epoch, progress.database_version) == (head.epoch, head.database_version)
        return progress if is_current else None

    def _load(self) -> _Progress | None:
        return msgspec.json.decode(self._host.load(_KEY) or b"null", type=_Progress | None)

    def _save(self, progress: _Progress) -> None:
        self._host.store(_KEY, msgspec.json.encode(progress))
