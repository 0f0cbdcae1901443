"""What the tests of the Python clients share."""

import re
import socket
import threading
from contextlib import suppress

import httpx
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve as serve_sockets

from durable import Identity, Put
from durable.client import Client
from durable.protocol.control import TAG_ROUND
from durable.protocol.envelope import decode_message
from durable.protocol.requests import PushCommit
from support.rows import labels, notes, tasks

URL = "http://sync.test/api/sync"
EVERY_PROJECT = {"project_id": ["*"]}


def put_task(row_id, title="t", project="p", priority=None, **options):
    return Put(tasks, tasks.row(row_id, project, title, False, priority), **options)


def put_label(row_id, name):
    return Put(labels, labels.row(row_id, "p", name))


def put_note(row_id, attachment, project="p", title="t"):
    return Put(notes, notes.row(row_id, project, title, None, attachment))


def titles(client):
    return {row.id: row.title for row in client.rows(tasks)}


def codes(client):
    return [outcome.rejection.code for outcome in client.rejected()]


def commits_in(request):
    frames = decode_message(request.content).frames if request.url.path.endswith("/sync") else ()
    return [frame for frame in frames if isinstance(frame, PushCommit)]


class Link:
    """The network between clients and a partition under CPython, mounted under a prefix.

    `hook(request, serve)` may stand in for the server, or change or lose its response.
    """

    def __init__(self, world):
        self.world = world
        self.scopes = {variable: ["*"] for variable in world.app.schema.variables}
        self.grants = {}
        """The scopes of particular tokens."""
        self.requests = []
        self.hook = lambda request, serve: serve(request)
        self.http = httpx.Client(transport=httpx.MockTransport(self._handle))
        self._turn = threading.Lock()

    def client(self, path=":memory:", schema=None, **options):
        return Client(URL, schema or self.world.app.schema, path, http=self.http, **{"retries": 0, **options})

    def once(self, hook, when=lambda request: True):
        def first(request, serve):
            if not when(request):
                return serve(request)
            self.hook = lambda request, serve: serve(request)
            return hook(request, serve)

        self.hook = first

    def batches(self):
        """The number of commits in each request that had any."""
        return [len(commits) for request in self.requests if (commits := commits_in(request))]

    def _handle(self, request):
        request.read()
        self.requests.append(request)
        return self.hook(request, self._serve)

    def _serve(self, request):
        assert str(request.url).startswith(f"{URL}/")
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        url = request.url.copy_with(path=request.url.path.removeprefix("/api/sync"))
        unmounted = httpx.Request(request.method, url, headers=request.headers, content=request.content)
        with self._turn:
            return self.world.serve(unmounted, Identity("alice", "tenant", self.grants.get(token, self.scopes)))


def lose_reply(request, serve):
    serve(request)
    raise httpx.ReadError("the connection broke")


def offline(request, serve):
    raise httpx.ConnectError("no network")


class Sockets:
    """A WebSocket server on this machine that hands rounds to a link. It sends no deltas."""

    def __init__(self, link):
        self.opened = []
        self.refuses = False
        self._link = link
        self._server = serve_sockets(self._talk, "127.0.0.1", 0, process_request=self._admit)
        self.url = f"ws://127.0.0.1:{self._server.socket.getsockname()[1]}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()

    def _admit(self, connection, request):
        refusal = '{"code": "sync.invalid_request", "message": "this route takes a WebSocket upgrade"}'
        return connection.respond(426, refusal) if self.refuses else None

    def _talk(self, connection):
        self.opened.append(connection)
        headers = {"authorization": connection.request.headers.get("authorization", "")}
        with suppress(ConnectionClosed):
            for message in connection:
                if isinstance(message, bytes):
                    reply = self._link.http.post(f"{URL}/sync", content=message[1:], headers=headers)
                    connection.send(TAG_ROUND + reply.content)


class Relay:
    """A TCP proxy on this machine that serves a server under /api/sync only, and whose connections can be cut."""

    def __init__(self, server):
        self.paths = []
        self.is_down = False
        self._target = "127.0.0.1", httpx.URL(server.url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open = []
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/api/sync"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._open.append(self._listener)
        self.cut()

    def cut(self):
        while self._open:
            _hang_up(self._open.pop())

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if self.is_down:
                    near.close()
                    continue
                far = socket.create_connection(self._target)
                self._open += near, far
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if line := re.match(rb"(GET|PUT|POST) (/[^ ?]*)", data):
                    self.paths.append(line[2].decode())
                    if not line[2].startswith(b"/api/sync/"):
                        break
                    data = data.replace(b"/api/sync", b"", 1)
                sink.sendall(data)
        _hang_up(source)
        _hang_up(sink)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
