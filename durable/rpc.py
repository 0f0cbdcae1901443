"""The message from the Worker to the object. It rides in one header of a request that the Worker builds afresh.

During a deploy, new Workers call old objects. Adding a field with a default is safe, because an old object
ignores it. Anything that an old object must not ignore needs a new version or route, which it answers with a
retryable error.
"""

import base64

import msgspec

from durable.app.mutations import Change
from durable.identity import Identity

CALL_HEADER = "x-durable-call"
CALL_VERSION = 1


class Call(msgspec.Struct, omit_defaults=True):
    version: int
    route: str
    identity: Identity
    gzip: bool = False
    """Whether the body is compressed."""
    length: int | None = None
    """The body's declared length."""
    subject: str = ""
    """What the route is about, such as a client id."""
    detail: str = ""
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


class ServerCommit(msgspec.Struct):
    """The body of the Worker's call."""

    key: str
    schema_version: int
    changes: list[Change]


MSGPACK = "application/msgpack"
