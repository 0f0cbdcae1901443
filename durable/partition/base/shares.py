"""Holding one actor to a share of what its partition may have."""

from durable.partition.memory.tally import Tally
from durable.protocol.errors import SyncError


def actor_share(limit: int) -> int:
    """An eighth is left for the others."""
    return limit - limit // 8


class Counted:
    """Counts what is in flight, and refuses more than `limit` with `refusal`. Alone, any amount is let in."""

    def __init__(self, limit: int, refusal: str) -> None:
        self._limit = limit
        self._refusal = refusal
        self._held: Tally[str] = Tally()

    def take(self, actor: str, count: int = 1) -> None:
        total, own = self._held.total, self._held.of(actor)
        if (total and total + count > self._limit) or (own and own + count > actor_share(self._limit)):
            raise SyncError("sync.rate_limited", self._refusal)
        self._held.add(actor, count)

    def give_back(self, actor: str, count: int = 1) -> None:
        self._held.add(actor, -count)
