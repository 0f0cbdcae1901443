"""Steps 2 to 5, run once on a group: on guesses if it can, and otherwise on a read."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from durable.app import App
from durable.partition.base.client_records import Clients
from durable.partition.base.host import Bindings, Host
from durable.partition.base.ledger import Ledger
from durable.partition.commit.group import StagedGroup, stage_group
from durable.partition.commit.guess import Guess
from durable.partition.commit.guesser import Guesser
from durable.partition.commit.plan import GroupPlan
from durable.partition.commit.queued import Answer, Push, QueuedCommit
from durable.partition.commit.read import read_group
from durable.partition.commit.write import CommittedGroup, write_group
from durable.partition.memory.reservation import WorkMemory
from durable.partition.usage.quotas import Quotas
from durable.storage import guards
from durable.storage.database import Statement, WrongGuess


class CommitParts(NamedTuple):
    """What all of a partition's attempts work with."""

    app: App
    host: Host
    ledger: Ledger
    clients: Clients
    bindings: Bindings
    quotas: Quotas
    guesser: Guesser


class Attempt:
    """After a failure, `guess` and `staged` say how far it got."""

    def __init__(self, parts: CommitParts, memory: WorkMemory) -> None:
        self.guess: Guess | None = None
        self.staged: StagedGroup | None = None
        self._parts = parts
        self._memory = memory

    async def run(
        self,
        commits: Sequence[QueuedCommit],
        room: Callable[[], Mapping[Push, int]],
        before_write: Callable[[StagedGroup], None],
        *,
        may_guess: bool,
    ) -> CommittedGroup:
        """`room` gives the bytes that each waiting request's reply may still take. Raises Unavailable."""
        (app, host, ledger, clients, bindings, quotas, guesser), memory = self._parts, self._memory
        plan = GroupPlan(app, commits)
        self.guess = guesser.guess(plan, memory) if may_guess else None
        read = self.guess.read if self.guess else await read_group(app, ledger, clients, plan, memory)
        if not self.guess:
            guesser.compare(read)
        try:
            staged = await stage_group(app, host, bindings, quotas, ledger.store.partition, read, room())
        finally:
            read.cache.recall = None  # Or it and the guess would keep each other, and the requests' bodies.
        unproven = await self._guards(self.guess, staged) if self.guess else []
        self.staged = staged
        before_write(staged)
        with guesser.inquiries(staged, memory) as inquiries:
            committed = await write_group(ledger, staged, host.now(), unproven, [each.statement for each in inquiries])
        guesser.learn(read, staged, inquiries, committed.answers)
        return committed

    async def _guards(self, guess: Guess, staged: StagedGroup) -> list[Statement]:
        """An outcome that is not stored has no batch to be guarded by, so the guess is checked before it stands."""
        queries = list(guess.refutations(of_size=self._parts.quotas.current.row_bytes is not None))
        is_stored = all(outcome is None or isinstance(outcome, Answer) for _, outcome in staged.outcomes)
        if not is_stored and any(await guess.read.cache.reader.read(queries)):
            raise WrongGuess("D1 is not as the group assumed")
        return list(map(guards.against, queries))
