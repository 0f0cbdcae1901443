"""The commit queue: the one place where a partition's writes take turns."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from itertools import dropwhile

from durable.app import App
from durable.errors import Unavailable
from durable.events import Span, current, log_error
from durable.partition.base.host import Bindings, Host
from durable.partition.base.ledger import Ledger
from durable.partition.commit.failures import Failures
from durable.partition.commit.group import Group
from durable.partition.commit.queued import Item, Push
from durable.protocol.errors import SyncError, retry_later
from durable.protocol.requests import PushCommit
from durable.protocol.verdict import Verdict
from durable.storage.database import Refused, Superseded

FENCE_ATTEMPTS = 3
"""How often a group is staged when another instance keeps writing first."""


class CommitQueue:
    """Commits that arrive while a batch is in flight form the next group. No timer is waited for."""

    def __init__(self, app: App, host: Host, ledger: Ledger, bindings: Bindings, failures: Failures) -> None:
        self.on_staged: Callable[[Group], None] = lambda group: None
        """Told just before a group is written."""
        self.on_written: Callable[[Group], None] = lambda group: None
        """Told of each group that D1 has acknowledged, before any reply."""
        self.on_doubt: Callable[[Group], None] = lambda group: None
        """Told when a group may have landed unannounced."""
        self._app = app
        self._host = host
        self._ledger = ledger
        self._items: deque[Item] = deque()
        self._draining = False
        self._bindings = bindings
        self._failures = failures
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """For a fenced write, between two groups."""
        async with self._turn:
            try:
                yield
            finally:
                self._ledger.settle()

    async def submit(self, push: Push, commits: Sequence[PushCommit]) -> list[bytes]:
        """The encoded result of each commit."""
        if self._items and len(self._items) + len(commits) > self._app.limits.queued_commits:
            raise SyncError("sync.rate_limited", "the partition's commit queue is full")
        push.unanswered = len(commits)
        self._items.extend(Item(push, commit) for commit in commits)
        if not self._draining:
            self._draining = True
            self._host.spawn(self._drain())
        await push.done.wait()
        if push.error is not None:
            raise push.error
        return push.frames

    async def _drain(self) -> None:
        most = None
        try:
            while items := self._next_group(most):
                with Span() as span:
                    try:
                        async with self.turn():
                            most = await self._commit(items, span)
                    except Exception as error:
                        most = None
                        self._abandon(items, error)
        except BaseException:
            self._abandon(list(self._items), Unavailable("the commit queue was interrupted"))
            self._items.clear()
            raise
        finally:
            self._draining = False

    def _next_group(self, most: int | None) -> list[Item]:
        """The leading items. They stay queued until they are answered."""
        limits = self._app.limits
        while self._items and self._items[0].push.done.is_set():
            self._items.popleft()
        items: list[Item] = []
        operations = size = 0
        for item in self._items:
            operations += len(item.commit.operations) or 1
            size += item.size
            if items and (len(items) == most or operations > limits.group_operations or size > limits.group_bytes):
                break
            items.append(item)
        return items

    async def _commit(self, items: list[Item], span: Span) -> int | None:
        """Answers some leading items, or returns how many the next attempt may take."""
        for attempts_left in reversed(range(FENCE_ATTEMPTS)):
            group = Group(
                self._app, self._host, self._ledger, self._bindings, lambda item, error: self._abandon([item], error)
            )
            try:
                await group.stage(items)
                self.on_staged(group)
                await group.write()
                break
            except Superseded:
                if not attempts_left:
                    self.on_doubt(group)
                    raise
            except Refused as refusal:
                if len(group.taken) > 1:
                    return len(group.taken) // 2
                await self._refuse(group, items[0], refusal)
                return 1
            except Unavailable:
                self.on_doubt(group)
                raise
        self.on_written(group)
        for push in {item.push: None for item in group.taken}:
            if push.span is not None:
                push.span.share(span)
        for item in group.taken:
            self._items.popleft()
            if item.decided:
                item.push.decided.append((item.commit, *item.decided))
            if item.decided or not item.push.done.is_set():
                item.report(span, len(group.taken))
        for push, frames in group.answers:
            push.answer(frames)
        self._failures.clear(item.key for item in group.taken if item.decided)
        if group.unreadable:
            self._note_failures(group.unreadable, Unavailable("the commit's record in _sync_results cannot be read"))
        return None

    async def _refuse(self, group: Group, item: Item, refusal: Refused) -> None:
        if (await self._ledger.read([]))[0] != group.base:
            return  # It may have been the fence after all, in words that were not recognized. So stage again.
        if not group.entries:
            raise refusal  # D1 would not even store a rejection, so this says nothing about the commit.
        log_error("commit.refused", refusal, partition=self._ledger.store.partition)
        index = await group.find_refused_operation()
        message = "the database refused the write"
        item.refusal = Verdict(
            None, max(len(item.commit.operations), index + 1), index, "sync.constraint_violation", message
        )

    def _abandon(self, items: Sequence[Item], error: Exception) -> None:
        """Fails these commits and the same clients' later ones, so that each client's order holds."""
        log_error("commit.abandoned", error, partition=self._ledger.store.partition)
        clients = {(item.push.identity.actor, item.push.client_id) for item in items}
        later = dropwhile(lambda item: item is not items[0], self._items)
        lost = [item for item in later if (item.push.identity.actor, item.push.client_id) in clients]
        waiting = [item for item in lost if not item.push.done.is_set()]
        for item in waiting:
            item.decided = None
            item.report(current() or Span(), len(items))
        for item in lost:
            item.push.fail(retry_later())
        self._note_failures(waiting, error)

    def _note_failures(self, items: Sequence[Item], error: Exception) -> None:
        """Only each client's first, since the others wait for that one."""
        first = {item.push.client_id: item for item in reversed(items)}
        self._failures.note(((item.key, item.push.identity.actor) for item in first.values()), error)
