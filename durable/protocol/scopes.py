"""Scope algebra: what a subscription receives and what an actor may write (§3)."""

import hashlib
from collections.abc import Collection, Mapping

import msgspec

from durable.protocol.binary import utf16_order

ANY = "*"
ScopeLists = dict[str, list[str]]
ScopeSets = dict[str, frozenset[str]]
Granted = Mapping[str, Collection[str] | Mapping[str, str | Collection[str]]]
"""Each variable's values, or for each value the actor's role or roles there."""
MINE = "@mine"
"""Where the app allows it, a requested value that stands for all that the actor holds."""


def as_sets(scopes: Mapping[str, Collection[str]]) -> ScopeSets:
    return {variable: frozenset(values) for variable, values in scopes.items()}


def effective_scopes(requested: ScopeLists, allowed: ScopeSets) -> ScopeLists | None:
    """Requested ∩ allowed, or None when the subscription is revoked (§3.2)."""
    effective = {}
    for variable, values in requested.items():
        held = allowed.get(variable, frozenset())
        effective[variable] = [value for value in dict.fromkeys(values) if ANY in held or value in held]
    return effective if effective and all(effective.values()) else None


def matches(effective: ScopeSets, stored: Mapping[str, str]) -> bool:
    return all(stored.get(variable) in values for variable, values in effective.items())


def canonical_json(scopes: Mapping[str, Collection[str]]) -> bytes:
    """§11.2."""
    ordered = {key: sorted(set(scopes[key]), key=utf16_order) for key in sorted(scopes, key=utf16_order)}
    return msgspec.json.encode(ordered)


def scope_digest(scopes: Mapping[str, Collection[str]]) -> str:
    return hashlib.sha256(canonical_json(scopes)).hexdigest()
