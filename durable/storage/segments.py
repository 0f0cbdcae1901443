"""The record of the segments in R2."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from durable.storage.database import Statement, for_each, to_json
from durable.storage.head import IN_EPOCH


class Segment(NamedTuple):
    """One segment's record."""

    id: str
    scope_digest: str
    """In an app with permits, it also covers the table, and which of its rows and columns show."""
    expires_at: int
    size: int
    rows: int


_SELECT = "SELECT segment_id, scope_digest, expires_at, size, row_count FROM _sync_segments"


def by_id_among(segment_id: str, digests: Sequence[str], epoch: str) -> Statement:
    if len(digests) == 1:
        return by_id(segment_id, digests[0], epoch)
    among = "scope_digest IN (SELECT value FROM json_each(?3))"
    return Statement(
        f"{_SELECT} WHERE _sync_partition = ?1 AND segment_id = ?2 AND {among} AND epoch = ?4",
        (segment_id, to_json(digests), epoch),
    )


def by_id(segment_id: str, digest: str, epoch: str) -> Statement:
    return Statement(
        f"{_SELECT} WHERE _sync_partition = ?1 AND segment_id = ?2 AND scope_digest = ?3 AND epoch = ?4",
        (segment_id, digest, epoch),
    )


def under_any_scopes(segment_id: str, epoch: str) -> Statement:
    return Statement(
        f"{_SELECT} WHERE _sync_partition = ?1 AND segment_id = ?2 AND epoch = ?3 LIMIT 1", (segment_id, epoch)
    )


def by_image_key(image_key: str, alive_at: int) -> Statement:
    return Statement(
        f"{_SELECT} INDEXED BY _sync_images WHERE _sync_partition = ?1 AND image_key = ?2 AND expires_at >= ?3 LIMIT 1",
        (image_key, alive_at),
    )


def record(segment: Segment, epoch: str, image_key: str | None) -> Statement:
    return Statement(
        "INSERT OR REPLACE INTO _sync_segments "
        "(_sync_partition, segment_id, scope_digest, expires_at, size, row_count, epoch, image_key) "
        f"SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8 WHERE {IN_EPOCH.format(7)}",
        (*segment, epoch, image_key),
    )


def forget(segments: Iterable[tuple[str, str]], now: int) -> list[Statement]:
    """Takes ids with their digests. One that has been stored again since is kept."""
    return for_each(
        "DELETE FROM _sync_segments WHERE (_sync_partition, segment_id, scope_digest) IN "
        "(SELECT ?1, value->>0, value->>1 FROM json_each(?2)) AND expires_at <= ?3",
        segments,
        now,
    )
