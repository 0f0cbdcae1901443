"""Tokens for a test's devices."""

from collections.abc import Mapping, Sequence

from durable.auth import tokens
from durable.schema.schema import Schema

SECRET = "a secret that only this test server knows"


def bearer(
    schema: Schema,
    partition: str,
    actor: str,
    scopes: Mapping[str, Sequence[str]] | None,
    now: float,
    claims: Mapping[str, object] = {},
) -> dict[str, str]:
    """The header for an hour's token, with every scope unless given some."""
    allowed = {variable: ["*"] for variable in schema.variables} if scopes is None else scopes
    given = {**claims, "sub": actor, "partition": partition, "scopes": allowed, "exp": now + 3600}
    return {"authorization": f"Bearer {tokens.sign(given, SECRET)}"}
