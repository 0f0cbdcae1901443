"""The blobs that a group's rows refer to (§5.9.6)."""

from durable.partition.rows.read_cache import ReadCache
from durable.storage import blobs
from durable.storage.bucket import Bucket, blob_key


class BlobChecks:
    """Asks R2 once for each blob."""

    def __init__(self, bucket: Bucket, partition: str, cache: ReadCache) -> None:
        self._cache = cache
        self._bucket = bucket
        self._partition = partition
        self._present = dict[str, bool]()

    async def exists(self, blob: str) -> bool:
        if blob not in self._present:
            doomed = self._cache.doomed.get(blob)
            if doomed is None:
                doomed = any(await self._cache.reader.read(blobs.doomed([blob])))
            self._present[blob] = not doomed and await self._bucket.size(blob_key(self._partition, blob)) is not None
        return self._present[blob]
