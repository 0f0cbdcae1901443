"""Who a request is from."""

import math
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

import msgspec
from msgspec.structs import force_setattr

from durable.limits import MAX_KEY_BYTES, MAX_PARTITION_BYTES
from durable.protocol.binary import MAX_SAFE_INTEGER
from durable.schema.columns import render_key

SIGNED_ACTOR = "signed-url"
"""Stands for whoever holds a signed URL."""

_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def normalize_scopes(given: object) -> dict[str, Any]:
    """Each variable's values as the wire spells them. One value may stand without a list. Raises ValueError."""
    if not isinstance(given, dict | Mapping) or not all(isinstance(variable, str) for variable in given):
        raise ValueError("scopes must be a mapping from the names of scope variables to their values")
    scopes: dict[str, Any] = {}
    for variable, held in given.items():
        if _is_plain(held):
            scopes[variable] = held.copy()
            continue
        several = isinstance(held, Iterable) and not isinstance(held, str | bytes)
        values = list(held) if several else [held]
        try:
            plain = msgspec.convert(msgspec.to_builtins(values, builtin_types=[bytes]), list[str | int | bool])
        except (TypeError, msgspec.ValidationError):
            raise ValueError(f"in scopes, the values of {variable!r} must be text or integers") from None
        scopes[variable] = list(map(render_key, plain))
        if isinstance(held, Mapping):
            scopes[variable] = dict(zip(scopes[variable], map(_roles, held.values()), strict=True))
    return scopes


def _is_plain(held: Any) -> bool:
    """As most are, and all that come from the Worker."""
    if type(held) is dict:
        return {*map(type, held), *map(type, held.values())} <= {str}
    return type(held) is list and set(map(type, held)) <= {str}


def _roles(given: Any) -> str | list[str]:
    """Anything else is no role. An app with no permits may pass any dict for its keys."""
    is_list = isinstance(given, list | tuple | set | frozenset)
    values = (each.value if isinstance(each, Enum) else each for each in (given if is_list else [given]))
    roles = [str(each) for each in values if isinstance(each, str)]
    return roles if is_list or not roles else roles[0]


class Identity(msgspec.Struct, frozen=True, omit_defaults=True):
    """What an `authenticate` hook returns. Only the Worker makes one; the object trusts it."""

    actor: str
    partition: str
    scopes: dict[str, Any] = {}
    """Each variable's allowed values, "*" for all, as a list or as a dict to roles. A scope resolver overrides them."""
    expires_at_ms: int | None = None
    claims: dict[str, Any] = {}
    """JSON values for the app's hooks."""

    def __post_init__(self) -> None:
        for name, most in (("actor", MAX_KEY_BYTES), ("partition", MAX_PARTITION_BYTES)):
            value = getattr(self, name)
            if not isinstance(value, str) or not 0 < len(value.encode()) <= most:
                raise ValueError(f"the {name} must be text of 1 to {most} bytes")
        force_setattr(self, "scopes", normalize_scopes(self.scopes))
        if (expiry := self.expires_at_ms) is not None:
            if isinstance(expiry, bool) or not isinstance(expiry, int | float) or expiry != expiry:
                raise ValueError("expires_at_ms must be a number of milliseconds since 1970, or None")
            force_setattr(self, "expires_at_ms", math.floor(max(min(expiry, MAX_SAFE_INTEGER), 0)))
        for name in ("scopes", "claims"):
            try:
                if (value := getattr(self, name)) != {}:
                    _decode_object(msgspec.json.encode(value))
            except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
                raise ValueError(f"the {name} must be a dict that JSON can hold: {error}") from None
