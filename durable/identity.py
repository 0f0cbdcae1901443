"""Who a request is from."""

from typing import Any

import msgspec

from durable.limits import MAX_KEY_BYTES, MAX_PARTITION_BYTES

SIGNED_ACTOR = "signed-url"
"""Stands for whoever holds a signed URL."""


class Identity(msgspec.Struct, frozen=True, omit_defaults=True):
    """What an `authenticate` hook returns. Only the Worker makes one; the object trusts it."""

    actor: str
    partition: str
    scopes: dict[str, list[str]] = {}
    """Scope variable to allowed values, "*" for all. An app's scope resolver takes precedence."""
    expires_at_ms: int | None = None
    claims: dict[str, Any] = {}
    """JSON values for the app's hooks."""

    def __post_init__(self) -> None:
        for name, most in (("actor", MAX_KEY_BYTES), ("partition", MAX_PARTITION_BYTES)):
            value = getattr(self, name)
            if not isinstance(value, str) or not 0 < len(value.encode()) <= most:
                raise ValueError(f"the {name} must be text of 1 to {most} bytes")
