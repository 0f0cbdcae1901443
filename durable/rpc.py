"""The routes from the Worker to the object. A call rides in one header of a request that the Worker builds afresh.

A new route is declared here, and served by a function in partition/routes.py.

During a deploy, new Workers call old objects. Adding a field with a default is safe, because an old object
ignores it. Anything that an old object must not ignore needs a new version or route, which it answers with a
retryable error.
"""

import base64
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar, cast, get_args

import msgspec

from durable.app.mutations import Change
from durable.identity import Identity
from durable.protocol.verdict import Verdict

A = TypeVar("A", bound=tuple[Any, ...])
R = TypeVar("R")

CALL_HEADER = "x-durable-call"
CALL_VERSION = 1
JSON = "application/json"
MSGPACK = "application/msgpack"


class Call(msgspec.Struct, omit_defaults=True):
    """What the header holds."""

    version: int
    route: str
    identity: Identity
    gzip: bool = False
    """Whether the body is compressed."""
    length: int | None = None
    """The body's declared length."""
    subject: str = ""
    detail: str = ""
    """The route's first and second argument, as text."""
    origin: str = ""
    """The start of this server's URLs, as the client reached it."""

    def encode(self) -> str:
        return base64.b64encode(msgspec.json.encode(self)).decode()


_decoder = msgspec.json.Decoder(Call)


def decode_call(header: str) -> Call:
    call = _decoder.decode(base64.b64decode(header))
    if call.version != CALL_VERSION:
        raise ValueError(f"this object does not know version {call.version} of the Worker's call")
    return call


class Encoded(NamedTuple):
    """A result that the Worker passes on as it is. Any other travels as JSON."""

    body: bytes
    content_type: str


class Route(Generic[A, R]):
    """Takes the types of its arguments, a tuple of at most two, and of its result. All else goes in the body."""

    def __init__(self, name: str) -> None:
        self.name = name

    def call(
        self, identity: Identity, arguments: A, *, gzip: bool = False, length: int | None = None, origin: str = ""
    ) -> Call:
        subject, detail, *_ = *map(str, arguments), "", ""
        return Call(CALL_VERSION, self.name, identity, gzip, length, subject, detail, origin)

    def arguments_of(self, call: Call) -> A:
        kinds = get_args(self._types[0])
        return cast(A, tuple([kind(text) for kind, text in zip(kinds, (call.subject, call.detail), strict=False)]))

    def result_of(self, encoded: Encoded) -> R:
        kind = self._types[1]
        return cast(R, encoded if kind is Encoded else msgspec.json.decode(encoded.body, type=kind))

    @cached_property
    def _types(self) -> tuple[Any, ...]:
        return get_args(vars(self)["__orig_class__"])


class ServerCommit(msgspec.Struct):
    """The body of COMMIT."""

    key: str
    schema_version: int
    changes: list[Change]


class _Asked(msgspec.Struct, tag=True):
    """The base of what the app's own code asks in the body of ACCESS."""

    schema_version: int
    if_exists: bool
    """Whether to refuse rather than create the partition."""


class Get(_Asked):
    """Gives a row's version and values, or None."""

    table: str
    row_id: str


class Select(_Asked):
    """Gives rows as Get does, or with no `limit` their count and sum."""

    table: str
    positions: tuple[int, ...]
    choices: tuple[frozenset[Any], ...]
    through: str | None
    after: str | None = None
    limit: int | None = None
    summed: int | None = None


class RunQuery(_Asked):
    """Gives the reply that a client would get."""

    name: str
    params: Any


class RunCommand(_Asked):
    """Gives the verdict, and whether it was a stored one."""

    name: str
    params: Any
    key: str


class CommitChanges(_Asked):
    """The same. With `returning`, the verdict's result is the rows as they are stored."""

    key: str
    changes: list[Change]
    returning: bool


Asked = Get | Select | RunQuery | RunCommand | CommitChanges


SYNC = Route[tuple[()], Encoded]("sync")
OPERATIONS = Route[tuple[()], Encoded]("operations")
REALTIME = Route[tuple[str], None]("realtime")
"""Takes a client id, and opens a socket."""
WATCH = Route[tuple[()], None]("watch")
"""Opens a socket."""
SEGMENT = Route[tuple[str, str], str]("segment")
"""Takes a segment's id and the requested scopes as JSON, and gives its key in R2."""
SIGNED_SEGMENT = Route[tuple[str, str], str]("signed-segment")
"""The same, with the digest of the scopes that a signed URL names."""
BLOB = Route[tuple[str], None]("blob")
"""Takes a blob's id, and fails unless the actor may download it."""
EXPECT_BLOB = Route[tuple[str, str], str | None]("expect-blob")
"""Takes a blob's id and any declared size before its upload, and gives the epoch. The first release gives none."""
CONFIRM_BLOB = Route[tuple[str, str], None]("confirm-blob")
"""Takes the blob's id and that epoch, after the upload."""
SETTLE_BLOB = Route[tuple[str], None]("settle-blob")
"""Takes the blob's id, after an upload that failed or did not declare its size."""
COMMIT = Route[tuple[()], tuple[Verdict, bool]]("commit")
"""Gives the verdict, and whether it was a stored one."""
ACCESS = Route[tuple[()], Encoded]("access")
"""Its answer is MessagePack: the kind of a read's misuse or None, and the result."""
ACCESS_CHANGED = Route[tuple[()], None]("access-changed")
REVOKE_LEASE = Route[tuple[str], bool]("revoke-lease")
RETRY_REACTION = Route[tuple[str, int], bool]("retry-reaction")
"""Takes the reaction's key and its commit's number."""
ROTATE_EPOCH = Route[tuple[()], str]("rotate-epoch")
SET_QUOTA = Route[tuple[str], None]("set-quota")
"""Takes a Quota as JSON, or null."""
ANNOUNCE = Route[tuple[str, str], None]("announce")
"""For the waker. Takes the digest of the app's schedules, and the objects' binding."""
WAKE = Route[tuple[str, int], None]("wake")
"""Takes that digest, and the time since which the app has had them."""
RECORD = Route[tuple[str, str], Encoded]("record")
"""For the record of admin actions. Takes "begin", "end", "list" or "suspended", and JSON."""
ADMIN = Route[tuple[str, str], Encoded]("admin")
"""Takes the name of an action in partition/admin/actions.py, and MSGPACK, or nothing for JSON."""
