"""Taking a request in: its bytes, within the isolate's memory, and its frames, within the app's limits."""

import zlib
from collections.abc import AsyncIterator, Callable
from types import TracebackType
from typing import NamedTuple, Self

import msgspec

from durable.limits import MAX_KEY_BYTES, Limits
from durable.partition.proposal import is_too_long
from durable.protocol.envelope import decode_message
from durable.protocol.errors import SyncError, invalid
from durable.protocol.requests import ACCEPT_EXTERNAL, ACCEPT_INLINE, PullHeader, PushCommit, ReqHeader, Subscription
from durable.protocol.scopes import ANY, ScopeLists
from durable.schema.schema import Schema

SHARED_BODY_BYTES = 20 * 1024 * 1024
"""What the large requests of all partitions in one isolate may hold together."""
SMALL_BODY_BYTES = 8 * 1024
"""A request this small is always let in. `Limits.open_rounds` bounds how many."""
MEDIUM_BODY_BYTES = 1024 * 1024
MEDIUM_RESERVE_BYTES = 4 * 1024 * 1024
"""Extra room that only requests of medium size may use, so that slow large uploads do not shut them out."""
HOLD_MS = 120_000
"""A hold lapses after this, since an object that is reset never gets to release its own."""
MAX_UNKNOWN_FRAMES = 100
_INFLATE_STEP = 256 * 1024
_COMMAND_CLIENT_PREFIX = '["remote-command",'


def too_large(limits: Limits) -> SyncError:
    return invalid(f"the request is larger than {limits.request_bytes} bytes", status=413)


class Hold:
    """One request's share of the isolate's memory."""

    def __init__(self, holds: dict["Hold", int], now: Callable[[], int]) -> None:
        self._holds = holds
        self._now = now
        self._size = 0

    def grow_to(self, size: int) -> None:
        if size <= SMALL_BODY_BYTES:
            return
        now = self._now()
        for hold in [hold for hold, since in self._holds.items() if now - since > HOLD_MS]:
            del self._holds[hold]
        others = sum(hold._size for hold in self._holds if hold is not self)
        if others and others + size > SHARED_BODY_BYTES + (MEDIUM_RESERVE_BYTES if size <= MEDIUM_BODY_BYTES else 0):
            raise SyncError("sync.rate_limited", "the server is busy with other large requests")
        self._size, self._holds[self] = size, now

    def release(self) -> None:
        self._holds.pop(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.release()


async def read_body(chunks: AsyncIterator[bytes], gzip: bool, limits: Limits, hold: Hold) -> bytearray:
    body = bytearray()
    inflater = zlib.decompressobj(wbits=31)
    received = 0
    async for chunk in chunks:
        received += len(chunk)
        if received > limits.request_bytes:
            raise too_large(limits)
        pending, more = chunk, bool(chunk)
        while more:
            if gzip:
                if inflater.eof:  # A gzip stream may have several members.
                    inflater = zlib.decompressobj(wbits=31)
                try:
                    piece = inflater.decompress(pending, _INFLATE_STEP)
                except zlib.error:
                    raise invalid("the body is not valid gzip") from None
                pending = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                more = bool(pending) or (len(piece) == _INFLATE_STEP and not inflater.eof)
            else:
                piece, more = pending, False
            if len(body) + len(piece) > limits.request_bytes:
                raise too_large(limits)
            hold.grow_to(len(body) + len(piece))
            body += piece
    if gzip and not inflater.eof:
        raise invalid("the gzip body is cut short")
    return body


class Registration(msgspec.Struct, frozen=True):
    """What a client last pulled, which is what its socket is sent (§8.1)."""

    wire: int
    schema_version: int
    subscriptions: list[tuple[str, str, ScopeLists]]
    """Each one's id, table and requested scopes."""


class Request(NamedTuple):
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
