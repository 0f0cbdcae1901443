"""Step 1: the commit queue, the one place where a partition's writes take turns."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from itertools import dropwhile
from typing import Protocol

from msgspec.structs import replace

from durable.app import App
from durable.errors import Unavailable
from durable.events import Span, current, emit, log_error
from durable.limits import MAX_KEY_BYTES
from durable.partition.base.client_records import Clients
from durable.partition.base.host import Bindings, Host
from durable.partition.base.ledger import Ledger
from durable.partition.base.replies import LARGE_REPLY_BYTES
from durable.partition.base.shares import Counted
from durable.partition.base.suspensions import Suspensions
from durable.partition.commit.attempt import Attempt, CommitParts
from durable.partition.commit.costs import group_cost
from durable.partition.commit.failures import Failures
from durable.partition.commit.group import StagedGroup
from durable.partition.commit.guesser import Guesser
from durable.partition.commit.queued import Answer, Push, PutOff, QueuedCommit, RequestFailed
from durable.partition.commit.reply import room_after
from durable.partition.commit.write import CommittedGroup, find_refused_operation
from durable.partition.memory.account import Account, Busy
from durable.partition.memory.reservation import Outgrown, WorkMemory
from durable.partition.usage.quotas import Quotas
from durable.protocol.errors import retry_later
from durable.protocol.requests import PushCommit
from durable.protocol.verdict import Verdict
from durable.storage.database import Refused, Superseded

FENCE_ATTEMPTS = 3
"""How often a group is staged when another instance keeps writing first."""


class GroupListener(Protocol):
    """Hears what becomes of each group."""

    def writing(self, group: StagedGroup) -> None:
        """Just before its batch is sent."""

    def written(self, group: CommittedGroup) -> None:
        """Once D1 has acknowledged it, before any reply. It must not raise."""

    def doubted(self, group: StagedGroup | None) -> None:
        """When the log may have moved unannounced. With None, the attempt failed before it had a batch."""


class _Waiter:
    """A request, until each of its commits has an outcome."""

    def __init__(self, commits: int, room: int) -> None:
        self.commits = commits
        self.room = room
        """The bytes that its reply may still take."""
        self.outcomes: list[Answer | PutOff] = []
        self.done: asyncio.Future[Exception | None] = asyncio.Future()
        self.span = current()


class CommitQueue:
    """Commits that arrive while a batch is in flight form the next group. No timer is waited for."""

    def __init__(
        self,
        app: App,
        host: Host,
        account: Account,
        ledger: Ledger,
        clients: Clients,
        bindings: Bindings,
        quotas: Quotas,
        failures: Failures,
        suspensions: Suspensions,
        listener: GroupListener,
    ) -> None:
        self._app = app
        self._host = host
        self._account = account
        self._ledger = ledger
        guesser = Guesser(app, host, account, ledger, quotas)
        self._parts = CommitParts(app, host, ledger, clients, bindings, quotas, guesser)
        self._failures = failures
        self._suspensions = suspensions
        self._listener = listener
        self._commits: deque[QueuedCommit] = deque()
        self._waiters: dict[Push, _Waiter] = {}
        self._queued = Counted(app.limits.queued_commits, "the partition's commit queue is full")
        self._draining = False
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """For a fenced write, between two groups. Its holder must not wait for memory, which a group may hold."""
        async with self._turn:
            try:
                yield
            finally:
                self._ledger.settle()

    async def submit(self, push: Push, commits: Sequence[PushCommit]) -> list[Answer | PutOff]:
        self._queued.take(push.identity.actor, len(commits))
        try:
            waiter = self._waiters[push] = _Waiter(len(commits), self._app.limits.reply_bytes)
            self._commits += [QueuedCommit.of(push, commit) for commit in commits]
            if not self._draining:
                self._draining = True
                self._host.spawn(self._drain())
            if error := await waiter.done:
                raise error
        finally:
            self._queued.give_back(push.identity.actor, len(commits))
        return waiter.outcomes

    async def _drain(self) -> None:
        most = None
        try:
            while commits := self._next_group(most):
                with Span() as span, WorkMemory(self._account) as memory:
                    size, most = group_cost(self._app, commits), None
                    if not memory.take(size) and self._put_off_rest(commits[0].push):
                        continue
                    try:
                        most = await memory.run(partial(self._commit_in_turn, commits, memory, size, span), size)
                    except Exception as error:
                        self._abandon(commits, error)
                        memory.note_failure()
        except BaseException:
            self._abandon(list(self._commits), Unavailable("the commit queue was interrupted"))
            self._commits.clear()
            raise
        finally:
            self._draining = False

    def _next_group(self, most: int | None) -> list[QueuedCommit]:
        """The leading commits. They stay queued until they are answered."""
        limits = self._app.limits
        while self._commits and self._commits[0].push not in self._waiters:
            self._commits.popleft()
        commits: list[QueuedCommit] = []
        operations = size = 0
        for queued in self._commits:
            if commits and queued.push.undoes is not None:
                break
            operations += len(queued.commit.operations) or 1
            size += queued.size
            if commits and (len(commits) == most or operations > limits.group_operations or size > limits.group_bytes):
                break
            commits.append(queued)
        return commits

    def _put_off_rest(self, push: Push) -> bool:
        """A request whose conflicts hold much memory is answered with those, so that it does not wait with them."""
        waiter = self._waiters[push]
        if self._app.limits.reply_bytes - waiter.room <= LARGE_REPLY_BYTES:
            return False
        waiter.outcomes += [PutOff()] * (waiter.commits - len(waiter.outcomes))
        self._release(push)
        return True

    async def _commit_in_turn(
        self, commits: list[QueuedCommit], memory: WorkMemory, size: int, span: Span
    ) -> int | None:
        async with self.turn():
            for push in {each.push: None for each in commits if each.push.is_from_device}:
                if refusal := self._suspensions.refusal(push.identity.actor):
                    self._release(push, refusal)
            return await self._commit(commits, memory, size, span)

    async def _commit(self, commits: list[QueuedCommit], memory: WorkMemory, size: int, span: Span) -> int | None:
        """Answers some leading commits, or returns how many the next group may have. `size` is their own cost."""

        def room() -> dict[Push, int]:
            return {each.push: self._waiters[each.push].room for each in commits if each.push in self._waiters}

        attempts_left, may_guess = FENCE_ATTEMPTS, True
        while True:
            attempt, memory.used = Attempt(self._parts, memory), size
            try:
                with _taken_back_on_failure(commits):
                    committed = await attempt.run(commits, room, self._before_write, may_guess=may_guess)
                break
            except Refused as refusal:
                if not attempt.guess:
                    return await self._narrow_down(attempt.staged, refusal)
                self._parts.guesser.was_wrong(attempt.guess)
            except Outgrown:
                raise
            except Unavailable as fault:
                attempts_left -= not attempt.guess
                if not attempts_left or not isinstance(fault, Superseded):
                    self._listener.doubted(attempt.staged)
                    raise
            may_guess = False
        staged = attempt.staged
        assert staged is not None
        self._listener.written(committed)
        self._answer(staged, span)
        if len(staged.applied) < len(commits):
            memory.note_failure()
        return None

    def _answer(self, group: StagedGroup, span: Span) -> None:
        for push in {queued.push: None for queued, _ in group.outcomes}:
            if (waiter := self._waiters.get(push)) and waiter.span:
                waiter.span.share(span)
        for queued, outcome in group.outcomes:
            self._commits.popleft()
            waiter = self._waiters.get(queued.push)
            if (isinstance(outcome, Answer) or waiter) and not queued.push.is_trial:
                _report(queued, outcome if isinstance(outcome, Answer) else None, span, len(group.outcomes))
            if waiter and isinstance(outcome, Answer | PutOff):
                waiter.room = room_after(waiter.room, queued, outcome)
                waiter.outcomes.append(outcome)
                if len(waiter.outcomes) == waiter.commits:
                    self._release(queued.push)
        self._failures.clear(queued.key for queued, outcome in group.outcomes if isinstance(outcome, Answer))
        if unreadable := [queued for queued, each in group.outcomes if isinstance(each, PutOff) and each.is_unreadable]:
            self._note_failures(unreadable, Unavailable("the commit's record in _sync_results cannot be read"))
        if over := {
            queued: each.over_quota for queued, each in group.outcomes if isinstance(each, PutOff) and each.over_quota
        }:
            clients = {queued.push.client for queued in over}
            for push, waiter in self._waiters.items():
                waiter.room = 0 if push.client in clients else waiter.room
            self._note_failures(list(over), Unavailable(next(iter(over.values()))))

    def _release(self, push: Push, error: Exception | None = None) -> None:
        if (waiter := self._waiters.pop(push, None)) and not waiter.done.cancelled():
            waiter.done.set_result(error)

    async def _narrow_down(self, group: StagedGroup | None, refusal: Refused) -> int:
        """Halves a group that D1 has refused. A commit that is refused alone is rejected in the next attempt."""
        if group is not None and len(group.outcomes) > 1:
            return len(group.outcomes) // 2
        if group is not None and (await self._ledger.read([]))[0].state != group.base.state:
            return 1  # It may have been the fence after all, in words that were not recognized. So stage again.
        if group is None or not group.applied:
            raise refusal  # D1 would not even read, or store a rejection, so this says nothing about the commit.
        log_error("commit.refused", refusal, partition=self._ledger.store.partition)
        index, queued = await find_refused_operation(self._ledger, group), self._commits[0]
        count = max(len(queued.commit.operations), index + 1)
        verdict = Verdict(None, count, index, "sync.constraint_violation", "the database refused the write")
        self._commits[0] = replace(queued, refusal=verdict)
        return 1

    def _before_write(self, group: StagedGroup) -> None:
        """A request's failure reveals nothing, so it need not wait for the write."""
        for queued, outcome in group.outcomes:
            if isinstance(outcome, RequestFailed) and outcome.is_fault:
                self._abandon([queued], outcome.error)
            elif isinstance(outcome, RequestFailed):
                self._release(queued.push, outcome.error)
        self._listener.writing(group)

    def _abandon(self, commits: Sequence[QueuedCommit], error: Exception) -> None:
        """Fails these commits and the same clients' later ones, so that each client's order holds."""
        if not isinstance(error, Busy):
            log_error("commit.abandoned", error, partition=self._ledger.store.partition)
        clients = {queued.push.client for queued in commits}
        later = dropwhile(lambda queued: queued is not commits[0], self._commits)
        lost = [queued for queued in later if queued.push.client in clients and queued.push in self._waiters]
        for queued in lost:
            _report(queued, None, current() or Span(), len(commits))
            self._release(queued.push, Busy() if isinstance(error, Busy) else retry_later())
        self._note_failures(lost, error)

    def _note_failures(self, commits: Sequence[QueuedCommit], error: Exception) -> None:
        """Only each client's first, since the others wait for that one."""
        first = {queued.push.client_id: queued for queued in reversed(commits)}
        self._failures.note(((queued.key, queued.push.identity.actor) for queued in first.values()), error)


@contextmanager
def _taken_back_on_failure(commits: Sequence[QueuedCommit]) -> Iterator[None]:
    """What staging notes on these commits' requests."""
    restores = [origins.checkpoint() for origins in {each.push.origins for each in commits} if origins]
    try:
        yield
    except BaseException:
        for restore in restores:
            restore()
        raise


def _report(queued: QueuedCommit, answer: Answer | None, span: Span, group: int) -> None:
    """A rejection's message is left out, since an app may have put a row's contents there."""
    verdict = answer.verdict if answer else Verdict(None, 0)
    emit(
        "commit",
        outcome="retry" if answer is None else "cached" if answer.replayed else answer.status,
        actor=queued.push.identity.actor,
        client=queued.key[0],
        commit=queued.key[1][:MAX_KEY_BYTES],
        **({"code": verdict.code} if verdict.seq is None else {"seq": verdict.seq}),
        group=group,
        **span.cost(),
    )
