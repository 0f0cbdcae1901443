"""The optional cap on what one actor may ask of a partition."""

from collections.abc import Callable

from cachetools import LRUCache

from durable.protocol.errors import SyncError
from durable.settings import RateCap

REMEMBERED_ACTORS = 10_000
_BUCKET_BYTES = 250


class TokenBuckets:
    """A token bucket for each actor. It may be overdrawn, so that no request is too large ever to pass."""

    def __init__(self, cap: RateCap) -> None:
        self._cap = cap
        self._left: LRUCache[str, tuple[float, int]] = LRUCache(REMEMBERED_ACTORS)

    def __len__(self) -> int:
        return len(self._left)

    def spend(self, actor: str, units: int, now: int, kept: int = 0) -> None:
        cap = self._cap
        left, since = self._left.get(actor, (cap.burst, now))
        left = min(cap.burst, left + max(now - since, 0) * cap.per_second / 1000)
        self._left[actor] = left - units if left >= 1 + kept else left, now
        if left < 1 + kept:
            raise SyncError("sync.rate_limited", "this actor is past its rate cap")


class RateLimiter:
    """Holds each actor to the app's cap, if it has one."""

    def __init__(self, cap: RateCap | None, now: Callable[[], int]) -> None:
        self._buckets = TokenBuckets(cap) if cap else None
        self._now = now
        self._kept = cap.burst // 4 if cap else 0

    @property
    def cached_bytes(self) -> int:
        return _BUCKET_BYTES * len(self._buckets or ())

    def admit(self, actor: str, units: int = 1) -> None:
        if self._buckets is not None:
            self._buckets.spend(actor, units, self._now())

    def admit_rerun(self, actor: str) -> None:
        """Others' commits cause these, so they leave a quarter of the burst for the actor's own requests."""
        if self._buckets is not None:
            self._buckets.spend(actor, 1, self._now(), self._kept)
