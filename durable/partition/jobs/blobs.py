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
from durable.partition.base.pinned_reader import EpochChanged
from durable.partition.commit.queue import CommitQueue
from durable.partition.usage.blob_sizes import BlobSizes
from durable.partition.usage.quotas import OverQuota
from durable.permissions.rights import Rights
from durable.protocol.errors import SyncError
from durable.settings import DAY_MS
from durable.storage import blobs as blobs_sql
from durable.storage.bucket import Bucket, blob_key

SWEEP_STEP = 200

_PAUSED = "blob-sweep-paused"


class Blobs:
    """Authorizes downloads, and sweeps the blobs that no row refers to."""

    def __init__(
        self, app: App, host: Host, ledger: Ledger, alarm: Alarm, bucket: Bucket, queue: CommitQueue, sizes: BlobSizes
    ) -> None:
        self._app = app
        self._host = host
        self._ledger = ledger
        self._alarm = alarm
        self._bucket = bucket
        self._queue = queue
        self._sizes = sizes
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

    async def expect(self, blob_id: str, size: int | None) -> str:
        """Called before an upload, with its declared size. Returns the epoch, for `confirm`."""
        if self._sizes.is_capped:
            try:
                await self._sizes.admit(blob_id, size, (await self._ledger.known()).epoch)
            except OverQuota as over:
                raise over.as_refusal("blob.too_large") from None
        return await self._record(blob_id, size or 0)

    async def _record(self, blob_id: str, size: int) -> str:
        epoch = (await self._ledger.known()).epoch
        self.sweep_later()
        *_, doomed = await self._sizes.write(
            [*blobs_sql.touch([blob_id], epoch, self._host.now()), *blobs_sql.doomed([blob_id])],
            blobs_sql.set_sizes({blob_id: size}, epoch, only_larger=True),
        )
        if self._ledger.epoch != epoch:
            raise EpochChanged("the log's epoch changed")
        if doomed:
            raise Unavailable("the sweep is deleting an old copy of this blob")
        return epoch

    async def settle(self, blob_id: str, exists: Callable[[], Awaitable[bool]]) -> None:
        """Called after an upload that failed, or that did not declare its size."""
        if self._ledger.head is not None or await exists():
            await self._sizes.settle(blob_id)

    async def confirm(self, blob_id: str, epoch: str, exists: Callable[[], Awaitable[bool]]) -> None:
        """Called after an upload, which a delete or an import may have overtaken and taken the record of."""
        if self._ledger.head is not None and self._ledger.head.epoch == epoch:
            if self._sizes.is_capped:  # Another upload of the same blob may have failed, and taken its size away.
                await self._sizes.settle(blob_id)
            return
        if not await exists():
            if not self._host.load(_PAUSED):
                await self._bucket.delete([blob_key(self._partition, blob_id)])
            raise Unavailable("the partition was deleted during the upload")
        await self._record(blob_id, await self._bucket.size(blob_key(self._partition, blob_id)) or 0)

    async def authorize(self, blob_id: str, rights: Rights | None) -> None:
        statements = blobs_sql.visible(self._app.schema, blob_id, rights) if rights and rights.scopes else []
        if statements and any((await self._ledger.read(statements))[1]):
            return
        if await self._bucket.size(blob_key(self._partition, blob_id)) is not None:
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
                await self._sizes.write(
                    blobs_sql.forget(gone, cutoff), blobs_sql.set_sizes(dict.fromkeys(gone, 0), head.epoch)
                )
        if len(due) < len(idle):
            wait = idle[len(due)][1] - cutoff
            self._alarm.within(Job.BLOBS, max(wait, grace // 30) if wait > 0 else 0)
        return None
