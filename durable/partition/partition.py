"""One partition: its parts put together."""


from durable.app import App
from durable.identity import Identity
from durable.log import log_error
from durable.partition.alarm import Alarm
from durable.partition.clients import Clients
from durable.partition.host import Host
from durable.partition.intake import Body, decode_request, read_body
from durable.partition.isolate import Hold, Isolate
from durable.partition.ledger import Ledger
from durable.partition.queue import CommitQueue
from durable.partition.rounds import Rounds
from durable.protocol.errors import SyncError, retry_later
from durable.storage.database import Database
from durable.storage.store import Store

SAVE_CURSORS_MS = 5000
"""Shorter than the ten idle seconds after which an object hibernates and forgets them."""


class Partition:
    def __init__(self, app: App, name: str, database: Database, host: Host, isolate: Isolate) -> None:
        self.name = name
        self._app = app
        self._host = host
        self._isolate = isolate
        self._ledger = Ledger(Store(database, app.schema, name, owner=host.name), host, isolate)
        self._clients = Clients(host, self._ledger)
        self._queue = CommitQueue(app, host, self._ledger)
        self._rounds = Rounds(app, host, self._ledger, self._queue, self._clients)
        self._alarm = Alarm(host)
        self._alarm.jobs["cursors"] = self._save_cursors

    async def sync(self, identity: Identity, body: Body) -> bytes:
        """Serves `POST /sync`. Raises only SyncError."""
        try:
            if identity.partition != self.name:
                raise RuntimeError("a request for another partition reached this object")
            with Hold(self._isolate, self._host.now) as hold:
                request = decode_request(await read_body(body, self._app.limits, hold), self._app.limits)
                outcome = await self._rounds.run(identity, request)
            self._save_cursors_soon()
            return b"".join(outcome.parts)
        except SyncError:
            raise
        except Exception as error:
            log_error("round.failed", error, partition=self.name)
            raise retry_later() from None

    async def alarm(self) -> None:
        await self._alarm.ring()

    def _save_cursors_soon(self) -> None:
        if self._clients.has_unsaved:
            self._alarm.within("cursors", SAVE_CURSORS_MS)

    async def _save_cursors(self) -> None:
        await self._clients.save()
        self._save_cursors_soon()
