"""When a group may go without its read, and what is remembered for that from one group to the next."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from durable.app import App
from durable.events import log_error
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger, Results
from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.commit.group import StagedGroup
from durable.partition.commit.guess import Guess, Kind, may_insert
from durable.partition.commit.known_clients import CLIENTS_PER_BATCH, FEW_IDS, ID_BYTES, Inquiry, KnownClients
from durable.partition.commit.plan import GroupPlan
from durable.partition.commit.read import GroupRead
from durable.partition.memory.account import Account
from durable.partition.memory.reservation import WorkMemory
from durable.partition.rows.read_ahead import ReadAhead
from durable.partition.rows.read_cache import ReadCache
from durable.partition.rows.recent_rows import RecentRows
from durable.partition.usage.quotas import Quotas
from durable.storage.commit_ids import MOST_IDS

MOST_ROWS = 200
"""A larger group gains little from one call less, and would lose much by being staged twice."""
MOST_REMEMBERED = 400
"""Of a group with more rows, those that its hooks have read included, none is remembered."""
DOUBT, MOST_DOUBT = 4, 8
"""After a wrong guess, so many groups must show that it would have been right. Further wrong ones add as many."""


class Guesser:
    """A wrong guess costs a D1 call and a second staging. It changes no answer."""

    def __init__(self, app: App, host: Host, account: Account, ledger: Ledger, quotas: Quotas) -> None:
        self._app = app
        self._quotas = quotas
        self._ledger = ledger
        self._rows = RecentRows(account)
        self._clients = KnownClients(host, account)
        self._doubts: dict[Kind, int] = {}
        self._valid_for = 0, 0

    def guess(self, plan: GroupPlan, memory: WorkMemory) -> Guess | None:
        """None unless the group is of devices' commits that are all known to be new. Raises Outgrown."""
        self._drop_if_outdated()
        if (head := self._ledger.head) is None or plan.needs.rows > MOST_ROWS or self._quotas.is_near(head.size):
            return None
        actors, positions = {}, {}
        for queued in plan.proposals:
            push, known = queued.push, self._clients.get(queued.push.client_id)
            if push.plan or queued.refusal or not known or known.actor != push.identity.actor:
                return None
            if push.epoch != head.epoch or not known.is_new(queued.commit.client_commit_id):
                return None
            actors[push.client_id], positions[push.client_id] = known.actor, known.position
        cache = ReadCache(
            PinnedReader(self._ledger, head, exact=True), self._app.limits, memory, ReadAhead(plan.upcoming)
        )
        guess = Guess(plan, cache, self._rows, self._doubts)
        guess.read.actors.update(actors)
        return guess if guess.make(positions) else None

    def was_wrong(self, guess: Guess) -> None:
        """D1 does not say which guard failed."""
        for kind in guess.kinds:
            self._doubts[kind] = min(self._doubts.get(kind, 0) + DOUBT, MOST_DOUBT)

    def compare(self, read: GroupRead) -> None:
        """Sees whether the guesses that are in doubt would have been right."""
        outcomes: dict[Kind, bool] = {}
        proposals = read.proposals.values() if self._doubts and not read.verdicts else ()
        for write in (each for writes in proposals if isinstance(writes, list) for each in writes):
            key = write.table.name, write.row_id
            stored, recent = read.cache.rows[key], self._rows.get(key)
            if recent or may_insert(write):
                kind, assumed = (key[0], recent is not None), recent and (recent.row.version, recent.row.values)
                outcomes[kind] = outcomes.get(kind, True) and assumed == (stored and (stored.version, stored.values))
        for kind, doubt in list(self._doubts.items()):
            # A row that only hooks read is not among the writes, so any group lessens the doubt about it.
            if (is_right := outcomes.get(kind, True if kind[1] else None)) is not None:
                self._doubts[kind] = doubt - 1 if is_right else min(doubt + DOUBT, MOST_DOUBT)
                if not self._doubts[kind]:
                    del self._doubts[kind]

    @contextmanager
    def inquiries(self, group: StagedGroup, memory: WorkMemory) -> Iterator[list[Inquiry]]:
        """For the group's batch. They get only memory that is spare."""
        self._drop_if_outdated()
        devices = (queued for queued, _ in group.outcomes if not queued.push.plan and queued.key in group.verdicts)
        actors = {each.key[0]: each.push.identity.actor for each in devices if self._clients.lacks(each.key[0])}
        if not actors:
            yield []
            return
        with memory.using(0, ID_BYTES * (MOST_IDS + FEW_IDS * min(len(actors) - 1, CLIENTS_PER_BATCH))) as size:
            yield self._clients.inquiries(actors, group.base, size // ID_BYTES)

    def learn(self, read: GroupRead, group: StagedGroup, inquiries: Sequence[Inquiry], answers: Results) -> None:
        """Once the group is stored, and before any other can be."""
        if (head := self._ledger.head) is None or self._drop_if_outdated():
            return
        try:
            self._clients.learn(group.verdicts, zip(inquiries, answers, strict=True), head)
        except Exception as error:  # The object's storage has failed, and the group must still be announced.
            self._clients.clear()
            log_error("fanout.failed", error)
        self._note_positions(read, (queued.push.client_id for queued, _ in group.outcomes))
        rows = dict(read.cache.rows) if len(read.cache.rows) <= MOST_REMEMBERED else {}
        for write in (write for commit in group.applied for write in commit.writes):
            key = write.table.name, write.row_id
            rows[key] = write.new if key in rows else None
        for key, row in rows.items():
            self._rows.put(key, row, None if read.versions.lacks(key) else read.versions.of(key))
        self._rows.settle()

    def _note_positions(self, read: GroupRead, client_ids: Iterable[str]) -> None:
        for client_id in client_ids if read.versions.positions else ():
            if known := self._clients.get(client_id):
                known.position = read.versions.positions.get(client_id, known.position)

    def _drop_if_outdated(self) -> bool:
        head = self._ledger.head
        earlier, self._valid_for = self._valid_for, (self._ledger.lineage, head.database_version if head else 0)
        if earlier != self._valid_for:
            self._rows.clear()
            self._clients.clear()
        return earlier != self._valid_for
