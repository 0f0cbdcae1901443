"""One partition: its parts put together."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

from durable.app import App
from durable.identity import Identity
from durable.log import log_error
from durable.partition.access import Authority
from durable.partition.alarm import Alarm
from durable.partition.clients import Clients
from durable.partition.group import Group
from durable.partition.host import Host, Socket
from durable.partition.intake import Body, decode_request, read_body
from durable.partition.isolate import Hold, Isolate
from durable.partition.ledger import Ledger
from durable.partition.queue import CommitQueue
from durable.partition.realtime.hub import Hub
from durable.partition.rounds import Rounds
from durable.protocol.errors import SyncError, retry_later
from durable.storage.database import Database
from durable.storage.store import Store


class Partition:
    """The methods that serve a request raise only SyncError."""

    def __init__(self, app: App, name: str, database: Database, host: Host, isolate: Isolate) -> None:
        self.name = name
        self._app = app
        self._host = host
        self._isolate = isolate
        self._ledger = ledger = Ledger(Store(database, app.schema, name, owner=host.name), host, isolate)
        self._alarm = Alarm(host)
        self._authority = Authority(app, host, ledger)
        self._clients = Clients(host, ledger, self._alarm)
        self._queue = CommitQueue(app, host, ledger)
        self._rounds = Rounds(app, ledger, self._authority, self._queue, self._clients)
        ledger.on_move = self._moved
        self._queue.on_written = self._written
        self._queue.on_doubt = self._recover_for_sockets
        self._alarm.jobs |= {
            "recover": ledger.known,
            "expiry": lambda: self.hub.expire(),
            "heartbeat": lambda: self.hub.beat(),
        }

    @cached_property
    def hub(self) -> Hub:
        """Built on first use, since that reads every socket's attachment."""
        return Hub(
            self._app,
            self._host,
            self._isolate,
            self._ledger,
            authority=self._authority,
            clients=self._clients,
            rounds=self._rounds,
            alarm=self._alarm,
        )

    async def sync(self, identity: Identity, body: Body) -> bytes:
        with self._serving(identity), Hold(self._isolate, self._host.now) as hold:
            request = decode_request(await read_body(body, self._app.limits, hold), self._app.limits)
            return b"".join((await self._rounds.run(identity, request)).parts)

    async def connect(self, identity: Identity, client_id: str, accept: Callable[[str], Socket]) -> None:
        """`accept` opens the socket under the given id. It is called only if the connection is allowed."""
        with self._serving(identity):
            await self.hub.connect(identity, client_id, accept)

    def access_changed(self, actor: str) -> None:
        self._authority.note_changes(actors=[actor])
        self.hub.access_changed(actor)

    async def alarm(self) -> None:
        await self._alarm.ring()

    @contextmanager
    def _serving(self, identity: Identity) -> Iterator[None]:
        try:
            if identity.partition != self.name:
                raise RuntimeError("a request for another partition reached this object")
            yield
        except SyncError:
            raise
        except Exception as error:
            log_error("request.failed", error, partition=self.name)
            raise retry_later() from None

    def _written(self, group: Group) -> None:
        tables = (name for _, entry in group.entries for name in entry.frame.tables)
        self._authority.note_changes(tables, group.changed_actors)
        self.hub.written(group)

    def _moved(self) -> None:
        self._authority.note_changes(self._app.schema.tables)
        self.hub.moved()

    def _recover_for_sockets(self) -> None:
        """A request would find out what became of the batch. Sockets must not have to wait for one."""
        if self.hub.has_sockets:
            self._alarm.within("recover", 0)
