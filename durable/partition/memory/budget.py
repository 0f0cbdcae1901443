"""The isolate's budget: how large its parts are, whose turn it is, and which caches give way."""

from collections.abc import Callable

from durable.limits import KIB, MIB
from durable.partition.memory.pool import UNLIMITED, Claim, Kind, Pool, share_of

DEFAULT_BYTES = 48 * MIB
LEAST_BYTES = 16 * MIB
"""What the kit takes even if the app's imports have left less."""
UNREAD_BYTES = 32 * MIB
"""What sockets may have been sent and not answered. Little of it is really buffered, so it is counted apart."""

MAX_WAITERS = 2000
LAPSE_MS = 120_000
"""An object that is reset never releases what it held. So a reservation that is unused for so long is taken back."""
RECLAIM_MS = 1000
COLLECT_BYTES = 8 * MIB
"""Failed work and dropped partitions leave cycles behind. A collection runs when they may hold this much."""

_REQUEST_SHARE = 6144
"""A request that waits takes about 8 KiB, this part of the default budget."""


class Cache:
    """Memory that can be given up at any moment. `drop` may run in any other object, so it must do no I/O."""

    def __init__(self, drop: Callable[[], None]) -> None:
        self.size = 0
        self.drop = drop


class Budget:
    """Bodies are reserved before work, and work never waits for a body. So no two requests wait for each other.

    Each of the two has a small pool beside its large one, which large requests cannot fill.
    """

    def __init__(self, capacity: int = DEFAULT_BYTES, collect: Callable[[], object] = lambda: None) -> None:
        self.capacity = capacity
        self.large: dict[Kind, Pool] = {"body": Pool(), "work": Pool(), "sockets": Pool(), "unread": Pool()}
        self.small: dict[Kind, Pool] = {"body": Pool(), "work": Pool()}
        self.waiters = Pool()
        """It counts requests, not bytes."""
        self.cached = 0
        self._bodies, self._work, self._sockets = self.large["body"], self.large["work"], self.large["sockets"]
        self._small_limit = capacity // 12
        self._within_any_share = share_of(share_of(self._small_limit))
        self._most_small: dict[Kind, int] = {"body": capacity // 192, "work": capacity // 96}
        self._claims: dict[Claim, None] = {}
        self._caches: dict[Cache, None] = {}
        """The least recently used first."""
        self._collect = collect
        self._garbage = self._reclaimed_at = 0

    @property
    def held(self) -> int:
        """By requests and sockets."""
        small = self.small["body"].total + self.small["work"].total
        return self._bodies.total + self._work.total + self._sockets.total + small

    def take(self, claim: Claim, size: int) -> bool:
        """Gives the claim that size, if it need not wait for it."""
        if self._garbage > COLLECT_BYTES:
            self._garbage = 0
            self._collect()
        small, large = self.small[claim.kind], self.large[claim.kind]
        for pool in (small, large) if size <= self._most_small[claim.kind] else (large,):
            is_ample = pool is small and pool.total + size <= self._within_any_share
            if pool.is_open_to(claim) and (
                is_ample or size <= min(self._room(pool, claim), *self._shares(pool, claim))
            ):
                self.set(claim, size, pool)
                return True
        return False

    def take_spare(self, claim: Claim, most: int) -> None:
        """Lets work grow towards `most`, as far as nobody waits for that memory and no cache holds it."""
        pool = self._work
        if pool.is_open_to(claim) and not pool.is_blocked and not self._bodies.is_blocked:
            limit = self._limit(pool)
            spare = limit - pool.others(claim) - max(self.cached - self.capacity // 8, 0)
            if (size := min(most, spare, share_of(share_of(limit)), *self._shares(pool, claim))) > claim.size:
                self.set(claim, size, pool)

    def set(self, claim: Claim, size: int, pool: Pool | None = None) -> None:
        """Records a size, whether or not there is room for it."""
        old, old_size = claim.pool, claim.size
        pool = (pool or old or self.large[claim.kind]) if size else None
        if old is not None:
            old.count(claim, -old_size)
        claim.pool, claim.size = pool, size
        if pool is None:
            self._claims.pop(claim, None)
        else:
            pool.count(claim, size)
            if claim.kind in self.small:
                self._claims[claim], claim.expires_at = None, claim.now() + LAPSE_MS
        if size > old_size and self.cached:
            self._trim_caches()
        if self.waiters.total and old is not None and (size < old_size or pool is not old):
            self._serve()

    def note_garbage(self, size: int) -> None:
        self._garbage += size

    def lasting_room(self, claim: Claim) -> int:
        """What a tenant's sockets may still take. Nobody waits for that, so each leaves a part for the next."""
        pool, limit = self.large[claim.kind], UNREAD_BYTES if claim.kind == "unread" else self.capacity * 2 // 5
        own = pool.held_by(claim.owner[0])
        return max(share_of(limit - (pool.total - own)), 64 * KIB) - own

    @property
    def has_too_many_sockets(self) -> bool:
        """Those that wake from hibernation cannot be refused."""
        return self._sockets.total > self.capacity * 2 // 5

    def join(self, claim: Claim, size: int, until: int) -> bool:
        """Puts the claim in line. False if too many wait, or if it could wait for one that waits for it."""
        is_small = claim.pool is None and size <= self._most_small[claim.kind]
        pool, waiters = (self.small if is_small else self.large)[claim.kind], self.waiters
        if claim.pool is not None and (claim.kind == "work" or (claim.pool is pool and pool.grower)):
            return False
        if claim.kind == "body" and min(MAX_WAITERS - waiters.total, *waiters.shares(claim, MAX_WAITERS)) < 1:
            return False
        claim.wanted, claim.expires_at = size, until
        self._claims[claim] = None
        waiters.count(claim, 1)
        pool.join(claim)
        self._serve()
        return True

    def leave(self, claim: Claim) -> None:
        if claim.queue is not None:
            claim.queue.leave(claim, served=False)
            self.waiters.count(claim, -1)
            if not claim.size:
                del self._claims[claim]
            self._serve()

    def is_first_of_its_tenant(self, claim: Claim) -> bool:
        """Whether it waits for the others, and not for its own tenant's requests."""
        return claim.queue is not None and claim.queue.first_of(claim.owner[0], self._own_shares) is claim

    def reclaim(self, now: int) -> None:
        """Takes back what the objects that were reset have left."""
        if 0 <= now - self._reclaimed_at < RECLAIM_MS:
            return
        self._reclaimed_at = now
        for claim in [claim for claim in self._claims if now > claim.expires_at]:
            claim.lapse()
            self.leave(claim)
            self.set(claim, 0)

    def cache(self, cache: Cache, size: int) -> None:
        """Records a cache's size, and that it was just used. This may drop any cache, also that one."""
        self.cached += size - cache.size
        cache.size = size
        self._caches.pop(cache, None)
        if size:
            self._caches[cache] = None
            self._trim_caches()

    def _trim_caches(self) -> None:
        """Caches keep a little even in a full budget, so that partitions need not read their head at each request."""
        free = self.capacity - self.held
        most = min(max(free, self.capacity // (8 if free >= 0 else 32)), self.capacity // 4)
        while self.cached > most:
            oldest = next(iter(self._caches))
            self.cache(oldest, 0)
            oldest.drop()

    def _limit(self, pool: Pool) -> int:
        if pool is self._bodies:
            return self.capacity * 2 // 5
        if pool is not self._work:
            return self._small_limit
        # Or else one body that is larger than its pool would shut out all work for as long as it stalls.
        return self._shared() - min(self._bodies.total, self._limit(self._bodies))

    def _own_shares(self, pool: Pool, claim: Claim) -> tuple[int, int]:
        return pool.shares(claim, self._limit(pool))

    def _shares(self, pool: Pool, claim: Claim) -> tuple[int, int]:
        """Large bodies take their memory from large work. So a body waits until its owner's work would still be
        within its share, and that work gets no more than it could keep beside the body. Other actors' work is held
        back only when the body no longer waits for its own actor's."""
        if pool is self._work:
            body = self._bodies.first_of(claim.owner[0], self._own_shares) if self.waiters.total else None
            if body and (body.owner == claim.owner or body.wanted <= self._shares(self._bodies, body)[1]):
                return pool.shares(claim, self._limit(pool) - body.wanted)
        of_tenant, of_actor = self._own_shares(pool, claim)
        if pool is not self._bodies:
            return of_tenant, of_actor
        left, (for_tenant, for_actor) = self._shared() - pool.others(claim), self._work.least_limits(claim.owner)
        return (
            min(of_tenant, left - for_tenant) if for_tenant else of_tenant,
            min(of_actor, left - for_actor) if for_actor else of_actor,
        )

    def _shared(self) -> int:
        """What large bodies and large work have between them."""
        waiting = self.waiters.total * self.capacity // _REQUEST_SHARE
        return self.capacity - 2 * self._small_limit - self._sockets.total - waiting

    def _room(self, pool: Pool, claim: Claim) -> int:
        """The most that the claim may hold. What is too large to fit runs alone."""
        others, work = pool.others(claim), self._work.total
        if pool is self._bodies:
            room = self._shared() - work - others
            return min(room, self._limit(pool) - others) if others else room if work else UNLIMITED
        if pool is not self._work:
            return self._small_limit - others
        if not others:
            return UNLIMITED
        return 0 if claim.pool is not pool and self._is_in_the_way_of_a_body() else self._limit(pool) - others

    def _is_in_the_way_of_a_body(self) -> bool:
        bodies = self._bodies
        claim = bodies.next_in_line(self._shares) if bodies.is_blocked else None
        return claim is not None and (
            not (others := bodies.others(claim)) or others + claim.wanted <= self._limit(bodies)
        )

    def _serve(self) -> None:
        for pool in (*self.small.values(), self._bodies, self._work):
            while (claim := pool.next_in_line(self._shares)) and claim.wanted <= self._room(pool, claim):
                pool.leave(claim, served=True)
                self.waiters.count(claim, -1)
                until = claim.expires_at
                self.set(claim, claim.wanted, pool)
                claim.expires_at = until  # Its object has yet to show that it is alive.
            pool.is_blocked = claim is not None
