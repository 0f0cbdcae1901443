"""Making sure that a restore which loses a client's views is noticed.

Views are stored outside the fence, so a restore that lost only them would leave the counter as the witness has it. Yet
nothing else says which `@mine` values a device has, or which columns it has had as null.
"""

from itertools import islice

import msgspec

from durable.errors import Unavailable
from durable.partition.base.client_records import Clients
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import EpochChanged
from durable.partition.commit.queue import CommitQueue
from durable.storage import clients as clients_sql

CLIENTS_PER_FENCE = 200


class _Question(msgspec.Struct, eq=False):
    """Which revision D1 had of a client's views when the counter moved."""

    client_id: str
    revision: int | None = None


class ViewFence:
    """Bootstraps that wait together share one write."""

    def __init__(self, ledger: Ledger, queue: CommitQueue, clients: Clients) -> None:
        self._ledger = ledger
        self._queue = queue
        self._clients = clients
        self._waiting: dict[_Question, None] = {}

    async def advance(self, epoch: str, client_id: str, revision: int) -> None:
        """Moves the counter past the storing of that revision. Raises Unavailable."""
        question = _Question(client_id)
        self._waiting[question] = None
        try:
            async with self._queue.turn():
                if question.revision is None:
                    await self._write(question)
        finally:
            self._waiting.pop(question, None)
        if epoch != self._ledger.epoch:
            raise EpochChanged("the log's epoch changed")
        if (question.revision or 0) < revision:
            self._clients.forget(client_id)
            raise Unavailable("D1 has lost the client's record")

    async def _write(self, first: _Question) -> None:
        head = await self._ledger.known()
        questions = [first, *islice(self._waiting, CLIENTS_PER_FENCE)]
        queries = clients_sql.view_revisions({each.client_id: None for each in questions})
        found = {
            record[0]: record[1] for records in await self._ledger.write_fenced(head, queries) for record in records
        }
        for each in questions:
            each.revision = found.get(each.client_id) or 0
            self._waiting.pop(each, None)
