"""The stateless Worker: who is this, which partition, and forward."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from operator import index
from typing import Any
from urllib.parse import unquote

import js
import msgspec
from workers import Request

from durable import rpc
from durable.app import App, hooks_of
from durable.app.mutations import CommitRejected, Mutation, Receipt, changes_of
from durable.events import Reporter, Span, emit, log_error, note
from durable.identity import Identity
from durable.partition.admin import overview
from durable.partition.base.bodies import too_large
from durable.protocol import operations
from durable.protocol.envelope import CONTENT_TYPE
from durable.protocol.errors import SyncError, invalid, retry_later
from durable.rpc import A, R, Route, ServerCommit
from durable.runtime import interop, web
from durable.runtime.admin import Admin
from durable.runtime.auth import Authenticate
from durable.runtime.d1 import databases_of
from durable.runtime.files import Files, Identify
from durable.runtime.object_client import ObjectClient, Relayed
from durable.runtime.waking import Announcer
from durable.server_access import Page, PartitionAccess, checked_key, run_in_each, unconfirmed
from durable.settings import Quota

_WITH_ID = re.compile(r"(/segments/|/blobs/)([^/]{1,200})(/upload-grant)?")
_PREFIX = re.compile(r"(/[\w.~-]+)*", re.ASCII)
_ADMIN = "/admin"
_APP_ACTOR = "app"

Handler = Callable[[Identify, Any, Any, str], Awaitable[Any]]
"""Takes what authenticates the request, the raw request, the env, and the id in the path."""


class Edge:
    """Serves the protocol's routes under `prefix`. `binding` names the object's namespace, and `bucket` the R2 bucket.

    The methods for the app's own code take its env, and raise `Unavailable` when they should be called again.
    """

    def __init__(
        self,
        app: App,
        *,
        authenticate: Authenticate,
        prefix: str = "",
        binding: str = "PARTITION",
        bucket: str = "BUCKET",
    ) -> None:
        self._prefix = prefix.rstrip("/")
        if not _PREFIX.fullmatch(self._prefix):
            raise ValueError("the prefix must be a path such as '/api/sync'")
        self._app = app
        self._authenticate = authenticate
        self._objects = ObjectClient(binding)
        self._announcer = Announcer(app, binding)
        files = Files(app, self._objects, bucket, self._prefix)
        self._admin = Admin(app, self._objects, files, bucket)
        self._routes: dict[str, dict[str, Handler]] = {
            "/sync": {"POST": self._sync},
            "/realtime": {"GET": self._realtime},
            "/operations": {"POST": self._operations},
            "/operations/realtime": {"GET": self._watch},
            "/segments/{id}": {"GET": files.get_segment},
            "/blobs/{id}": {"GET": files.get_blob, "PUT": files.put_blob},
            "/blobs/{id}/upload-grant": {"POST": files.grant_upload},
        }

    def handles(self, request: Request) -> bool:
        """Whether the request is for one of these routes, and not one of the app's own."""
        return bool(self._route(request.js_object.url)[0])

    async def fetch(self, request: Request, env: object) -> "js.Response":
        """Takes the request and the env of an entrypoint's `fetch`, and returns a JavaScript response for it."""
        raw = request.js_object
        route, subject = self._route(raw.url)
        self._announcer.beside_request(env)
        cors = {} if route == _ADMIN else web.cors_headers(raw.headers, env)
        with Span(None, Reporter(hooks_of(self._app).on_event, interop.now, interop.outlast_request)) as span:
            try:
                response, outcome = await self._serve(request, env, route, subject, cors), "ok"
            except Relayed as error:
                response, outcome = interop.respond_error(error, cors), "ok"
            except Exception as error:
                response, outcome = self._refuse(error, route, cors)
                await web.discard_body(raw)
            # The object logs what it has served.
            if not span.fields.pop("forwarded", False) or outcome != "ok":
                emit("request", outcome=outcome, route=route, status=response.status, **span.fields, **span.cost())
            return response

    def _refuse(self, error: Exception, route: str, cors: dict[str, str]) -> tuple[Any, str]:
        """The response and its code. In `fetch`, a name for the error would keep the request until a collection."""
        if not isinstance(error, SyncError):
            log_error("edge.failed", error)
        failure = error if isinstance(error, SyncError) else retry_later()
        allow = {"allow": ", ".join(self._routes.get(route, ()))} if failure.status == 405 else {}
        return interop.respond_error(failure, cors | allow), failure.code

    def _route(self, url: str) -> tuple[str, str]:
        """The route, or nothing, and what the path is about."""
        path = web.path_of(url)
        if not path.startswith(self._prefix):
            return "", ""
        path = path[len(self._prefix) :]
        if path in self._routes:
            return path, ""
        if path == _ADMIN or path.startswith(f"{_ADMIN}/"):
            return _ADMIN, path.removeprefix(_ADMIN)
        match = _WITH_ID.fullmatch(path)
        route = f"{match[1]}{{id}}{match[3] or ''}" if match else ""
        return (route, unquote(match[2])) if match and route in self._routes else ("", "")

    async def _serve(self, request: Any, env: Any, route: str, subject: str, cors: dict[str, str]) -> Any:
        raw = request.js_object
        method = raw.method
        if route == _ADMIN:
            return web.finish(await self._admin.serve(raw, env, subject), raw, cors, may_compress=subject != "/blob")
        if method == "OPTIONS":
            return web.preflight(raw.headers, cors)
        if not route:
            raise SyncError("sync.not_found", "there is no such route")
        if method not in self._routes[route]:
            raise invalid(f"this route takes {', '.join(self._routes[route])}", status=405)
        response = await self._routes[route][method](partial(self._identify, request, env), raw, env, subject)
        # Most blobs are compressed already.
        return web.finish(response, raw, cors, may_compress=not route.startswith("/blobs/"))

    async def commit(
        self, env: object, partition: str, key: str, mutations: Iterable[Mutation], *, actor: str = "server"
    ) -> Receipt:
        """Commits in any scope, once for each actor and key. Raises CommitRejected."""
        body = msgspec.msgpack.encode(ServerCommit(checked_key(key), self._app.schema.version, changes_of(mutations)))
        if len(body) > self._app.limits.request_bytes:
            raise ValueError(too_large(self._app.limits).message)
        verdict, replayed = await self._ask(env, rpc.COMMIT, Identity(actor, partition), (), body)
        if verdict.seq is None:
            raise CommitRejected(verdict.code or "", verdict.message or "", verdict.op_index or 0)
        return Receipt(verdict.seq or None, replayed)

    def partition(self, env: object, name: str, *, actor: str = "server") -> PartitionAccess:
        """For one request or handler to read, query, command and commit with."""
        return PartitionAccess(self._app, Identity(actor, name), partial(self._send, env))

    async def each_partition(
        self,
        env: object,
        work: Callable[[PartitionAccess], Awaitable[R]],
        *,
        after: str | None = None,
        limit: int = 50,
        actor: str = "server",
    ) -> Page[R]:
        """Runs `work` for one page of the partitions, in the order of their names, over all the databases."""
        names = partial(overview.names, self._app.schema, databases_of(env, self._app.limits))
        return await run_in_each(self._app, partial(self._send, env), names, work, after, limit, actor)

    async def retry_reaction(self, env: object, partition: str, commit_seq: int, key: str) -> bool:
        """Gives a dead-lettered reaction its attempts again. Returns whether there was one."""
        return await self._ask(env, rpc.RETRY_REACTION, Identity(_APP_ACTOR, partition), (key, index(commit_seq)))

    async def access_changed(self, env: object, partition: str, actor: str) -> None:
        """Have the actor's open sockets resolve their scopes again, at once."""
        await self._ask(env, rpc.ACCESS_CHANGED, Identity(actor, partition), ())

    async def revoke_lease(self, env: object, partition: str, lease_id: str) -> bool:
        """Returns whether there was such a lease."""
        return await self._ask(env, rpc.REVOKE_LEASE, Identity(_APP_ACTOR, partition), (lease_id,))

    async def rotate_epoch(self, env: object, partition: str) -> str:
        """Make every client of the partition drop its rows, bootstrap again and replay its outbox."""
        return await self._ask(env, rpc.ROTATE_EPOCH, Identity(_APP_ACTOR, partition), ())

    async def set_quota(self, env: object, partition: str, quota: Quota | None) -> None:
        """Gives the partition a quota of its own, in place of all of the app's. None goes back to the app's."""
        if not isinstance(quota, Quota | None):
            raise TypeError("the quota must be a Quota or None")
        await self._ask(env, rpc.SET_QUOTA, Identity(_APP_ACTOR, partition), (msgspec.json.encode(quota).decode(),))

    async def _ask(self, env: object, route: Route[A, R], identity: Identity, arguments: A, body: bytes = b"") -> R:
        try:
            return await self._objects.ask(env, route, identity, arguments, body)
        except Exception as error:
            raise unconfirmed(error) from error

    async def _send(self, env: object, identity: Identity, body: bytes) -> bytes:
        self._announcer.beside_request(env)
        return (await self._objects.ask(env, rpc.ACCESS, identity, (), body)).body

    async def _sync(self, identify: Identify, request: Any, env: Any, _: str) -> Any:
        identity, headers = await identify(), request.headers
        if web.media_type(headers) != CONTENT_TYPE:
            raise invalid(f"the content type must be {CONTENT_TYPE}", status=415)
        length = web.declared_length(headers)
        if length is not None and length > self._app.limits.request_bytes:
            raise too_large(self._app.limits)
        origin = web.origin_of(request.url) + self._prefix
        call = rpc.SYNC.call(identity, (), gzip=web.is_gzip(headers), length=length, origin=origin)
        return await self._objects.forward(env, call, request.body)

    async def _operations(self, identify: Identify, request: Any, env: Any, _: str) -> Any:
        identity, headers = await identify(), request.headers
        if web.media_type(headers) != operations.CONTENT_TYPE:
            raise invalid(f"the content type must be {operations.CONTENT_TYPE}", status=415)
        call = rpc.OPERATIONS.call(identity, (), gzip=web.is_gzip(headers), length=web.declared_length(headers))
        return await self._objects.forward(env, call, request.body)

    async def _watch(self, identify: Identify, request: Any, env: Any, _: str) -> Any:
        identity = await identify()
        if not web.is_upgrade(request):
            raise invalid("this route takes a WebSocket upgrade", status=426)
        return await self._objects.forward(env, rpc.WATCH.call(identity, ()), upgrade=True)

    async def _realtime(self, identify: Identify, request: Any, env: Any, _: str) -> Any:
        identity, client_id = await identify(), web.query(request, "clientId") or ""
        if not web.is_upgrade(request):
            raise invalid("this route takes a WebSocket upgrade", status=426)
        call = rpc.REALTIME.call(identity, (client_id,), origin=web.origin_of(request.url) + self._prefix)
        return await self._objects.forward(env, call, upgrade=True)

    async def _identify(self, request: Any, env: Any) -> Identity:
        found = self._authenticate(request, env)
        identity = await found if inspect.isawaitable(found) else found
        if identity is None:
            raise SyncError("sync.auth_required", "the request has no valid credentials")
        if not isinstance(identity, Identity):
            raise TypeError("authenticate must return an Identity or None")
        if identity.expires_at_ms is not None and identity.expires_at_ms <= interop.now():
            raise SyncError("sync.auth_required", "the credentials have expired")
        note(partition=identity.partition, actor=identity.actor)
        return identity


def app_of(edge: Edge) -> App:
    return edge._app


async def identify(edge: Edge, request: Request, env: object) -> Identity:
    """What the edge's sign-in makes of a request. Raises SyncError."""
    return await edge._identify(request, env)
