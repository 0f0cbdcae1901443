"""Running reactions from the alarm, with leases, backoff and dead letters (§6.9)."""

import msgspec

from durable.app import App, hooks_of
from durable.app.reactions import Delivery
from durable.app.rejection import Reject
from durable.errors import Unavailable
from durable.events import Span, log_error, note
from durable.partition.base.alarm import Alarm, Job
from durable.partition.base.bodies import REQUEST_BYTES
from durable.partition.base.hook_runner import HookExpired, HookFailed, HookRunner
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.commit.queue import CommitQueue
from durable.partition.memory.account import Account
from durable.partition.memory.reservation import BodyMemory, LastingMemory
from durable.storage import reactions as reactions_sql
from durable.storage.reactions import Stored

FORGET_STEP = 1000
LEASE_MARGIN_MS = 30_000
FIRST_BACKOFF_MS = 1000
LONGEST_BACKOFF_MS = 300_000
_CLAIM_BYTES = 128 * 1024
_PAYLOAD_COPIES = 10


class ReactionRunner:
    """Handlers run beside the alarm, not in it, so a slow one holds up neither commits nor other jobs."""

    def __init__(
        self, app: App, host: Host, account: Account, ledger: Ledger, alarm: Alarm, queue: CommitQueue, env: object
    ) -> None:
        self._app = app
        self._host = host
        self._account = account
        self._memory = LastingMemory(account, "sockets")
        """Handlers overlap without end, so no request may have to wait for theirs."""
        self._ledger = ledger
        self._alarm = alarm
        self._queue = queue
        self._env = env
        self._running = 0
        self._claim: tuple[str, int] | None = None
        """A lease and its end. It is kept until D1 has said what it holds."""

    def wake(self) -> None:
        """Called before the write that makes a reaction due, so that a crash just after it strands none."""
        self._alarm.within(Job.REACTIONS, 0)

    async def retry(self, seq: int, key: str) -> bool:
        async with self._queue.turn():
            self.wake()
            _, (found,) = await self._ledger.write_unfenced([reactions_sql.retry(seq, key, self._host.now())])
        return bool(found)

    async def step(self) -> None:
        async with self._queue.turn():
            pass  # The write that woke this has now landed, or never will.
        with BodyMemory(self._account, "") as memory:
            await memory.reserve(_CLAIM_BYTES)
            await self._start_due()

    async def _start_due(self) -> None:
        limits, now = self._app.limits, self._host.now()
        lease_ms, room = limits.reaction_ms + LEASE_MARGIN_MS, limits.running_reactions - self._running
        if self._memory.room <= 0:
            room = 0 if self._running else 1
        if self._claim is None or self._claim[1] <= now + limits.reaction_ms:
            self._claim = self._host.token(), now + lease_ms
        lease, claim = self._claim[0], reactions_sql.claim(now, room, *self._claim)
        statements = [*reactions_sql.forget(now, FORGET_STEP), *claim, reactions_sql.NEXT_DUE]
        _, (*_, claimed, following) = await self._ledger.write_unfenced(statements)
        self._claim = None
        self._running += len(claimed)
        for record in claimed:
            self._host.spawn(self._run(Stored(*record), lease))
        if following:
            # With every place taken, the first handler to end wakes this.
            self._alarm.within(Job.REACTIONS, max(following[0][0] - now, 0) if len(claimed) < room else lease_ms)

    async def _run(self, reaction: Stored, lease: str) -> None:
        size = REQUEST_BYTES + _PAYLOAD_COPIES * len(reaction.payload)
        self._memory.set(self._memory.size + size)
        try:
            with Span("job", job="reaction", type=reaction.type, seq=reaction.seq, attempt=reaction.attempts):
                await self._deliver(reaction, lease)
        finally:
            self._memory.set(max(self._memory.size - size, 0))

    async def _deliver(self, reaction: Stored, lease: str) -> None:
        retention = self._app.retention
        try:
            failure, is_final = await self._attempt(reaction)
            note(outcome=failure or "ok")
            if failure is None:
                status, wait = "completed", retention.reaction_ms
            elif is_final or reaction.attempts >= reaction.max_attempts:
                status, wait = "dead-letter", retention.dead_letter_ms
                self._log("reaction.dead_lettered", None, reaction, failure=failure)
            else:
                status, wait = "pending", min(FIRST_BACKOFF_MS << reaction.attempts - 1, LONGEST_BACKOFF_MS)
            now = self._host.now()
            await self._ledger.write_unfenced([reactions_sql.finish(reaction, lease, status, failure, now, now + wait)])
        except Exception as error:
            self._log("reaction.unrecorded", error, reaction)  # It runs again when its lease ends.
        finally:
            self._running -= 1
            self.wake()

    async def _attempt(self, reaction: Stored) -> tuple[str | None, bool]:
        """The failure's code, if any, and whether the handler has given up."""
        handler, partition = hooks_of(self._app).handlers.get(reaction.type), self._ledger.store.partition
        if reaction.attempts > reaction.max_attempts:
            return "reaction.lease_expired", True
        if handler is None:
            return "reaction.no_handler", False
        delivery = Delivery(
            payload=msgspec.json.decode(reaction.payload),
            version=reaction.version,
            idempotency_key=msgspec.json.encode(
                [partition, reaction.client_id, reaction.commit_id, reaction.key]
            ).decode(),
            attempt=reaction.attempts,
            max_attempts=reaction.max_attempts,
            partition=partition,
            commit_seq=reaction.seq,
            key=reaction.key,
            client_id=reaction.client_id,
            client_commit_id=reaction.commit_id,
            env=self._env,
        )
        try:
            await HookRunner(self._host, self._app.limits.reaction_ms).run(handler, delivery)
        except Reject as reject:
            return reject.code, True
        except (HookFailed, Unavailable) as error:
            self._log("reaction.failed", error.__cause__ or error, reaction)
            return "reaction.timed_out" if isinstance(error, HookExpired) else "reaction.handler_failed", False
        return None, False

    def _log(self, event: str, error: BaseException | None, reaction: Stored, **more: object) -> None:
        about = {"type": reaction.type, "seq": reaction.seq, "key": reaction.key, "attempt": reaction.attempts}
        log_error(event, error, partition=self._ledger.store.partition, **about, **more)
