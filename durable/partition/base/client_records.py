"""Client records: who owns each client id, what it subscribes to, and how far it has got."""

import hashlib
from array import array
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from sys import getsizeof
from typing import Any, NamedTuple

import msgspec
from cachetools import LRUCache

from durable.errors import Unavailable
from durable.limits import KIB, MIB
from durable.partition.base.alarm import Alarm, Job
from durable.partition.base.device_views import DeviceViews
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger, Results
from durable.partition.base.parked_cursors import ParkedCursors
from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.base.requests import Registration, taken_client_id
from durable.protocol.errors import SyncError
from durable.storage import clients as clients_sql
from durable.storage.database import Record, Statement
from durable.storage.rows import octets

CACHED_BYTES = 4 * MIB
UNSAVED_CURSORS = 5000
CURSORS_PER_SAVE = 1000
MAX_RECORD_BYTES = 1_900_000
"""Of a client's subscriptions and views together, which one D1 row holds."""
EARLY_RECORDS, EARLY_RECORD_BYTES = 16, 4 * KIB
"""A group's read brings so many records along for its clients' pulls, each up to this size."""
_VIEW_COPIES = 8
SAVE_CURSORS_MS = 5000
"""Shorter than the ten idle seconds after which an object hibernates and forgets them."""


class ClientRecord(msgspec.Struct):
    """What the object remembers of one client id."""

    actor: str
    cursor: int | None
    saved_at: int
    memory_bytes: int
    registration_digest: bytes | None = None
    views: DeviceViews | None = None
    """None until they have been read."""
    views_bytes: int = 0
    has_saved_cursor: bool = False
    """Whether D1 has one, as of `saved_at`."""
    edits_after: int = 0
    """The client had the log up to here when it made any commit that is now in its outbox."""
    last_applied: Collection[int] = ()
    """The commits of its last push that had any applied."""

    def note_applied(self, seqs: list[int]) -> None:
        if seqs:
            self.last_applied = array("q", seqs)

    def note_round(self, cursors: Iterable[int], *, pushed: bool) -> None:
        """A client sends its outbox with every round, so one that pushes nothing was made before any later edit."""
        lowest = max(min(cursors, default=0), 0)
        self.edits_after = min(self.edits_after, lowest) if pushed else lowest


class EarlyRead(NamedTuple):
    """Queries for clients' records, and what takes their answer."""

    queries: list[Statement]
    take: Callable[[Iterable[Record]], None]


def _weight(record: ClientRecord) -> int:
    return min(record.memory_bytes + _VIEW_COPIES * record.views_bytes, CACHED_BYTES)


def _record(client_id: str, actor: str, cursor: int | None, saved_at: int) -> ClientRecord:
    return ClientRecord(actor, cursor, saved_at, 700 + getsizeof(client_id) + getsizeof(actor))


class Clients:
    """Cursors are saved later and in batches. One that is lost only leaves an older, safe one in D1."""

    def __init__(self, host: Host, ledger: Ledger, alarm: Alarm, *, parks: bool) -> None:
        """One that `parks` may keep a lone writer's cursor in the object's storage, and so spare the alarm."""
        self._parks = parks
        self._alarm = alarm
        self._host = host
        self._ledger = ledger
        self._records: LRUCache[str, ClientRecord] = LRUCache(CACHED_BYTES, _weight)
        self._unsaved: dict[str, ClientRecord] = {}
        self._parked = ParkedCursors(host, ledger)
        self._parked_at = self._writes_begun = self._writes_ended = 0
        self._epoch = ""

    @property
    def cached_bytes(self) -> int:
        return int(self._records.currsize)

    def drop_cache(self) -> None:
        self._records.clear()

    def forget(self, client_id: str) -> None:
        self._records.pop(client_id, None)

    async def register(
        self,
        reader: PinnedReader,
        client_id: str,
        actor: str,
        registration: bytes,
        next_views: Callable[[DeviceViews], DeviceViews | None],
    ) -> ClientRecord:
        """Binds the id to the actor and stores its subscriptions, unless memory shows that D1 has both.

        What `next_views` makes of the stored views goes into the same call, if those are as expected.
        """
        digest = hashlib.sha256(registration).digest()
        record = self._cached(reader.head.epoch, client_id)
        if record is None or (record.actor == actor and record.registration_digest != digest):
            views = next_views((record and record.views) or DeviceViews())
            record, _ = await self._fetch(reader, client_id, actor, registration, views)
        if record.actor != actor:
            raise taken_client_id()
        return record

    def ask_early(self, epoch: str, registrations: Mapping[str, bytes]) -> EarlyRead:
        """For the call of a group, whose answer can spare `register` its own."""
        wanted = (
            (client_id, each.decode())
            for client_id, each in registrations.items()
            if len(each) <= EARLY_RECORD_BYTES and self.known_views(epoch, client_id) is None
        )
        ended = self._writes_ended

        def take(found: Iterable[Record]) -> None:
            # A write that has overlapped the read may have outdated it.
            for client_id, *stored in found if self._writes_begun == ended else ():
                with suppress(msgspec.ValidationError):  # A damaged record is to fail its own client's pull alone.
                    self._take_up(epoch, client_id, stored, registrations[client_id])

        return EarlyRead(clients_sql.registered(islice(wanted, EARLY_RECORDS), epoch, EARLY_RECORD_BYTES), take)

    async def store_views(
        self, reader: PinnedReader, client_id: str, actor: str, registration: bytes, views: DeviceViews
    ) -> None:
        record, _ = await self._fetch(reader, client_id, actor, registration, views)
        if record.views != views:
            raise Unavailable("the client's record kept changing")

    async def views(self, reader: PinnedReader, client_id: str, actor: str) -> DeviceViews:
        views = self.known_views(reader.head.epoch, client_id)
        return views or (await self._fetch(reader, client_id, actor, None))[0].views or DeviceViews()

    def known_views(self, epoch: str, client_id: str) -> DeviceViews | None:
        record = self._cached(epoch, client_id)
        return record.views if record else None

    def knows(self, epoch: str, client_id: str) -> bool:
        return self._cached(epoch, client_id) is not None

    async def admit(self, reader: PinnedReader, client_id: str, actor: str, most: int) -> int | None:
        """Binds a free id unless the partition has `most`. Returns how many it had, or None if it had this one."""
        epoch, now = reader.head.epoch, self._host.now()
        statements = clients_sql.admit(client_id, actor, most, epoch, now)
        statements += clients_sql.register(client_id, actor, None, None, epoch, now)[-1:]
        ((count,),), _, found = await reader.write_unfenced(statements)
        if found and not self.knows(epoch, client_id) and self._enter(epoch):
            self._records[client_id] = _record(client_id, *found[0][:3])
        return None if count is None else int(count)

    async def load(self, reader: PinnedReader, client_id: str, actor: str) -> tuple[ClientRecord, Registration | None]:
        """Binds the id to the actor, and returns what it last pulled."""
        record, registration = await self._fetch(reader, client_id, actor, None)
        return record, msgspec.json.decode(registration, type=Registration) if registration else None

    async def would_grow(self, reader: PinnedReader, client_id: str, actor: str, registration: bytes) -> bool:
        """Whether it is longer than the stored one. If so, the reader has a fresh head."""
        record = self._cached(reader.head.epoch, client_id)
        if record and record.registration_digest == hashlib.sha256(registration).digest():
            return False
        _, stored = await self._fetch(reader, client_id, actor, None)
        return len(registration) > octets(stored or "")

    def move(self, epoch: str, client_id: str, record: ClientRecord, cursor: int | None, *, has_pushed: bool) -> None:
        stale = self._host.now() - record.saved_at > clients_sql.REFRESH_MS
        if self._enter(epoch) and (cursor != record.cursor or stale):
            record.cursor = cursor
            self._save_soon(client_id, record, has_pushed)

    def acknowledge(
        self, epoch: str, client_id: str, actor: str, cursor: int | None, *, save: bool, has_pushed: bool
    ) -> bool:
        """Notes a socket's ack, with no D1 call. Returns whether there was a cursor to note."""
        if cursor is None or not self._enter(epoch):
            return False
        record = self._cached(epoch, client_id) or _record(client_id, actor, cursor, 0)
        record.cursor = cursor
        self._records[client_id] = record
        if save:
            self._save_soon(client_id, record, has_pushed)
        return True

    def lowest_unsaved_cursor(self) -> int | None:
        return min((record.cursor for record in self._unsaved.values() if record.cursor is not None), default=None)

    async def retire(self, reader: PinnedReader, client_ids: list[str], seen_before: int) -> None:
        idle = [client_id for client_id in client_ids if client_id not in self._unsaved]
        try:
            await self._write(reader, clients_sql.retire(idle, seen_before))
        finally:
            for client_id in idle:
                self.forget(client_id)

    def _save_soon(self, client_id: str, record: ClientRecord, has_pushed: bool) -> None:
        """While cursors keep moving, one alarm for many costs less than parking each."""
        is_alone = has_pushed and not self._unsaved and self._host.now() - self._parked_at >= SAVE_CURSORS_MS
        if self._parks and is_alone and record.has_saved_cursor and record.cursor is not None:
            self._parked_at = self._host.now()
            if self._parked.park(client_id, record.cursor, record.saved_at):
                return
        if len(self._unsaved) < UNSAVED_CURSORS:
            self._unsaved[client_id] = record
            self._alarm.within(Job.CURSORS, SAVE_CURSORS_MS)

    async def save_parked_cursors(self) -> None:
        """Before D1's cursors are read for more than one client."""
        for client_id in await self._parked.save():
            if record := self._records.get(client_id):
                record.has_saved_cursor = False  # Its time is no longer known, so its next cursor is saved as usual.

    async def save_cursors(self) -> None:
        epoch, now = self._epoch, self._host.now()
        batch = list(self._unsaved.items())[:CURSORS_PER_SAVE]
        cursors = [(client_id, record.actor, record.cursor) for client_id, record in batch]
        if cursors:
            await self._ledger.write_unfenced(clients_sql.save_cursors(cursors, epoch, now))
        for (client_id, record), (_, _, cursor) in zip(batch, cursors, strict=True):
            record.saved_at, record.has_saved_cursor = now, cursor is not None
            if record.cursor == cursor:
                self._unsaved.pop(client_id, None)
        if self._unsaved:
            self._alarm.within(Job.CURSORS, 0 if len(batch) == CURSORS_PER_SAVE else SAVE_CURSORS_MS)

    def _enter(self, epoch: str) -> bool:
        """Whether `epoch` is the current one. Records of any other are dropped."""
        if self._ledger.epoch != self._epoch:
            self._epoch = self._ledger.epoch
            self._records.clear()
            self._unsaved.clear()
        return epoch == self._epoch

    def _cached(self, epoch: str, client_id: str) -> ClientRecord | None:
        return self._records.get(client_id) if self._enter(epoch) else None

    async def _write(self, reader: PinnedReader, statements: Sequence[Statement]) -> Results:
        self._writes_begun += 1
        try:
            return await reader.write_unfenced(statements)
        finally:
            self._writes_ended += 1

    async def _fetch(
        self,
        reader: PinnedReader,
        client_id: str,
        actor: str,
        registration: bytes | None,
        views: DeviceViews | None = None,
    ) -> tuple[ClientRecord, str | None]:
        epoch, given = reader.head.epoch, (msgspec.json.encode(views), views.revision - 1) if views else None
        if given and len(given[0]) + len(registration or b"") > MAX_RECORD_BYTES:
            raise SyncError("sync.invalid_subscription", "the subscriptions have too many scope values to be kept")
        if known := self._cached(epoch, client_id):
            known.registration_digest = None  # Whatever becomes of this call, D1's may no longer be that one.
        *_, (found,) = await self._write(
            reader, clients_sql.register(client_id, actor, registration, given, epoch, self._host.now())
        )
        owner, cursor, seen_at, stored, stored_views = found
        record = self._take_up(
            epoch, client_id, (owner, cursor, seen_at, stored_views), registration if owner == actor else None
        )
        if owner != actor:
            raise taken_client_id()
        return record, stored

    def _take_up(self, epoch: str, client_id: str, found: Sequence[Any], registration: bytes | None) -> ClientRecord:
        """`registration` is D1's, if that is known."""
        owner, cursor, seen_at, stored_views = found
        cursor = self._parked.over(client_id, cursor, seen_at)
        record = self._cached(epoch, client_id) or _record(client_id, owner, cursor, seen_at)
        record.has_saved_cursor = cursor is not None and record.saved_at == seen_at
        record.views = msgspec.json.decode(stored_views or "{}", type=DeviceViews)
        record.views_bytes = len(stored_views or "")
        if registration is not None:
            record.registration_digest = hashlib.sha256(registration).digest()
            if cursor is None:
                record.cursor = None
        if self._enter(epoch):
            self._records[client_id] = record
        return record
