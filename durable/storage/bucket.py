"""What the kit needs from R2, and where a partition's objects lie in it."""

from collections.abc import Sequence
from typing import Protocol
from urllib.parse import quote


class Bucket(Protocol):
    """Stores bytes by key."""

    async def size(self, key: str) -> int | None:
        """None if there is no such object."""

    async def put(self, key: str, data: bytes) -> None: ...

    async def delete(self, keys: Sequence[str]) -> None:
        """At most 1,000."""

    async def first_sizes(self, prefix: str, limit: int, after: str = "") -> tuple[dict[str, int], bool]:
        """By key, in ascending order, with whether there may be more."""


def prefix(partition: str) -> str:
    return f"{quote(partition, safe='')}/"


def blob_key(partition: str, blob_id: str) -> str:
    return f"{prefix(partition)}blobs/{blob_id}"


def segments_prefix(partition: str) -> str:
    return f"{prefix(partition)}segments/"


def segment_key(partition: str, expires_at: int, segment_id: str, digest: str) -> str:
    """The time comes first, so that a listing starts with what has expired, also what D1 has lost track of."""
    return f"{segments_prefix(partition)}{expires_at:015}/{segment_id}/{digest}"


def parse_segment_key(key: str) -> tuple[int, str, str]:
    expires_at, segment_id, digest = key.split("/")[2:]
    return int(expires_at), segment_id, digest
