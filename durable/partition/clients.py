"""Client records: who owns each client id, what it subscribes to, and how far it has got."""

import hashlib
from collections import OrderedDict

import msgspec

from durable.partition.group import taken_client_id
from durable.partition.host import Host
from durable.partition.intake import Registration
from durable.partition.ledger import Ledger
from durable.partition.reader import Reader
from durable.storage import clients as clients_sql

CACHED_CLIENTS = 5000
CURSORS_PER_SAVE = 1000


class ClientRecord(msgspec.Struct):
    actor: str
    cursor: int | None
    saved_at: int
    registration_digest: bytes | None = None


class Clients:
    """Cursors are saved later and in batches. One that is lost only leaves an older, safe one in D1."""

    def __init__(self, host: Host, ledger: Ledger) -> None:
        self._host = host
        self._ledger = ledger
        self._records: OrderedDict[str, ClientRecord] = OrderedDict()
        self._unsaved: dict[str, ClientRecord] = {}
        self._epoch = ""

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    async def register(self, reader: Reader, client_id: str, actor: str, registration: bytes) -> ClientRecord:
        """Binds the id to the actor and stores its subscriptions, unless memory shows that D1 has both."""
        digest = hashlib.sha256(registration).digest()
        record = self._cached(reader.head.epoch, client_id)
        if record is None or (record.actor == actor and record.registration_digest != digest):
            record, _ = await self._fetch(reader, client_id, actor, registration)
            record.registration_digest = digest
        if record.actor != actor:
            raise taken_client_id()
        return record

    async def load(self, reader: Reader, client_id: str, actor: str) -> tuple[ClientRecord, Registration | None]:
        """Binds the id to the actor, and returns what it last pulled."""
        record, registration = await self._fetch(reader, client_id, actor, None)
        return record, msgspec.json.decode(registration, type=Registration) if registration else None

    def move(self, epoch: str, client_id: str, record: ClientRecord, cursor: int | None) -> None:
        stale = self._host.now() - record.saved_at > clients_sql.REFRESH_MS
        if self._enter(epoch) and (cursor != record.cursor or stale):
            record.cursor = cursor
            if len(self._unsaved) < CACHED_CLIENTS:
                self._unsaved[client_id] = record

    async def save(self) -> None:
        while self._unsaved:
            epoch, now = self._epoch, self._host.now()
            batch = list(self._unsaved.items())[:CURSORS_PER_SAVE]
            cursors = [(client_id, record.actor, record.cursor) for client_id, record in batch]
            await self._ledger.read(clients_sql.save_cursors(cursors, epoch, now))
            for (client_id, record), (_, _, cursor) in zip(batch, cursors, strict=True):
                record.saved_at = now
                if record.cursor == cursor:
                    self._unsaved.pop(client_id, None)
            if len(batch) < CURSORS_PER_SAVE:
                return

    def _enter(self, epoch: str) -> bool:
        """Whether `epoch` is the current one. Records of any other are dropped."""
        head = self._ledger.head
        if head is not None and head.epoch != self._epoch:
            self._epoch = head.epoch
            self._records.clear()
            self._unsaved.clear()
        return epoch == self._epoch

    def _cached(self, epoch: str, client_id: str) -> ClientRecord | None:
        if not self._enter(epoch) or client_id not in self._records:
            return None
        self._records.move_to_end(client_id)
        return self._records[client_id]

    async def _fetch(
        self, reader: Reader, client_id: str, actor: str, registration: bytes | None
    ) -> tuple[ClientRecord, str | None]:
        epoch = reader.head.epoch
        if known := self._cached(epoch, client_id):
            known.registration_digest = None  # Whatever becomes of this call, D1's may no longer be that one.
        _, (found,) = await reader.read(clients_sql.register(client_id, actor, registration, epoch, self._host.now()))
        owner, cursor, seen_at, stored = found
        record = self._cached(epoch, client_id) or ClientRecord(owner, cursor, seen_at)
        if self._enter(epoch):
            self._records[client_id] = record
            if len(self._records) > CACHED_CLIENTS:
                self._records.popitem(last=False)
        if owner != actor:
            raise taken_client_id()
        return record, stored
