"""One partition of the app in clinic.py, in this process or on workerd."""

from contextlib import contextmanager
from decimal import Decimal
from functools import partial

from websockets.sync.client import connect

from clinic import Staff, Visit, staff, visits
from durable import Delete, Identity, Put, rpc
from durable.protocol import operations
from durable.protocol.control import TAG_ROUND, Ack, encode_control
from durable.testing import Device, Server, Tenant
from durable.testing.credentials import bearer
from durable.testing.fakes import MemorySocket


def visit(row_id, ward="a", title="public", if_version=None, **more):
    return Put(visits, Visit(row_id, ward, title, **more), if_version=if_version)


def secret(row_id, ward="a", **more):
    return visit(row_id, ward, **{"note": "SECRET", "fee": Decimal("7.77"), **more})


class Place:
    def __init__(self, server, name):
        self.server, self.name = server, name
        self.is_real = isinstance(server, Server)
        self.doctor = self.device("doc", {"ward": {"*": "doctor"}, "patient": ["*"]})

    def device(self, actor, scopes=None, **wards):
        """The keywords give its role in each ward."""
        device = Device(self.server.http, self.server.app.schema, {})
        device.actor = actor
        self.sign_in(device, scopes, **wards)
        return device

    def sign_in(self, device, scopes=None, claims=None, **wards):
        device.scopes = scopes or {"ward": wards}
        device.headers = bearer(
            self.server.app, self.name, device.actor, device.scopes, self.server.now(), claims or {}
        )

    def appoint(self, user, **wards):
        """None takes the role away."""
        rows = {f"{user}@{ward}": role and Staff(f"{user}@{ward}", ward, user, role) for ward, role in wards.items()}
        assert (
            self.doctor.commit(*(Put(staff, row) if row else Delete(staff, key) for key, row in rows.items()))
            == "applied"
        )

    def rows(self, table):
        if not self.is_real:
            return self.server.rows(table)
        tenant = Tenant(self.server)
        tenant.name = self.name
        return tenant.rows(table)

    @contextmanager
    def socket(self, device):
        """Yields a function that gives the binary messages since the device has caught up."""
        device.sync()
        if self.is_real:
            with device.connect() as connection:
                connection.sync()
                connection.drain()
                yield lambda: [event.body for event in connection.drain() if hasattr(event, "body")]
            return
        socket, send = self._open(rpc.REALTIME, device, device.client_id)
        send(TAG_ROUND + device.encode([device.pull, *device.subscriptions.values()]))
        send(encode_control(Ack(max(each.cursor for each in device.subscriptions.values()))))
        socket.sent.clear()
        yield lambda: [message[1:] for message in socket.sent if isinstance(message, bytes)]

    @contextmanager
    def watch(self, device, name):
        """Yields a function that gives the next snapshot's message."""
        request = operations.encode("watch", watchId="w", clientId=device.client_id, operationId=name, params={})
        if self.is_real:
            url = self.server.url.replace("http", "ws") + "/operations/realtime"
            with connect(url, additional_headers=device.headers, proxy=None) as socket:
                socket.send(request)
                yield partial(socket.recv, 30)
            return
        socket, send = self._open(rpc.WATCH, device)
        send(request)
        yield lambda: self.server.settle() or socket.sent.pop(0)

    def _open(self, route, device, *arguments):
        world, socket = self.server, MemorySocket()
        identity = Identity(device.actor, self.name, device.scopes)
        world.ask(route, *arguments, identity=identity, accept=partial(world.host.accept, socket))
        socket_id = list(world.host.accepted)[-1]

        async def receive(message):
            world.partition.receive(socket_id, message)

        return socket, lambda message: world.run(receive(message)) or world.settle()
