"""The bootstrap sections of a reply: an image, or pages of rows, inline or by reference (§4.7, §5)."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from durable.limits import Limits
from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.pull.images import Image, Images
from durable.partition.pull.segments import Segments
from durable.partition.pull.snapshot import Position, Snapshot
from durable.protocol.envelope import encode_frame
from durable.protocol.requests import ACCEPT_EXTERNAL, ACCEPT_INLINE, ACCEPT_SIGNED_URLS, ACCEPT_SQLITE, PullHeader
from durable.protocol.responses import MediaType, SegmentInline, SegmentRef
from durable.storage.segments import Segment

MAX_PAGE_ROWS = 50_000
MAX_PAGES = 50
IMAGES_PER_PULL = 16


def clamp(value: int, most: int, default: int) -> int:
    return default if value == 0 else max(1, min(value, most))


class Stores(NamedTuple):
    """Where a bootstrap's segments and images are kept."""

    segments: Segments
    images: Images


class Pager:
    """`origin` is the start of this server's URLs, as the client reached it."""

    def __init__(self, limits: Limits, stores: Stores, reader: PinnedReader, header: PullHeader, origin: str) -> None:
        self.page_rows = clamp(header.limit_snapshot_rows, MAX_PAGE_ROWS, 1000)
        self.most_rows = self.page_rows * clamp(header.max_snapshot_pages, MAX_PAGES, 4)
        self._limits = limits
        self._stores = stores
        self._reader = reader
        self._accept = header.accept
        self._origin = origin if header.accept & ACCEPT_SIGNED_URLS else ""

    def avoid_downloads(self) -> None:
        """Puts every page in the reply itself, if the client takes that."""
        if self._accept & ACCEPT_INLINE:
            self._accept = ACCEPT_INLINE

    async def images(self, snapshots: Sequence[Snapshot], *, is_due: bool, waits: bool) -> dict[Snapshot, bytes]:
        """The frame for each snapshot that an image serves, which finishes it.

        One that `is_due` the latest state joins no older build: its reply acknowledges rows, or its access has changed.
        """
        if not self._accept & ACCEPT_SQLITE or not snapshots:
            return {}
        unstarted = [snapshot for snapshot in snapshots if snapshot.position is None and not snapshot.finished]
        asked = unstarted[:IMAGES_PER_PULL]
        head, obtain = self._reader.head, self._stores.images.obtain
        pins = {each: head.seq if is_due and each.pin is None else each.pin for each in asked}
        found = await asyncio.gather(*(obtain(each.feed, head, pins[each], self.page_rows, waits) for each in asked))
        return {each: await self._image(each, image) for each, image in zip(asked, found, strict=True) if image}

    async def _image(self, snapshot: Snapshot, image: Image) -> bytes:
        snapshot.pin, snapshot.finished = image.pin, True
        return await self._reference(snapshot, image.segment, "sqlite", None, None)

    async def pages(self, snapshot: Snapshot, pages: list[list[bytes]], bounds: list[Position | None]) -> list[bytes]:
        """A frame for each page of records, which lies between two of the bounds."""
        encoded = list(map(snapshot.segment, pages))
        apart = {at: (data, len(pages[at])) for at, data in enumerate(encoded) if not self._goes_inline(data)}
        digest = snapshot.feed.segment_digest
        stored = await self._stores.segments.rows(self._reader, list(apart.values()), digest) if apart else []
        references = {
            at: await self._reference(snapshot, segment, "rows", *map(snapshot.cursor, bounds[at : at + 2]))
            for at, segment in zip(apart, stored, strict=True)
        }
        return [references.get(at) or encode_frame(SegmentInline(data), 2) for at, data in enumerate(encoded)]

    def _goes_inline(self, data: bytes) -> bool:
        is_small = len(data) < self._limits.inline_bytes or not self._accept & ACCEPT_EXTERNAL
        return is_small and bool(self._accept & ACCEPT_INLINE)

    async def _reference(
        self, snapshot: Snapshot, segment: Segment, kind: MediaType, start: str | None, end: str | None
    ) -> bytes:
        url, expires_at = await self._stores.segments.link(segment, self._origin) or (None, None)
        about = (snapshot.feed.table.name, segment.size, segment.rows, snapshot.as_of, snapshot.feed.scope_digest)
        return encode_frame(SegmentRef(segment.id, kind, *about, start, end, url, expires_at), 2)
