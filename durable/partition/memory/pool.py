"""One part of the budget: what each tenant and actor holds of it, and who waits for it."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Literal

from durable.partition.memory.tally import Tally

UNLIMITED = 2**30 - 1

Kind = Literal["body", "work", "sockets", "unread"]
Shares = Callable[["Pool", "Claim"], tuple[int, int]]
"""The most that a claim may hold of a pool, for its tenant's sake and for its actor's."""


def share_of(limit: int) -> int:
    """A tenant's share of a pool, and an actor's of its tenant's."""
    return limit * 3 // 4


class Claim:
    """A reservation, as the budget sees it."""

    __slots__ = ("expires_at", "kind", "now", "owner", "pool", "queue", "size", "wanted")

    def __init__(self, kind: Kind, tenant: str, actor: str, now: Callable[[], int]) -> None:
        self.kind = kind
        self.owner = tenant, actor
        self.now = now
        self.size = self.wanted = 0
        self.pool: Pool | None = None
        """The one that it holds `size` of."""
        self.queue: Pool | None = None
        """The one in which it waits until it holds `wanted`."""
        self.expires_at = 0

    def lapse(self) -> None:
        """Its object has shown no sign of life. This may run in any other object, so it must do no I/O."""


class Pool:
    """Tenants take turns, and within a tenant its actors do."""

    def __init__(self) -> None:
        self.total = 0
        self.is_blocked = False
        """Whether the waiter whose turn it is does not fit. Then nobody may pass it."""
        self.grower: Claim | None = None
        """The one holder that may wait for more. It comes before every other waiter."""
        self._tenants: Tally[str] = Tally()
        self._actors: Tally[tuple[str, str]] = Tally()
        self._waiting: dict[str, dict[str, deque[Claim]]] = {}

    def count(self, claim: Claim, change: int) -> None:
        self.total += change
        self._tenants.add(claim.owner[0], change)
        self._actors.add(claim.owner, change)

    def held_by(self, tenant: str) -> int:
        return self._tenants.of(tenant)

    def others(self, claim: Claim) -> int:
        return self.total - claim.size if claim.pool is self else self.total

    def shares(self, claim: Claim, limit: int) -> tuple[int, int]:
        """As `Shares`, for this pool alone. A first claim may have any size."""
        own, share = claim.size if claim.pool is self else 0, share_of(limit)
        tenant, actor = self._tenants.of(claim.owner[0]) - own, self._actors.of(claim.owner) - own
        return share - tenant if tenant else UNLIMITED, share_of(share) - actor if actor else UNLIMITED

    def least_limits(self, owner: tuple[str, str]) -> tuple[int, int]:
        """The limits at which what the tenant holds, and what the actor holds, would be all of its share."""
        return self._tenants.of(owner[0]) * 4 // 3, self._actors.of(owner) * 16 // 9

    def is_open_to(self, claim: Claim) -> bool:
        """Whether it may take some without waiting its turn."""
        return claim.pool is self or not (self.is_blocked or claim.owner[0] in self._waiting)

    def join(self, claim: Claim) -> None:
        claim.queue = self
        if claim.pool is self:
            self.grower = claim
        else:
            self._waiting.setdefault(claim.owner[0], {}).setdefault(claim.owner[1], deque()).append(claim)

    def leave(self, claim: Claim, *, served: bool) -> None:
        claim.queue = None
        if claim is self.grower:
            self.grower = None
            return
        tenant, actor = claim.owner
        actors = self._waiting[tenant]
        actors[actor].remove(claim)
        if (served or not actors[actor]) and (claims := actors.pop(actor)):
            actors[actor] = claims
        if (served or not actors) and self._waiting.pop(tenant):
            self._waiting[tenant] = actors

    def next_in_line(self, shares: Shares) -> Claim | None:
        """The first waiter that is within its shares."""
        if self.grower and self.grower.wanted <= min(shares(self, self.grower)):
            return self.grower
        for tenant in self._waiting:
            if claim := self.first_of(tenant, shares):
                return claim
        return None

    def first_of(self, tenant: str, shares: Shares) -> Claim | None:
        """The tenant's waiter whose turn it is, unless the tenant has its share."""
        grower = self.grower
        if grower and grower.owner[0] == tenant and grower.wanted <= min(shares(self, grower)):
            return grower
        for claims in self._waiting.get(tenant, {}).values():
            of_tenant, of_actor = shares(self, claims[0])
            if claims[0].wanted <= of_actor:
                return claims[0] if claims[0].wanted <= of_tenant else None
        return None

    def tenants_in_line(self) -> Iterator[str]:
        return iter(self._waiting)
