"""The size of each of a partition's blobs, and their total."""

import asyncio
from collections.abc import Callable, Sequence

from durable.errors import Unavailable
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger, Results
from durable.partition.usage.quotas import Quotas
from durable.storage import blobs as blobs_sql
from durable.storage.bucket import Bucket, blob_key
from durable.storage.database import NotUpgraded, Statement

TRY_AGAIN_MS = 60_000
"""How long a database that lacks the table of sizes is taken to lack it."""


class BlobSizes:
    """A blob counts from the start of its upload until the sweep deletes it. `on_gap` hears of one that is left out."""

    def __init__(self, host: Host, ledger: Ledger, bucket: Bucket, quotas: Quotas, on_gap: Callable[[], None]) -> None:
        self._host = host
        self._ledger = ledger
        self._bucket = bucket
        self._quotas = quotas
        self._on_gap = on_gap
        self._admitting = asyncio.Lock()
        self._lacking_until = 0

    @property
    def is_capped(self) -> bool:
        return self._quotas.current.blob_bytes is not None

    async def admit(self, blob_id: str, size: int | None, epoch: str) -> None:
        """Counts an upload ahead of its bytes, if the quota has room. Raises OverQuota."""
        async with self._admitting:
            try:
                _, (found,) = await self._ledger.read([blobs_sql.sizes([blobs_sql.TOTAL, blob_id])])
            except NotUpgraded as error:
                raise Unavailable("a cap on blob bytes needs `durable migrate new`, and then `apply`") from error
            known = {record[0]: record[1] for record in found}
            counted, total = known.get(blob_id, 0), known.get(blobs_sql.TOTAL, 0)
            if (growth := (1 if size is None else size) - counted) > 0:
                self._quotas.check("blob_bytes", total + growth)
                await self._ledger.write_unfenced(blobs_sql.set_sizes({blob_id: counted + growth}, epoch))

    async def settle(self, blob_id: str) -> None:
        """Counts what R2 really holds, after an upload that failed or did not say its length."""
        key, epoch = blob_key(self._ledger.store.partition, blob_id), (await self._ledger.known()).epoch
        async with self._admitting:
            await self.write([], blobs_sql.set_sizes({blob_id: await self._bucket.size(key) or 0}, epoch))

    async def write(self, statements: Sequence[Statement], of_sizes: Sequence[Statement]) -> Results:
        """Runs both in one batch, or only the first in a database that is not upgraded. Gives the first's results."""
        if self._host.now() >= self._lacking_until:
            try:
                return (await self._ledger.write_unfenced([*statements, *of_sizes]))[1][: len(statements)]
            except NotUpgraded:
                self._lacking_until = self._host.now() + TRY_AGAIN_MS
        self._on_gap()
        return (await self._ledger.write_unfenced(statements))[1] if statements else []
