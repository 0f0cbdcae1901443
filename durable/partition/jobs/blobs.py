"""A partition's part in blobs: who may download one, and when one may go (§5.9). Their bytes never come here.

The sweep and commits take turns in the queue, and the sweep dooms a blob through the fence before it deletes
it. So a commit either refers to the blob in time to save it, or finds it doomed. An upload starts the blob's
grace period before its bytes are stored, so it cannot meet a delete either.
"""

import asyncio
from collections.abc import Awaitable, Callable

from durable.app import App
from durable.errors import Unavailable
from durable.partition.base.alarm import Alarm, Job
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.commit.queue import CommitQueue
from durable.protocol.errors import SyncError
from durable.protocol.scopes import ScopeSets
from durable.settings import DAY_MS
from durable.storage import blobs as blobs_sql
from durable.storage.bucket import Bucket, blob_key

SWEEP_STEP = 200

_PAUSED = "blob-sweep-paused"


class Blobs:
    """Authorizes downloads, and sweeps the blobs that no row refers to."""

    def __init__(self, app: App, host: Host, ledger: Ledger, alarm: Alarm, bucket: Bucket, queue: CommitQueue) -> None:
        self._app = app
        self._host = host
        self._ledger = ledger
        self._alarm = alarm
        self._bucket = bucket
        self._queue = queue
        self._partition = ledger.store.partition
        self._sweeping = asyncio.Lock()

    def sweep_later(self) -> None:
        self._alarm.within(Job.BLOBS, self._app.retention.blob_grace_ms)

    async def pause_sweep(self) -> None:
        """While an import is staged, no row refers to the blobs that it has uploaded."""
        async with self._sweeping:
            self._host.store(_PAUSED, b"1")

    def resume_sweep(self) -> None:
        self._host.store(_PAUSED, None)

    async def expect(self, blob_id: str) -> str:
        """Called before an upload. Returns the epoch, for `confirm`."""
        reader = PinnedReader(self._ledger, await self._ledger.known())
        self.sweep_later()
        touch = blobs_sql.touch([blob_id], reader.head.epoch, self._host.now())
        *_, doomed = await reader.write_unfenced([*touch, *blobs_sql.doomed([blob_id])])
        if doomed:
            raise Unavailable("the sweep is deleting an old copy of this blob")
        return reader.head.epoch

    async def confirm(self, blob_id: str, epoch: str, exists: Callable[[], Awaitable[bool]]) -> None:
        """Called after an upload, which a delete or an import may have overtaken and taken the record of."""
        if self._ledger.head is not None and self._ledger.head.epoch == epoch:
            return
        if not await exists():
            if not self._host.load(_PAUSED):
                await self._bucket.delete([blob_key(self._partition, blob_id)])
            raise Unavailable("the partition was deleted during the upload")
        await self.expect(blob_id)

    async def authorize(self, blob_id: str, allowed: ScopeSets | None) -> None:
        statements = blobs_sql.visible(self._app.schema, blob_id, allowed) if allowed else []
        if statements and any((await self._ledger.read(statements))[1]):
            return
        if await self._bucket.has(blob_key(self._partition, blob_id)):
            raise SyncError("blob.forbidden", "no row in the actor's scopes refers to this blob")
        raise SyncError("blob.not_found", "there is no such blob")

    async def sweep(self) -> None:
        async with self._sweeping:
            if self._host.load(_PAUSED):
                self._alarm.within(Job.BLOBS, DAY_MS)
            else:
                await self._sweep()

    async def _sweep(self) -> None:
        ledger, now, grace = self._ledger, self._host.now(), self._app.retention.blob_grace_ms
        cutoff = now - grace
        head, (idle,) = await ledger.read([blobs_sql.longest_idle(SWEEP_STEP + 1)])
        if idle and head.database_version > self._app.schema.version:
            return self._alarm.within(Job.BLOBS, DAY_MS)  # Columns that this code does not know may refer to them.
        due = [blob_id for blob_id, since in idle[:SWEEP_STEP] if since <= cutoff]
        if due:
            async with self._queue.turn():
                base, found = await ledger.read(blobs_sql.referenced(self._app.schema, due))
                in_use = {record[0] for records in found for record in records}
                orphans = [blob_id for blob_id in due if blob_id not in in_use]
                await ledger.write_fenced(
                    base, [*blobs_sql.forget(sorted(in_use), cutoff), *blobs_sql.doom(orphans, cutoff)]
                )
            # An upload may have saved one of them meanwhile.
            _, results = await ledger.read(blobs_sql.doomed(orphans))
            if gone := [record[0] for records in results for record in records]:
                await self._bucket.delete([blob_key(self._partition, blob_id) for blob_id in gone])
                await ledger.write_unfenced(blobs_sql.forget(gone, cutoff))
        if len(due) < len(idle):
            wait = idle[len(due)][1] - cutoff
            self._alarm.within(Job.BLOBS, max(wait, grace // 30) if wait > 0 else 0)
        return None
