"""The optional cap on what one actor may ask of a partition."""

from collections import OrderedDict

from durable.protocol.errors import SyncError
from durable.settings import RateCap

REMEMBERED_ACTORS = 10_000


class TokenBuckets:
    """A token bucket for each actor. It may be overdrawn, so that no request is too large ever to pass."""

    def __init__(self, cap: RateCap) -> None:
        self._cap = cap
        self._left: OrderedDict[str, tuple[float, int]] = OrderedDict()

    def spend(self, actor: str, units: int, now: int) -> None:
        cap = self._cap
        left, since = self._left.pop(actor, (cap.burst, now))
        left = min(cap.burst, left + max(now - since, 0) * cap.per_second / 1000)
        self._left[actor] = left - units if left >= 1 else left, now
        if len(self._left) > REMEMBERED_ACTORS:
            self._left.popitem(last=False)
        if left < 1:
            raise SyncError("sync.rate_limited", "this actor is past its rate cap")
