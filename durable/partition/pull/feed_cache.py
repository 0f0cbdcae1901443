"""The feeds that clients have lately pulled. A client sends the same subscriptions with every round."""

from collections.abc import Sequence
from typing import NamedTuple

from cachetools import FIFOCache

from durable.app import App
from durable.limits import MIB
from durable.partition.base.requests import Request
from durable.partition.memory.account import Account
from durable.partition.pull.feed import Feed
from durable.partition.pull.feeds import feeds_for
from durable.permissions.rights import Rights

FEED_CACHE_BYTES = MIB
_RIGHTS_BYTES, _VALUE_BYTES = 2000, 400


class _Cached(NamedTuple):
    """The feeds under these rights, and what both take in memory."""

    rights: Rights
    feeds: Sequence[Feed | None]
    size: int


class FeedCache:
    """By actor and registration."""

    def __init__(self, app: App, account: Account) -> None:
        self._app = app
        self._cached: FIFOCache[tuple[str, bytes], _Cached] = FIFOCache(FEED_CACHE_BYTES, lambda each: each.size)
        self._record_size = account.cache(self._cached.clear)

    def feeds(self, request: Request, registration: bytes, rights: Rights | None) -> Sequence[Feed | None]:
        """As `feeds_for`. `registration` is the request's, as stored."""
        if rights and (found := self._cached.get((rights.actor, registration))) and found.rights == rights:
            return found.feeds
        asked = request.registration()
        feeds = feeds_for(self._app, rights, asked.subscriptions, asked.schema_version)
        if rights:
            # With "@mine", a feed has values that its request does not name.
            lists = [*rights.scopes.values(), *(values for feed in feeds if feed for values in feed.echo.values())]
            size = (
                _RIGHTS_BYTES + asked.memory_bytes + sum([_VALUE_BYTES + 8 * len(each) for it in lists for each in it])
            )
            if size <= FEED_CACHE_BYTES // 8:
                self._cached[rights.actor, registration] = _Cached(rights, feeds, size)
                self._record_size(int(self._cached.currsize))
        return feeds
