"""HS256 JSON Web Tokens, and the claims that make an identity."""

import base64
import hmac
import math
from collections.abc import Mapping
from typing import Any

import msgspec

from durable.identity import Identity
from durable.protocol import jsontext

SECRET_VARIABLE = "SYNC_JWT_SECRET"
MAX_TOKEN_LENGTH = 100_000
_HEADER = b'{"alg":"HS256","typ":"JWT"}'


def to_base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def from_base64url(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")


def decode_part(part: str) -> dict[str, Any]:
    value = jsontext.parse(from_base64url(part).decode())
    if not isinstance(value, dict):
        raise ValueError("a part of the token is not a JSON object")
    return value


def _signature(signed: str, secret: str) -> str:
    return to_base64url(hmac.digest(secret.encode(), signed.encode(), "sha256"))


def sign(claims: Mapping[str, object], secret: str) -> str:
    signed = f"{to_base64url(_HEADER)}.{to_base64url(msgspec.json.encode(claims))}"
    return f"{signed}.{_signature(signed, secret)}"


def verify(token: str, secret: str) -> dict[str, Any]:
    """The claims of a token that `secret` signed. Raises ValueError. Nothing is parsed before the signature holds."""
    if len(token) > MAX_TOKEN_LENGTH or not token.isascii():
        raise ValueError("the token is too long or not ASCII")
    signed, _, signature = token.rpartition(".")
    if not secret or not hmac.compare_digest(signature, _signature(signed, secret)):
        raise ValueError("the token's signature is wrong")
    header, claims = map(decode_part, signed.split("."))
    if header.get("alg") != "HS256" or "crit" in header:
        raise ValueError("the token is not plain HS256")
    return claims


def _time_ms(claims: Mapping[str, Any], name: str) -> int:
    seconds = claims.get(name)
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise ValueError(f"the token has no numeric {name} claim")
    return math.floor(max(min(seconds, 2**42), 0) * 1000)


def identity_of(claims: Mapping[str, Any], now_ms: int) -> Identity:
    """Raises ValueError for claims that have expired, are not valid yet, or have the wrong shape."""
    expires_at = _time_ms(claims, "exp")
    if now_ms >= expires_at:
        raise ValueError("the token has expired")
    if "nbf" in claims and now_ms < _time_ms(claims, "nbf"):
        raise ValueError("the token is not valid yet")
    try:
        given = msgspec.convert(claims.get("scopes", {}), dict[str, str | list[str]])
    except msgspec.ValidationError:
        raise ValueError("the token's scopes claim must map each variable to a list of strings") from None
    scopes = {variable: [values] if isinstance(values, str) else values for variable, values in given.items()}
    others = {name: value for name, value in claims.items() if name not in ("sub", "partition", "scopes", "exp")}
    return Identity(claims.get("sub", ""), claims.get("partition", ""), scopes, expires_at, others)
