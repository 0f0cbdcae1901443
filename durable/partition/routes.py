"""What the object does for each route of rpc.py."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec

from durable import rpc
from durable.app import hooks_of
from durable.app.schedules import digest_of
from durable.errors import Unavailable
from durable.events import Span, log_error
from durable.identity import SIGNED_ACTOR, Identity
from durable.limits import Limits
from durable.partition.admin.direct_reader import conflict
from durable.partition.base.bodies import REQUEST_BYTES, Body, read_body
from durable.partition.base.host import Socket
from durable.partition.base.requests import take_request
from durable.partition.memory.reservation import BodyMemory, WorkMemory
from durable.partition.parts import Parts
from durable.partition.pull.feeds import segment_digests
from durable.protocol import envelope, jsontext, operations
from durable.protocol.errors import RETRY_LATER, SyncError, invalid, retry_later
from durable.protocol.scopes import ScopeLists
from durable.protocol.verdict import Verdict
from durable.rpc import A, Encoded, R, Route, ServerCommit
from durable.settings import Quota
from durable.storage.database import is_locked

_ASKED: msgspec.msgpack.Decoder[rpc.Asked] = msgspec.msgpack.Decoder(rpc.Asked)
_OPERATION_COPIES = 16
"""Tagged JSON grows so much as it is decoded."""


class RouteCall(NamedTuple):
    """A call, apart from its route's arguments."""

    identity: Identity
    body: Body
    origin: str
    accept: Callable[[str], Socket]
    """Opens the call's socket under the given id. It is called only if the connection is allowed."""
    held: BodyMemory
    work: WorkMemory
    """It is kept until the client has the reply."""


Handler = Callable[[Parts, RouteCall, A], Awaitable[R]]

HANDLERS: dict[str, tuple[Route[Any, Any], Handler[Any, Any]]] = {}
WITH_BODY = {route.name for route in (rpc.SYNC, rpc.OPERATIONS, rpc.COMMIT, rpc.ACCESS, rpc.ADMIN)}
"""Their handlers reserve the request's memory as they read it."""


def _serves(route: Route[A, R]) -> Callable[[Handler[A, R]], None]:
    return lambda handler: HANDLERS.update({route.name: (route, handler)})


@_serves(rpc.SYNC)
async def _sync(parts: Parts, request: RouteCall, _: tuple[()]) -> Encoded:
    limits = parts.app.limits
    with _serving(parts, "sync", request):
        asked = await take_request(await read_body(request.body, limits, request.held), limits, request.held)
        outcome = await parts.rounds.run(request.identity, asked, request.origin, request.work)
        return Encoded(b"".join(outcome.parts), envelope.CONTENT_TYPE)


@_serves(rpc.OPERATIONS)
async def _operations(parts: Parts, request: RouteCall, _: tuple[()]) -> Encoded:
    """Even a failure is an encoded reply."""
    limits = msgspec.structs.replace(parts.app.limits, request_bytes=parts.app.limits.operation_bytes)
    try:
        with _serving(parts, "operations", request):
            body = await read_body(request.body, limits, request.held)
            await request.held.reserve(REQUEST_BYTES + _OPERATION_COPIES * len(body))
            reply = await parts.calls.serve(request.identity, body, request.work)
    except SyncError as error:
        is_malformed = error.code == "sync.invalid_request"
        reply = operations.encode_error(operations.bad_request(error.message) if is_malformed else error)
    return Encoded(reply, operations.CONTENT_TYPE)


@_serves(rpc.REALTIME)
async def _realtime(parts: Parts, request: RouteCall, arguments: tuple[str]) -> None:
    def accept(socket_id: str) -> Socket:
        parts.suspensions.check(request.identity.actor)  # The handshake has waited for D1.
        return request.accept(socket_id)

    with _serving(parts, "realtime", request, capped=True):
        await parts.hub.connect(request.identity, *arguments, request.origin, accept, request.held)


@_serves(rpc.WATCH)
async def _watch(parts: Parts, request: RouteCall, _: tuple[()]) -> None:
    with _serving(parts, "watch", request, capped=True):
        parts.watches.connect(request.identity, request.accept)


@_serves(rpc.SEGMENT)
async def _segment(parts: Parts, request: RouteCall, arguments: tuple[str, str]) -> str:
    """The actor must still have the scopes and roles that it was built for."""
    segment_id, scopes_header = arguments
    with _serving(parts, "segment", request, capped=True):
        try:
            requested = msgspec.convert(jsontext.parse(scopes_header), ScopeLists)
        except (ValueError, msgspec.ValidationError):
            raise invalid("X-Syncular-Scopes must be the subscription's scopes as JSON") from None
        rights = (await parts.resolver.resolve(request.identity)).rights
        if not (digests := segment_digests(parts.app, rights, requested)):
            raise SyncError("sync.forbidden", "the actor does not hold these scopes")
        return await parts.segments.locate(segment_id, digests)


@_serves(rpc.SIGNED_SEGMENT)
async def _signed_segment(parts: Parts, request: RouteCall, arguments: tuple[str, str]) -> str:
    with _serving(parts, "segment", request):
        return await parts.segments.locate(arguments[0], [arguments[1]])


@_serves(rpc.BLOB)
async def _blob(parts: Parts, request: RouteCall, arguments: tuple[str]) -> None:
    with _serving(parts, "blob", request, capped=True):
        await parts.blobs.authorize(*arguments, (await parts.resolver.resolve(request.identity)).rights)


@_serves(rpc.EXPECT_BLOB)
async def _expect_blob(parts: Parts, request: RouteCall, arguments: tuple[str, str]) -> str:
    blob_id, size = arguments
    with _serving(parts, "upload", request, capped=request.identity.actor != SIGNED_ACTOR):
        return await parts.blobs.expect(blob_id, int(size) if size else None)


@_serves(rpc.CONFIRM_BLOB)
async def _confirm_blob(parts: Parts, request: RouteCall, arguments: tuple[str, str]) -> None:
    with _serving(parts, "uploaded", request, from_device=False):
        await parts.blobs.confirm(*arguments, lambda: parts.admin.reader.exists())


@_serves(rpc.SETTLE_BLOB)
async def _settle_blob(parts: Parts, request: RouteCall, arguments: tuple[str]) -> None:
    with Span(None, parts.reporter):
        await parts.blobs.settle(*arguments, lambda: parts.admin.reader.exists())


@_serves(rpc.COMMIT)
async def _commit(parts: Parts, request: RouteCall, _: tuple[()]) -> tuple[Verdict, bool]:
    with _serving(parts, "commit", request, from_device=False):
        body = await read_body(request.body, parts.app.limits, request.held)
        await request.held.reserve(REQUEST_BYTES + 2 * len(body))
        asked = msgspec.msgpack.decode(body, type=ServerCommit)
        del body
        verdict, replayed = await parts.writer.commit(request.identity, asked)
        return msgspec.structs.replace(verdict, row=None), replayed


@_serves(rpc.ACCESS)
async def _access(parts: Parts, request: RouteCall, _: tuple[()]) -> Encoded:
    with _serving(parts, "access", request, from_device=False):
        body = await read_body(request.body, parts.app.limits, request.held)
        await request.held.reserve(REQUEST_BYTES + 2 * len(body))
        asked = _ASKED.decode(body)
        del body
        return Encoded(await parts.own_code.serve(request.identity, asked, request.work), rpc.MSGPACK)


@_serves(rpc.ACCESS_CHANGED)
async def _access_changed(parts: Parts, request: RouteCall, _: tuple[()]) -> None:
    parts.access_changed(request.identity.actor)


@_serves(rpc.REVOKE_LEASE)
async def _revoke_lease(parts: Parts, _: RouteCall, arguments: tuple[str]) -> bool:
    parts.resolver.note_changes(everyone=True)  # So that no round in flight renews it from older scopes.
    actor = await parts.resolver.leases.revoke(*arguments) if parts.resolver.leases else None
    if actor is not None:
        parts.access_changed(actor)
    return actor is not None


@_serves(rpc.RETRY_REACTION)
async def _retry_reaction(parts: Parts, _: RouteCall, arguments: tuple[str, int]) -> bool:
    key, seq = arguments
    return await parts.reactions.retry(seq, key)


@_serves(rpc.ROTATE_EPOCH)
async def _rotate_epoch(parts: Parts, *_: object) -> str:
    return await parts.rotate_epoch()


@_serves(rpc.SET_QUOTA)
async def _set_quota(parts: Parts, _: RouteCall, arguments: tuple[str]) -> None:
    parts.set_quota(msgspec.json.decode(*arguments, type=Quota | None))


@_serves(rpc.WAKE)
async def _wake(parts: Parts, _: RouteCall, arguments: tuple[str, int]) -> None:
    digest, since = arguments
    if digest != digest_of(hooks_of(parts.app).schedules.values()):
        raise retry_later()  # The deploy has yet to reach this object.
    with Span("request", parts.reporter, route="wake"):
        await parts.schedules.wake(since)


@_serves(rpc.ADMIN)
async def _admin(parts: Parts, request: RouteCall, arguments: tuple[str, str]) -> Encoded:
    """An operator is told the cause of a fault."""
    action, media_type = arguments
    with Span("request", parts.reporter, route=f"admin/{action}"):
        try:
            body = await read_body(request.body, Limits(), request.held)
            reply = await parts.admin.serve(action, body, request.work, binary=bool(media_type))
            return Encoded(reply, media_type or rpc.JSON)
        except Unavailable as error:
            raise (conflict(str(error)) if is_locked(error) else SyncError(RETRY_LATER, str(error))) from None


@contextmanager
def _serving(
    parts: Parts, name: str, request: RouteCall, *, capped: bool = False, from_device: bool = True
) -> Iterator[None]:
    """For a client's request, which is logged under `name`."""
    with Span("request", parts.reporter, route=name, actor=request.identity.actor):
        try:
            if from_device:
                parts.suspensions.check(request.identity.actor)
            if capped:
                parts.limiter.admit(request.identity.actor)
            yield
            if parts.ledger.epoch:  # The alarm would create a partition that has only been asked about.
                parts.pruning.note_activity()
                parts.schedules.start()
        except SyncError:
            raise
        except Exception as error:
            log_error("request.failed", error)
            raise retry_later() from None
