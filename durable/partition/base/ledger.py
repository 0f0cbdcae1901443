"""The object's knowledge of D1: the head, the fence, the witness, and recovery.

The D1 calls that serve clients and jobs go through here, and all but the fenced write read the head as well. So each
is a chance to notice that another instance wrote, or that D1 was restored. The admin API and the search for the
partition's database go past it, since they must not bring a partition into being.
"""

import asyncio
from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from durable.errors import Unavailable
from durable.events import log_error
from durable.partition.base.activity import Activity, Counts
from durable.partition.base.epochs import new_epoch
from durable.partition.base.host import Host
from durable.partition.base.recent_log import RecentLog
from durable.partition.memory.account import Account
from durable.storage import head as head_sql
from durable.storage.commits import Logged
from durable.storage.database import Locked, Misread, NotUpgraded, Record, Refused, Statement, Superseded, are_queries
from durable.storage.head import Head, Witness
from durable.storage.store import Store

FRESH_MS = 30_000
"""How long memory may answer after the last D1 call."""
READ_ATTEMPTS = 3
_WITNESS = "witness"

Results = list[list[Record]]
_Recovered = tuple[Head, Results] | Exception


class _StoredWitness(Witness, frozen=True):
    """The first release reads it as a plain one."""

    activity: Counts = msgspec.field(default_factory=dict)
    rotated: bool | None = None


class Ledger:
    """One instance's way into D1, and what it knows of the partition's head."""

    def __init__(
        self, store: Store, host: Host, account: Account, activity: Activity, on_move: Callable[[], None]
    ) -> None:
        """`on_move` hears of commits that this instance did not announce, and of a new epoch."""
        self.store = store
        self.recent = RecentLog(account)
        self.head: Head | None = None
        """None until a recovery has run, and again after any write whose outcome is in doubt."""
        self.generation = 0
        """Goes up whenever memory is dropped. A call that spans a change of it proves nothing."""
        self.lineage = 0
        """Goes up whenever D1 may have had a fenced write that this instance did not see land."""
        self._on_move = on_move
        self._host = host
        self._activity = activity
        stored = msgspec.json.decode(host.load(_WITNESS) or b"null", type=_StoredWitness | None)
        self._witness = Witness(stored.epoch, stored.counter, stored.announced) if stored else None
        activity.take_up(stored.activity if stored else {})
        self._was_rotated = stored.rotated if stored else None
        self._heard_at = 0
        self._recovery: asyncio.Future[_Recovered] | None = None
        self._rotation = self._rotated = 0
        self._writing = self._retired = False
        self._seen_meanwhile: Head | None = None

    @property
    def epoch(self) -> str:
        """The last one seen. Like `announced`, it is known after hibernation without a D1 call."""
        return self._witness.epoch if self._witness else ""

    @property
    def announced(self) -> int:
        return self._witness.announced if self._witness else 0

    @property
    def seen(self) -> int:
        """The last commit whose rows a read may have met. During a write, it can be past `announced`."""
        return max(self.announced, self._seen_meanwhile.seq if self._seen_meanwhile else 0)

    def is_at(self, head: Head) -> bool:
        """Whether memory, with its recent commits, shows that state."""
        return self.head is not None and self.head.state == head.state

    def presumed(self) -> Head | None:
        """After hibernation, the witness as a head. Work that starts on it has its first read do the recovery too.

        Only its epoch, and whether that was rotated, are to be relied on, and only until a read shows another.
        """
        if self.head is not None or self.lineage or self._witness is None or self._was_rotated is None:
            return None
        return Head(self._witness.epoch, self._was_rotated, self._witness.counter, self._witness.announced, 0, 0)

    async def known(self) -> Head:
        """The head in memory, however old."""
        while self.head is None:
            await self._recovered(())
        return self.head

    async def _recovered(self, queries: Sequence[Statement]) -> tuple[Head, Results]:
        """The queries are run only if no recovery is under way yet, and give no results if they fail."""
        if self._retired:  # A recovery would create the partition again.
            raise Locked("the partition is being deleted")
        if self._recovery is None:
            self._recovery = asyncio.get_running_loop().create_future()
            self._host.spawn(self._recover(self._recovery, queries))
        if isinstance(outcome := await asyncio.shield(self._recovery), Exception):
            raise Unavailable(str(outcome)) from outcome
        return outcome

    async def current(self) -> Head:
        """A head that is fresh enough to answer from."""
        head = await self.known()
        return head if self._host.now() - self._heard_at <= FRESH_MS else (await self.read([]))[0]

    async def read(self, statements: Sequence[Statement]) -> tuple[Head, Results]:
        """Runs queries, and returns the head of the same snapshot. It may be of a new epoch, or ahead of memory's."""
        if not are_queries(statements):
            raise TypeError("a read takes only queries")
        if self.head is None and self._recovery is None:
            generation, found = self.generation, await self._recovered(statements)
            if generation == self.generation and len(found[1]) == len(statements):
                return found
        return await self._with_head(statements)

    async def write_unfenced(self, statements: Sequence[Statement]) -> tuple[Head, Results]:
        """As `read`, for writes that may run twice, late, or beside a commit. They guard their own epoch."""
        return await self._with_head(statements)

    async def _with_head(self, statements: Sequence[Statement]) -> tuple[Head, Results]:
        for _ in range(READ_ATTEMPTS):
            await self.known()
            generation, witness, sent_at = self.generation, self._witness, self._host.now()
            head, results = await self.store.with_head(statements)
            if generation != self.generation:
                continue
            if head is None or (witness is not None and witness.is_ahead_of(head)):
                self.forget()
                continue
            self._learn(head)
            self._save_witness(head, self.announced)
            self._heard_at = max(self._heard_at, sent_at)
            return head, results
        raise Unavailable("the partition kept changing under a read")

    async def write_fenced(
        self,
        base: Head,
        statements: Sequence[Statement],
        entries: Sequence[Logged] = (),
        growth: tuple[int, int] = (0, 0),
        rejections: int = 0,
        guards: Sequence[Statement] = (),
    ) -> Results:
        """Run statements if D1 is still at `base`, and the guards hold. `entries` are the commits that they append."""
        if self.head is None or (self.head.epoch, self.head.counter) != (base.epoch, base.counter):
            raise Superseded("the head moved while the group was staged")
        generation, now = self.generation, self._host.now()
        self._writing = True
        try:
            fence = head_sql.fence(base, base.seq + len(entries), now, growth)
            results = await self.store.run([*guards, fence, *statements])
            if self.head is None or generation != self.generation:
                raise Unavailable("D1 was restored while a batch was in flight")
            rows, size = max(base.rows + growth[0], 0), max(base.size + growth[1], 0)
            head = replace(self.head, counter=base.counter + 1, seq=base.seq + len(entries), rows=rows, size=size)
            self._count(len(entries), rejections)
            self._save_witness(head, head.seq)
        except Refused:
            raise  # Rolled back for certain, so memory still holds.
        except BaseException:
            self.forget()
            raise
        finally:
            self._writing = False
        self.head, self._heard_at = head, max(self._heard_at, now)
        self.recent.extend(entries)
        return results[len(guards) + 1 :]

    def settle(self) -> None:
        """Take up what reads saw during a write. Call it once the write's own commits have been announced."""
        seen, self._seen_meanwhile = self._seen_meanwhile, None
        if seen is not None:
            self._learn(seen)

    async def would_refuse(self, base: Head, statements: Sequence[Statement]) -> bool:
        """Try statements in a batch that always rolls back, because it ends in a fence that cannot hold."""
        try:
            await self.store.run([*statements, head_sql.fence(replace(base, counter=-1), base.seq, 0)])
        except Refused:
            return True
        except Superseded:
            return False
        raise AssertionError("a fence that cannot hold let a batch through")

    async def rotate(self) -> Head:
        self._rotation += 1
        self.forget()
        return await self.known()

    def discard_history(self, *, for_good: bool) -> None:
        """The partition is being replaced or deleted, so what this object has seen of it no longer counts."""
        self._retired = for_good
        self.forget()
        self._witness = None
        if not for_good:
            self._activity.save()
        self._host.store(_WITNESS, None)

    def _count(self, applied: int, rejected: int) -> None:
        """The commits have landed, so a fault of the charts must not keep them from being announced."""
        try:
            self._activity.count_commits(applied, rejected)
        except Exception as error:
            log_error("fanout.failed", error)

    def forget(self) -> None:
        self.head = self._seen_meanwhile = None
        self.generation += 1
        self.lineage += 1
        self.recent.clear()

    async def _recover(self, done: asyncio.Future[_Recovered], queries: Sequence[Statement]) -> None:
        outcome: _Recovered = Unavailable("recovery was interrupted")
        try:
            generation, witness, now = self.generation, self._witness, self._host.now()
            rotation = self._rotation
            # A witness of no epoch makes any state look restored.
            expected = witness if rotation == self._rotated else Witness("", 0, 0)
            epoch = new_epoch(self.store.partition, self._host.token())
            advance = head_sql.advance(expected, epoch, now)
            try:
                head, (_, *results) = await self.store.with_head([advance, *queries])
            except (Refused, Misread, NotUpgraded):
                if not queries:
                    raise
                head, (_, *results) = await self.store.with_head([advance])  # Their caller gets that error by itself.
            self._rotated = rotation
            assert head is not None
            if witness is not None and witness.epoch != head.epoch:
                log_error("epoch.rotated", partition=self.store.partition, restored=expected is witness)
            if generation == self.generation:
                if self._witness == Witness(head.epoch, head.counter - 1, head.seq):
                    self._witness = Witness(head.epoch, head.counter, head.seq)  # Nothing new can be revealed.
                self._adopt(head)
                self._heard_at = now
            outcome = head, results
        except Exception as error:
            outcome = error
        finally:
            self._recovery = None
            done.set_result(outcome)

    def _save_witness(self, head: Head, announced: int) -> None:
        old = self._witness
        counter = max(head.counter, old.counter) if old and old.epoch == head.epoch else head.counter
        if (witness := Witness(head.epoch, counter, announced)) != old:
            stored = _StoredWitness(head.epoch, counter, announced, self._activity.for_witness(), head.rotated)
            self._host.store(_WITNESS, msgspec.json.encode(stored))
            self._witness = witness

    def _adopt(self, head: Head) -> None:
        moved = (head.epoch, head.seq) != (self.epoch, self.announced)
        self._save_witness(head, head.seq)
        self.head = head
        self.lineage += 1
        if moved:
            self.recent.clear()
            self._on_move()

    def _learn(self, head: Head) -> None:
        known = self.head
        if known is None:
            return
        if head.counter <= known.counter:
            # These change outside the fence.
            schema = {"database_version": head.database_version, "oldest_code": head.oldest_code}
            size = head.size if head.counter == known.counter else known.size
            self.head = replace(known, horizon=max(head.horizon, known.horizon), size=size, **schema)
        elif self._writing:
            # Most likely this instance's own batch, whose reply is still on its way.
            if self._seen_meanwhile is None or head.counter > self._seen_meanwhile.counter:
                self._seen_meanwhile = head
        else:
            self._adopt(head)
