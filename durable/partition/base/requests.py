"""A sync request's frames, within the app's limits."""

from functools import partial
from typing import NamedTuple

import msgspec

from durable.app.writes import is_too_long
from durable.limits import MAX_KEY_BYTES, MIB, Limits
from durable.partition.base.bodies import decode_within
from durable.partition.memory.reservation import BodyMemory
from durable.protocol.bases import BASES_FRAME
from durable.protocol.binary import U32, Buffer, Reader
from durable.protocol.envelope import decode_message
from durable.protocol.errors import SyncError, invalid
from durable.protocol.frame import UnknownFrame
from durable.protocol.requests import ACCEPT_EXTERNAL, ACCEPT_INLINE, PullHeader, PushCommit, ReqHeader, Subscription
from durable.protocol.scopes import ANY, ScopeLists
from durable.schema.schema import Schema
from durable.storage.clients import COMMAND_PREFIX

MAX_UNKNOWN_FRAMES = 100
MAX_COMMIT_ID_BYTES = 4 * MIB
"""Of all a request's commit ids, which its reply repeats however long they are."""
_OPERATION_BYTES, _SUBSCRIPTION_BYTES, _SCOPE_VALUE_BYTES = 800, 3000, 250
"""What each takes in memory while its request is served."""


class Registration(msgspec.Struct, frozen=True):
    """What a client last pulled, which is what its socket is sent (§8.1)."""

    wire: int
    schema_version: int
    subscriptions: list[tuple[str, str, ScopeLists]]
    """Each one's id, table and requested scopes."""

    @property
    def memory_bytes(self) -> int:
        return sum([_subscription_bytes(name, scopes) for name, _, scopes in self.subscriptions])


def _subscription_bytes(name: str, scopes: ScopeLists) -> int:
    values = [value for each in scopes.values() for value in each]
    return _SUBSCRIPTION_BYTES + _SCOPE_VALUE_BYTES * len(values) + 4 * (len(name) + sum(map(len, values)))


class Request(NamedTuple):
    """A sync request, decoded and within the limits."""

    wire: int
    header: ReqHeader
    commits: list[PushCommit]
    pull: PullHeader | None
    subscriptions: list[Subscription]
    bases: Buffer | None = None
    """The payload of the Python client's frame."""

    def registration(self) -> Registration:
        wanted = [(subscription.id, subscription.table, subscription.scopes) for subscription in self.subscriptions]
        return Registration(self.wire, self.header.schema_version, wanted)


class _KeyReader(Reader):
    """For frames whose texts are keys. One that is too long to be accepted is cut, so that it takes no memory."""

    __slots__ = ()

    def text(self) -> str:
        if self.at + U32.size <= self.end and U32.unpack_from(self.data, self.at)[0] > 2 * MAX_KEY_BYTES:
            return str(self.blob()[: 2 * MAX_KEY_BYTES], "utf-8", "replace")
        return Reader.text(self)


class _CommitReader(_KeyReader):
    """A commit's id stays whole, for its result."""

    __slots__ = ()

    def name(self, field: str) -> str:
        if not (value := Reader.text(self)):
            raise invalid(f"{field} is empty")
        return value


async def take_request(body: bytearray, limits: Limits, memory: BodyMemory) -> Request:
    def size_of(request: Request) -> int:
        size = len(body)
        for each in request.subscriptions:
            size += _subscription_bytes(each.id, each.scopes)
            size += 4 * len(each.params or "") + 4 * len(each.bootstrap_state or "")
        for commit in request.commits:
            size += 6 * len(commit.client_commit_id)
            for operation in commit.operations:
                size += _OPERATION_BYTES + 4 * len(operation.row_id) + 4 * len(operation.table)
        return size

    return await decode_within(memory, partial(decode_request, body, limits), size_of)


def decode_request(body: bytes | bytearray, limits: Limits) -> Request:
    operations = commit_id_bytes = subscriptions = subscription_bytes = others = 0

    def admit(frame_type: int, payload: memoryview) -> Reader:
        nonlocal operations, commit_id_bytes, subscriptions, subscription_bytes, others
        is_long = len(payload) > 2 * MAX_KEY_BYTES
        if frame_type == PushCommit.TYPE:
            operations += PushCommit.count_operations(payload)
            if operations > limits.request_operations:
                message = f"the request has more than {limits.request_operations} operations"
                raise SyncError("sync.too_many_operations", message)
            if is_long and (commit_id_bytes := commit_id_bytes + Reader(payload).u32()) > MAX_COMMIT_ID_BYTES:
                raise invalid(f"the request's commit ids have more than {MAX_COMMIT_ID_BYTES} bytes")
            return _CommitReader(payload) if is_long else Reader(payload)
        if frame_type == Subscription.TYPE:
            subscriptions, subscription_bytes = subscriptions + 1, subscription_bytes + len(payload)
            if subscriptions > limits.subscriptions or subscription_bytes > limits.subscription_bytes:
                raise _too_many_subscriptions(limits)
        elif (others := others + 1) > MAX_UNKNOWN_FRAMES + 2:
            raise invalid(f"the request has more than {MAX_UNKNOWN_FRAMES} unknown frames")
        return _KeyReader(payload) if is_long and frame_type == ReqHeader.TYPE else Reader(payload)

    message = decode_message(body, admit)
    header, *frames = message.frames
    if not isinstance(header, ReqHeader):
        raise invalid("the body is a response, not a request")
    commits, wanted, pull, bases = [], [], None, None
    for frame in frames:
        if isinstance(frame, PushCommit):
            commits.append(frame)
        elif isinstance(frame, Subscription):
            wanted.append(frame)
        elif isinstance(frame, PullHeader):
            pull = frame
        elif bases is None and isinstance(frame, UnknownFrame) and frame.frame_type == BASES_FRAME:
            bases = frame.payload
    return Request(message.wire, header, commits, pull, wanted, bases)


def _too_many_subscriptions(limits: Limits) -> SyncError:
    most = f"{limits.subscriptions} subscriptions or {limits.subscription_bytes} bytes of them"
    return SyncError("sync.invalid_subscription", f"the request has more than {most}")


def check_client_id(client_id: str) -> None:
    if not client_id or is_too_long(client_id) or client_id.startswith(COMMAND_PREFIX):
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
