"""What a reaction planner returns, and what a handler is given (§6.9)."""

import math
import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any, TypeVar

import msgspec

MAX_REACTIONS = 100
MAX_KEY_BYTES = 256
MAX_PAYLOAD_BYTES = 65_536
MAX_PAYLOAD_DEPTH = 16
MAX_ATTEMPTS = 100
TYPE_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9._:-]{0,127}")

T = TypeVar("T")


class Reaction:
    """Work to do once the commit is stored. `key` tells it from the commit's others, and `payload` is plain JSON.

    With `at`, it is not tried before that time.
    """

    def __init__(
        self,
        type: str,
        key: str,
        payload: object = None,
        *,
        version: int = 1,
        max_attempts: int = 10,
        at: datetime | None = None,
    ) -> None:
        if not isinstance(key, str) or not 0 < len(key.encode()) <= MAX_KEY_BYTES:
            raise ValueError(f"a reaction's key must be text of 1 to {MAX_KEY_BYTES} bytes")
        if not _is_within(version, 2**31 - 1) or not _is_within(max_attempts, MAX_ATTEMPTS):
            raise ValueError(f"a reaction needs a positive 32-bit version, and 1 to {MAX_ATTEMPTS} attempts")
        if not _is_plain(payload, 0) or len(encoded := msgspec.json.encode(payload)) > MAX_PAYLOAD_BYTES:
            limits = f"{MAX_PAYLOAD_DEPTH} levels and {MAX_PAYLOAD_BYTES} bytes"
            raise ValueError(f"a reaction's payload must be plain JSON of at most {limits}")
        self.type, self.key, self.version, self.max_attempts = type, key, version, max_attempts
        self._payload = encoded.decode()
        if at is not None and not (isinstance(at, datetime) and at.utcoffset() is not None):
            raise ValueError("a reaction's time must be a datetime with an offset")
        self.at = at


class Delivery(msgspec.Struct, frozen=True, kw_only=True):
    """One attempt at a reaction. There may be several, even after one has succeeded."""

    payload: Any
    version: int
    idempotency_key: str
    """The same in every attempt. Pass it to the system that you call."""
    attempt: int
    max_attempts: int
    partition: str
    commit_seq: int
    key: str
    client_id: str
    client_commit_id: str
    env: Any
    """The Worker's env, with its secrets and bindings."""

    def payload_as(self, type: type[T]) -> T:
        """The payload as a struct, or any other type that msgspec knows. Raises msgspec.ValidationError."""
        return msgspec.convert(self.payload, type)


def checked(planned: Iterable[Reaction] | None) -> list[Reaction]:
    found: dict[str, Reaction] = {}
    for reaction in planned or ():
        if not isinstance(reaction, Reaction) or reaction.key in found or len(found) == MAX_REACTIONS:
            raise ValueError(f"a commit may plan at most {MAX_REACTIONS} Reactions, each with a key of its own")
        found[reaction.key] = reaction
    return list(found.values())


def payload_of(reaction: Reaction) -> str:
    """As JSON."""
    return reaction._payload


def _is_within(number: object, most: int) -> bool:
    return type(number) is int and 1 <= number <= most


def _is_plain(value: object, depth: int) -> bool:
    if isinstance(value, dict | list | tuple):
        if depth == MAX_PAYLOAD_DEPTH or (isinstance(value, dict) and not all(isinstance(key, str) for key in value)):
            return False
        return all(_is_plain(item, depth + 1) for item in (value.values() if isinstance(value, dict) else value))
    return math.isfinite(value) if isinstance(value, float) else value is None or isinstance(value, str | int)
