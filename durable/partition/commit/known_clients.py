"""Which commit ids each client has used. A group may go without its read only if none of its commits can be a replay.

A client's ids are read along with its first write after the object wakes. A long list is then saved in the object's
storage, so that the next waking reads only what the partition has had since.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from zlib import crc32

import msgspec

from durable.limits import MIB
from durable.partition.base.host import Host
from durable.partition.memory.account import Account
from durable.protocol.verdict import CommitKey
from durable.storage import commit_ids
from durable.storage.commit_ids import LONGEST_ID, MOST_IDS, IdList
from durable.storage.database import Record, Statement
from durable.storage.head import Head
from durable.storage.positions import Position
from durable.storage.rows import READ_COPIES

KNOWN_CLIENTS_BYTES = MIB
FEW_IDS = 200
"""A batch reads so many for each of its clients but one. A list that took more rows than this to read is saved."""
CLIENTS_PER_BATCH = 32
CLOCK_SKEW_MS = 300_000
"""Rejections are found by their time, which another instance's clock may have given them."""
ID_BYTES = READ_COPIES * (LONGEST_ID + 1)
"""What each id may take while a list is read."""
_HASH_BYTES, _CLIENT_BYTES = 4, 1500


class KnownClient(msgspec.Struct):
    """What a group's read would say of a client."""

    actor: str
    hashes: bytearray | None
    """Of its commit ids. None if they could not all be read."""
    is_postponed: bool = False
    """Whether that is only because they are more than a few."""
    position: Position = Position()

    def is_new(self, commit_id: str) -> bool:
        """False may be wrong, but not True."""
        return (
            self.hashes is not None and commit_ids.is_listed(commit_id) and _hash(commit_id.encode()) not in self.hashes
        )

    @property
    def size(self) -> int:
        return _CLIENT_BYTES + len(self.hashes or b"")


class _Saved(msgspec.Struct, array_like=True):
    """A client's ids, as of a point in the log."""

    epoch: str
    seq: int
    time: int
    hashes: bytes | None
    """None for a client with too many."""


class Inquiry(NamedTuple):
    """A statement that goes last in a group's batch, and gives a list of ids for each of its clients."""

    statement: Statement
    actors: Mapping[str, str]
    limit: int
    adds_to: bytes = b""


def _hash(commit_id: bytes) -> bytes:
    return crc32(commit_id).to_bytes(_HASH_BYTES)


def _key(client_id: str) -> str:
    return f"commit-ids:{hashlib.sha256(client_id.encode()).hexdigest()[:32]}"


class KnownClients:
    """It holds only while this instance has seen every fenced write land. Any reservation may empty it."""

    def __init__(self, host: Host, account: Account) -> None:
        self._host = host
        self._clients: OrderedDict[str, KnownClient] = OrderedDict()
        self._bytes = 0
        self._record_size = account.cache(self.clear)
        self.get = self._clients.get

    def lacks(self, client_id: str) -> bool:
        return (known := self.get(client_id)) is None or known.is_postponed

    def inquiries(self, actors: Mapping[str, str], head: Head, most_ids: int) -> list[Inquiry]:
        """For clients that it lacks. The first gets the whole of its list, and the others theirs if that is short."""
        if most_ids < 2 * FEW_IDS:
            return []
        first, *rest = actors
        rest = [each for each in rest if not self.get(each)][: min(most_ids // FEW_IDS // 2, CLIENTS_PER_BATCH)]
        others = Inquiry(commit_ids.of_clients(rest, FEW_IDS), {each: actors[each] for each in rest}, FEW_IDS)
        whole = self._whole(first, actors[first], head, min(most_ids - FEW_IDS * len(rest), MOST_IDS))
        return [each for each in (whole, others) if each and each.actors]

    def _whole(self, client_id: str, actor: str, head: Head, limit: int) -> Inquiry | None:
        stored, limit = self._host.load(_key(client_id)), max(limit, FEW_IDS + 1)
        saved = msgspec.msgpack.decode(stored, type=_Saved) if stored else None
        if saved and saved.epoch == head.epoch:
            if saved.hashes is None:
                self._put(client_id, KnownClient(actor, None))
                return None
            if head.horizon <= saved.seq <= head.seq < saved.seq + len(saved.hashes) // _HASH_BYTES:
                statement = commit_ids.since(client_id, limit, saved.seq, saved.time - CLOCK_SKEW_MS)
                return Inquiry(statement, {client_id: actor}, limit, saved.hashes)
        return Inquiry(commit_ids.of_clients([client_id], limit), {client_id: actor}, limit)

    def learn(
        self, stored: Iterable[CommitKey], answers: Iterable[tuple[Inquiry, Sequence[Record]]], head: Head
    ) -> None:
        """Takes the results that a batch has stored, and what it has read after them."""
        for client_id, commit_id in stored:
            if (known := self.get(client_id)) and known.hashes is not None:
                known.hashes += _hash(commit_id.encode())
                self._bytes += _HASH_BYTES
                self._clients.move_to_end(client_id)
        for inquiry, records in answers:
            for client_id, record in zip(inquiry.actors, records, strict=True):
                self._put(client_id, self._take(client_id, inquiry, commit_ids.parse(record), head))
        while self._bytes > KNOWN_CLIENTS_BYTES:
            self._bytes -= self._clients.popitem(last=False)[1].size
        self._record_size(self._bytes)

    def _take(self, client_id: str, inquiry: Inquiry, found: IdList, head: Head) -> KnownClient:
        actor, earlier = inquiry.actors[client_id], inquiry.adds_to
        if found.rows_passed < inquiry.limit:
            hashes = earlier + b"".join([each for each in map(_hash, filter(None, found.ids)) if each not in earlier])
            is_too_long = len(hashes) > KNOWN_CLIENTS_BYTES // 2
            if found.rows_passed > FEW_IDS:
                self._save(client_id, head, None if is_too_long else hashes)
            return KnownClient(actor, None if is_too_long else bytearray(hashes))
        if earlier:
            self._host.store(_key(client_id), None)
        elif inquiry.limit == MOST_IDS:
            self._save(client_id, head, None)
        return KnownClient(actor, None, is_postponed=bool(earlier) or inquiry.limit == FEW_IDS)

    def _save(self, client_id: str, head: Head, hashes: bytes | None) -> None:
        saved = _Saved(head.epoch, head.seq, self._host.now(), hashes)
        self._host.store(_key(client_id), msgspec.msgpack.encode(saved))

    def _put(self, client_id: str, known: KnownClient) -> None:
        if earlier := self._clients.pop(client_id, None):
            self._bytes -= earlier.size
        self._clients[client_id] = known
        self._bytes += known.size

    def clear(self) -> None:
        self._clients.clear()
        self._bytes = 0
        self._record_size(0)
