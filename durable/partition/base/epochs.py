"""Log epochs that show whose they are, so that a device's outbox never lands in another partition (§2.1).

A client that is told to reset keeps its outbox, and pushes it in the new epoch. That is right after a restore. It
is wrong when the device's credentials have become another tenant's, and the epoch is the request's only sign of that.
"""

import hashlib
from collections.abc import Awaitable, Callable

import msgspec
from cachetools import LRUCache

from durable.partition.base.host import Host
from durable.partition.base.rate_cap import TokenBuckets
from durable.protocol.errors import SyncError
from durable.settings import RateCap

FOREIGN_EPOCH = (
    "this device's data and outbox belong to another partition than its credentials name; "
    "sign in to that one again, or keep one local database for each"
)
SEARCHES = RateCap(per_second=0.1, burst=20)
"""Of all databases' partitions, for the owner of an epoch that has no tag."""
REMEMBERED_SEARCHES = 100
FORMER_NAMES = 16
_TAG_LENGTH = 16
_LONGEST_UNTAGGED = 100
_KEY = "former-names"


def new_epoch(partition: str, random: str) -> str:
    """Random text, and a tag that ties it to the partition without showing the name."""
    return f"{random}.{hashlib.sha256(f'{random}/{partition}'.encode()).hexdigest()[:_TAG_LENGTH]}"


class Epochs:
    """`find_owner` gives the other partition whose current epoch this is, if any."""

    def __init__(self, host: Host, partition: str, find_owner: Callable[[str], Awaitable[str | None]]) -> None:
        self._host = host
        self._partition = partition
        self._find_owner = find_owner
        self._searches = TokenBuckets(SEARCHES)
        self._owners: LRUCache[str, str | None] = LRUCache(REMEMBERED_SEARCHES)

    async def refuse_foreign(self, epoch: str) -> None:
        """Takes a client's epoch that is not the current one. Returns if the client may be reset."""
        names = [self._partition, *self._former_names()]
        random, dot, tag = epoch.rpartition(".")
        if dot and len(tag) == _TAG_LENGTH:
            is_own = any(new_epoch(name, random) == epoch for name in names)
        else:
            is_own = await self._owner_of_untagged(epoch) in (None, *names)
        if not is_own:
            raise SyncError("sync.forbidden", FOREIGN_EPOCH)

    def take_over(self, former_name: str) -> None:
        """The devices of that partition are this one's from now on."""
        names = [*(name for name in self._former_names() if name != former_name), former_name]
        self._host.store(_KEY, msgspec.json.encode(names[-FORMER_NAMES:]))

    def _former_names(self) -> list[str]:
        return msgspec.json.decode(self._host.load(_KEY) or b"[]", type=list[str])

    async def _owner_of_untagged(self, epoch: str) -> str | None:
        """The first release's epochs are only random, and a partition keeps its epoch until it is reset."""
        if len(epoch) > _LONGEST_UNTAGGED:
            return None
        if epoch not in self._owners:
            self._searches.spend("", 1, self._host.now())
            self._owners[epoch] = await self._find_owner(epoch)
        return self._owners[epoch]
