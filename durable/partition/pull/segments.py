"""Segments that travel by reference: stored in R2, and authorized again at each download (§5.4, §5.5)."""

from collections.abc import Mapping, Sequence

from durable.app import App
from durable.auth.signed_urls import Link, Signer
from durable.errors import Unavailable
from durable.partition.base.alarm import Alarm, Job
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.base.single_flight import SingleFlight
from durable.protocol.errors import SyncError
from durable.protocol.jsontext import content_id
from durable.storage import bucket as keys
from durable.storage import segments as segments_sql
from durable.storage.bucket import Bucket
from durable.storage.database import is_locked
from durable.storage.segments import Segment

SWEEP_STEP = 500


class Segments:
    """Stores, links, authorizes and sweeps the partition's segments."""

    def __init__(
        self, app: App, host: Host, ledger: Ledger, alarm: Alarm, bucket: Bucket, signer: Signer | None
    ) -> None:
        self._app = app
        self._host = host
        self._ledger = ledger
        self._alarm = alarm
        self._bucket = bucket
        self._signer = signer
        self._partition = ledger.store.partition
        self._single_flight: SingleFlight[list[Segment]] = SingleFlight(host)

    @property
    def reusable_until(self) -> int:
        """A stored segment is handed out again only if it lives at least this long."""
        return self._host.now() + self._app.retention.segment_ms // 4

    async def rows(self, reader: PinnedReader, pages: Sequence[tuple[bytes, int]], digest: str) -> list[Segment]:
        """Stores rows segments, each given with its count, unless the same bytes are there already for these scopes."""
        epoch, ids = reader.head.epoch, tuple([content_id(data) for data, _ in pages])

        async def find_or_store() -> list[Segment]:
            results = await reader.read([segments_sql.by_id(each, digest, epoch) for each in ids])
            found = (Segment(*records[0]) for records in results if records)
            known = {each.id: each for each in found if each.expires_at >= self.reusable_until}
            new = {
                self._new(each, digest, data, count): data
                for each, (data, count) in zip(ids, pages, strict=True)
                if each not in known
            }
            await self._store(reader, new, None)
            known |= {each.id: each for each in new}
            return [known[each] for each in ids]

        return await self._single_flight.join((epoch, ids, digest), find_or_store)

    async def image(self, reader: PinnedReader, data: bytes, digest: str, count: int, key: str) -> Segment:
        segment = self._new(content_id(data), digest, data, count)
        await self._store(reader, {segment: data}, key)
        return segment

    def _new(self, segment_id: str, digest: str, data: bytes, count: int) -> Segment:
        return Segment(segment_id, digest, self._host.now() + self._app.retention.segment_ms, len(data), count)

    async def _store(self, reader: PinnedReader, segments: Mapping[Segment, bytes], image_key: str | None) -> None:
        if not segments:
            return
        self._alarm.within(Job.SEGMENTS, self._app.retention.segment_ms)
        for segment, data in segments.items():
            await self._bucket.put(self._key(segment), data)
        try:
            await reader.write_unfenced([segments_sql.record(each, reader.head.epoch, image_key) for each in segments])
        except Unavailable as error:
            if is_locked(error):  # A delete may have emptied the bucket already, and leaves no sweep.
                await self._bucket.delete(list(map(self._key, segments)))
            raise

    async def link(self, segment: Segment, origin: str) -> Link | None:
        settings = self._app.signed_urls
        if self._signer is None or not settings.segments or not origin:
            return None
        claims: dict[str, object] = {"seg": segment.id, "sd": segment.scope_digest}
        expires_at = min(self._host.now() + settings.seconds * 1000, segment.expires_at)
        return await self._signer.link(f"{origin}/segments/{segment.id}", self._partition, claims, expires_at)

    async def locate(self, segment_id: str, digests: Sequence[str]) -> str:
        """The R2 key of a segment that was stored under one of the digests, in the current epoch."""
        epoch = (await self._ledger.known()).epoch
        statements = [
            segments_sql.by_id_among(segment_id, digests, epoch),
            segments_sql.under_any_scopes(segment_id, epoch),
        ]
        head, (found, elsewhere) = await self._ledger.read(statements)
        if not elsewhere or head.epoch != epoch:
            raise SyncError("sync.not_found", "there is no such segment")
        if not found:
            raise SyncError("sync.forbidden", "the segment was built for other scopes or roles")
        segment = Segment(*found[0])
        if segment.expires_at <= self._host.now():
            raise SyncError("sync.segment_expired", "the segment has expired; pull again")
        return self._key(segment)

    def _key(self, segment: Segment) -> str:
        return keys.segment_key(self._partition, segment.expires_at, segment.id, segment.scope_digest)

    async def sweep(self) -> None:
        now = self._host.now()
        listed, more = await self._bucket.first_sizes(keys.segments_prefix(self._partition), SWEEP_STEP)
        expired = {key: parsed[1:] for key in listed if (parsed := keys.parse_segment_key(key))[0] <= now}
        if expired:
            await self._ledger.write_unfenced(segments_sql.forget(expired.values(), now))
            await self._bucket.delete(list(expired))
        if len(expired) < len(listed):
            # Waiting a little longer lets one waking take many.
            next_expiry = keys.parse_segment_key(list(listed)[len(expired)])[0]
            self._alarm.within(Job.SEGMENTS, max(next_expiry - now, self._app.retention.segment_ms // 24))
        elif more:
            self._alarm.within(Job.SEGMENTS, 0)
