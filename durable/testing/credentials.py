"""Tokens for a test's devices."""

from collections.abc import Mapping

from durable.app import App
from durable.auth import tokens
from durable.auth.trial_scopes import trial_scopes
from durable.protocol.scopes import Granted

SECRET = "a secret that only this test server knows"


def bearer(
    app: App, partition: str, actor: str, scopes: Granted | None, now: float, claims: Mapping[str, object] = {}
) -> dict[str, str]:
    """The header for an hour's token. In an app with permits, the claim `role` is also its role in the scopes."""
    role = claims.get("role")
    allowed = trial_scopes(app, scopes, [role] if isinstance(role, str) else [])
    given = {**claims, "sub": actor, "partition": partition, "scopes": allowed, "exp": now + 3600}
    return {"authorization": f"Bearer {tokens.sign(given, SECRET)}"}
