"""SQLite images: when a bootstrap gets one, and building each once (§5.3)."""

import asyncio
import hashlib
from contextlib import closing
from functools import partial
from typing import NamedTuple

from cachetools import LRUCache

from durable.app import App
from durable.limits import MIB
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.base.single_flight import SingleFlight
from durable.partition.memory.account import Account, Busy
from durable.partition.memory.reservation import WorkMemory
from durable.partition.pull.feed import Feed
from durable.partition.pull.image_file import ImageFile
from durable.partition.pull.segments import Segments
from durable.partition.pull.snapshot import ROWS_PER_READ, Snapshot
from durable.storage import lookups
from durable.storage import segments as segments_sql
from durable.storage.database import Statement
from durable.storage.head import Head
from durable.storage.rows import READ_BYTES
from durable.storage.segments import Segment

REMEMBERED_VIEWS = 100
_VIEW_BYTES = 800
WAITING_BUILDS = 32
SPARE_ROWS = 250_000
"""Beyond `image_rows`. A second scope variable can make a build pass many rows that it omits."""
MAX_READS = 500
STEP_BYTES = 8 * MIB
"""The least memory that a build reads with."""
IMAGE_COPIES = 2
"""As a file and in Python's heap, and then there and on its way to R2."""
TOO_LARGE_MS = 600_000
"""How long a view that outgrew the limit is not tried again."""


class Image(NamedTuple):
    """A stored image, and the point of the log that it shows."""

    segment: Segment
    pin: int


class Images:
    """Finds or builds the image for a subscription."""

    def __init__(self, app: App, host: Host, account: Account, ledger: Ledger, segments: Segments) -> None:
        self._limits = app.limits
        self._host = host
        self._account = account
        self._ledger = ledger
        self._segments = segments
        self._single_flight: SingleFlight[Image | None] = SingleFlight(host)
        self._building = asyncio.Lock()
        self._builds = 0
        self._latest: LRUCache[str, Image | int] = LRUCache(REMEMBERED_VIEWS)
        """Each view's last image, or the time at which it proved too large."""

    @property
    def cached_bytes(self) -> int:
        return _VIEW_BYTES * len(self._latest)

    async def obtain(self, feed: Feed, head: Head, pin: int | None, page_rows: int, waits: bool) -> Image | None:
        """None when the rows fit one page or are too many for an image, or if there is none and it `waits` for none.

        Without a `pin`, a bootstrap that arrives during a build takes that build's, even if commits have landed since.
        """
        if any(column.encrypted for column in feed.table.columns):
            return None  # Clients decrypt row by row, and copy an image whole.
        view = repr((head.epoch, feed.table.name, feed.schema_version, feed.segment_digest))
        as_of, latest = head.seq if pin is None else pin, self._latest.get(view)
        if isinstance(latest, int) and self._host.now() - latest < TOO_LARGE_MS:
            return None
        if (
            isinstance(latest, Image)
            and latest.pin == as_of
            and latest.segment.expires_at >= self._segments.reusable_until
        ):
            return latest if latest.segment.rows > page_rows else None
        if not waits:
            return None
        reader = PinnedReader(self._ledger, head)
        return await self._single_flight.join(
            (view, pin), lambda: self._find_or_build(view, feed, reader, as_of, page_rows)
        )

    async def _find_or_build(
        self, view: str, feed: Feed, reader: PinnedReader, pin: int, page_rows: int
    ) -> Image | None:
        key = hashlib.sha256(f"{view}@{pin}".encode()).hexdigest()
        lookup = segments_sql.by_image_key(key, self._segments.reusable_until)
        found, ((count, *_),) = await reader.read([lookup, _count(feed, reader, page_rows + 1)])
        if count <= page_rows:
            return None
        if not found and self._builds >= WAITING_BUILDS:
            return None
        self._builds += 1
        try:
            segment = Segment(*found[0]) if found else await self._build(feed, reader, pin, key)
        except Busy:
            return None  # Rows take less memory.
        finally:
            self._builds -= 1
        image = segment and Image(segment, pin)
        self._latest[view] = image or self._host.now()
        return image

    async def _build(self, feed: Feed, reader: PinnedReader, pin: int, key: str) -> Segment | None:
        most_rows = self._limits.image_rows
        if reader.head.rows > most_rows:
            (((count, *_),),) = await reader.read([_count(feed, reader, most_rows + 1)])
            if count > most_rows:
                return None
        async with self._building:
            with WorkMemory(self._account) as memory:
                return await memory.run(partial(self._write, feed, reader, pin, key, memory), 2 * STEP_BYTES)

    async def _write(self, feed: Feed, reader: PinnedReader, pin: int, key: str, memory: WorkMemory) -> Segment | None:
        limits, snapshot = self._limits, Snapshot(feed, reader)
        with closing(ImageFile(feed)) as file:
            while not snapshot.finished:
                file.add(await snapshot.next_rows(memory, STEP_BYTES, 2 * ROWS_PER_READ, READ_BYTES))
                if (
                    file.size > limits.image_bytes
                    or file.rows > limits.image_rows
                    or snapshot.passed > limits.image_rows + SPARE_ROWS
                    or reader.calls > MAX_READS
                ):
                    return None
                memory.hold(file.size - memory.used)
            memory.use((IMAGE_COPIES - 1) * file.size)
            data = file.finish(pin)
        memory.keep_only(IMAGE_COPIES * len(data))
        return await self._segments.image(reader, data, feed.segment_digest, file.rows, key)


def _count(feed: Feed, reader: PinnedReader, most: int) -> Statement:
    return lookups.aggregate(reader.tables[feed.table.name], feed.lookup(), None, (), most)
