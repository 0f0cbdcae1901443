"""The blobs that a group's rows refer to (§5.9.6)."""

from collections.abc import Iterator
from typing import Any

from durable.partition.candidate import Candidate
from durable.protocol.jsontext import blob_id
from durable.protocol.rows import Values
from durable.schema.table import Table
from durable.storage import blobs
from durable.storage.bucket import Bucket, blob_key


def blobs_of(table: Table[Any], values: Values) -> Iterator[str]:
    references = (values[at] for at in table.blob_positions)
    return filter(None, (blob_id(reference) for reference in references if isinstance(reference, str)))


class Attachments:
    def __init__(self, bucket: Bucket, partition: str, candidate: Candidate) -> None:
        self._candidate = candidate
        self._bucket = bucket
        self._partition = partition
        self._present = dict[str, bool]()

    async def exists(self, blob: str) -> bool:
        if blob not in self._present:
            doomed = self._candidate.doomed.get(blob)
            if doomed is None:
                doomed = any(await self._candidate.reader.read(blobs.doomed([blob])))
            self._present[blob] = not doomed and await self._bucket.has(blob_key(self._partition, blob))
        return self._present[blob]
