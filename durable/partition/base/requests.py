"""Taking a request in: its bytes, within the isolate's memory, and its frames, within the app's limits."""

import zlib
from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec

from durable.app.writes import is_too_long
from durable.limits import MAX_KEY_BYTES, Limits
from durable.partition.base.memory import MEDIUM_BODY_BYTES, MemoryReservation
from durable.protocol.envelope import decode_message
from durable.protocol.errors import SyncError, invalid
from durable.protocol.requests import ACCEPT_EXTERNAL, ACCEPT_INLINE, PullHeader, PushCommit, ReqHeader, Subscription
from durable.protocol.scopes import ANY, ScopeLists
from durable.schema.schema import Schema

MAX_UNKNOWN_FRAMES = 100
_INFLATE_STEP = 256 * 1024
_COMMAND_CLIENT_PREFIX = '["remote-command",'


def too_large(limits: Limits) -> SyncError:
    return invalid(f"the request is larger than {limits.request_bytes} bytes", status=413)


class Body(NamedTuple):
    """A request's bytes, not yet read."""

    chunks: AsyncIterator[bytes]
    gzip: bool = False
    length: int | None = None
    """As declared, before any inflating."""


async def read_body(source: Body, limits: Limits, reservation: MemoryReservation) -> bytearray:
    # Growing a large buffer leaves holes in a heap that never shrinks, so it gets its declared size at once,
    # as soon as enough has arrived to show that the upload is real.
    expected = 0 if source.gzip else min(source.length or 0, limits.request_bytes)
    body, size = bytearray(), 0
    async for piece in _inflated(source.chunks, limits) if source.gzip else source.chunks:
        end = size + len(piece)
        if end > limits.request_bytes:
            raise too_large(limits)
        if MEDIUM_BODY_BYTES < end < expected and len(body) < expected:
            reservation.grow_to(expected)
            start, body = body, bytearray(expected)
            body[:size] = start
        reservation.grow_to(max(end, len(body)))
        body[size:end], size = piece, end
    del body[size:]
    return body


async def _inflated(chunks: AsyncIterator[bytes], limits: Limits) -> AsyncIterator[bytes]:
    inflater, received = zlib.decompressobj(wbits=31), 0
    async for pending in chunks:
        received += len(pending)
        if received > limits.request_bytes:
            raise too_large(limits)
        more = bool(pending)
        while more:
            if inflater.eof:  # A gzip stream may have several members.
                inflater = zlib.decompressobj(wbits=31)
            try:
                piece = inflater.decompress(pending, _INFLATE_STEP)
            except zlib.error:
                raise invalid("the body is not valid gzip") from None
            pending = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            more = bool(pending) or (len(piece) == _INFLATE_STEP and not inflater.eof)
            yield piece
    if not inflater.eof:
        raise invalid("the gzip body is cut short")


class Registration(msgspec.Struct, frozen=True):
    """What a client last pulled, which is what its socket is sent (§8.1)."""

    wire: int
    schema_version: int
    subscriptions: list[tuple[str, str, ScopeLists]]
    """Each one's id, table and requested scopes."""


class Request(NamedTuple):
    """A sync request, decoded and within the limits."""

    wire: int
    header: ReqHeader
    commits: list[PushCommit]
    pull: PullHeader | None
    subscriptions: list[Subscription]

    def registration(self) -> Registration:
        wanted = [(subscription.id, subscription.table, subscription.scopes) for subscription in self.subscriptions]
        return Registration(self.wire, self.header.schema_version, wanted)


def decode_request(body: bytes | bytearray, limits: Limits) -> Request:
    operations = subscriptions = subscription_bytes = others = 0

    def admit(frame_type: int, payload: memoryview) -> None:
        nonlocal operations, subscriptions, subscription_bytes, others
        if frame_type == PushCommit.TYPE:
            operations += PushCommit.count_operations(payload)
            if operations > limits.request_operations:
                message = f"the request has more than {limits.request_operations} operations"
                raise SyncError("sync.too_many_operations", message)
        elif frame_type == Subscription.TYPE:
            subscriptions, subscription_bytes = subscriptions + 1, subscription_bytes + len(payload)
            if subscriptions > limits.subscriptions or subscription_bytes > limits.subscription_bytes:
                raise _too_many_subscriptions(limits)
        elif (others := others + 1) > MAX_UNKNOWN_FRAMES + 2:
            raise invalid(f"the request has more than {MAX_UNKNOWN_FRAMES} unknown frames")

    message = decode_message(body, admit)
    header = message.frames[0]
    if not isinstance(header, ReqHeader):
        raise invalid("the body is a response, not a request")
    return Request(
        message.wire,
        header,
        [frame for frame in message.frames if isinstance(frame, PushCommit)],
        next((frame for frame in message.frames if isinstance(frame, PullHeader)), None),
        [frame for frame in message.frames if isinstance(frame, Subscription)],
    )


def _too_many_subscriptions(limits: Limits) -> SyncError:
    most = f"{limits.subscriptions} subscriptions or {limits.subscription_bytes} bytes of them"
    return SyncError("sync.invalid_subscription", f"the request has more than {most}")


def check_client_id(client_id: str) -> None:
    if not client_id or is_too_long(client_id) or client_id.startswith(_COMMAND_CLIENT_PREFIX):
        raise SyncError("sync.invalid_client_id", f"the client id is reserved, or not 1 to {MAX_KEY_BYTES} bytes long")


def check_pull(request: Request, schema: Schema, limits: Limits) -> bytes:
    """Validates the pull half (§1.7), and returns its registration as stored."""
    if request.pull and not request.pull.accept & (ACCEPT_INLINE | ACCEPT_EXTERNAL):
        raise invalid("accept must allow rows segments")
    if len({subscription.id for subscription in request.subscriptions}) < len(request.subscriptions):
        raise SyncError("sync.invalid_subscription", "two subscriptions have the same id")
    for subscription in request.subscriptions:
        table = schema.table(subscription.table, request.header.schema_version)
        if table is None:
            raise SyncError("sync.unknown_table", "a subscription names a table that the server does not have")
        if not subscription.scopes.keys() <= table.variables.keys():
            raise SyncError("sync.invalid_subscription", "a subscription names a scope that its table does not declare")
        if any(ANY in values for values in subscription.scopes.values()):
            raise SyncError("sync.invalid_subscription", "a subscription cannot request '*'")
    registration = msgspec.json.encode(request.registration())
    if len(registration) > min(limits.subscription_bytes, 1_500_000):  # One D1 row holds it.
        raise _too_many_subscriptions(limits)
    return registration


def taken_client_id() -> SyncError:
    return SyncError("sync.invalid_client_id", "this client id belongs to another actor")
