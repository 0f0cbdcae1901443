"""HS256 JSON Web Tokens, and the claims that make an identity."""

import base64
import hmac
import math
from collections.abc import Callable, Mapping
from typing import Any

import jwt
import msgspec
from jwt.algorithms import HMACAlgorithm

from durable.identity import Identity
from durable.protocol import jsontext

SECRET_VARIABLE = "SYNC_JWT_SECRET"
MAX_TOKEN_LENGTH = 100_000
MAX_LEEWAY_SECONDS = 300


class _AnySecret(HMACAlgorithm):
    """Takes any text but none as the secret.

    PyJWT refuses one that looks like a PEM key or a JWK, lest a token choose between HS256 and RS256. Here it cannot.
    """

    def prepare_key(self, key: str | bytes) -> bytes:
        return key.encode() if key and isinstance(key, str) else super().prepare_key(key)


_HMAC = _AnySecret(HMACAlgorithm.SHA256)
_HS256 = jwt.PyJWS([])
_HS256.register_algorithm("HS256", _HMAC)


def to_base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def from_base64url(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")


def refusal(cause: str, advice: str = "") -> ValueError:
    """The client is told the cause. The advice names the server's settings, and only `durable token` shows it."""
    error = ValueError(cause)
    if advice:
        error.add_note(advice)
    return error


def leeway_ms(seconds: float) -> int:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 <= seconds <= MAX_LEEWAY_SECONDS:
        raise ValueError(f"leeway_seconds must be a number from 0 to {MAX_LEEWAY_SECONDS}")
    return int(seconds * 1000)


def read(token: str, decode: Callable[..., dict[str, Any]], **options: Any) -> dict[str, Any]:
    """Calls one of PyJWT's decoders. Raises ValueError for whatever is wrong with the token.

    A context manager that changes the error would leave each refused request for the collector.
    """
    if len(token) > MAX_TOKEN_LENGTH or not token.isascii():
        raise ValueError("the token is too long or not ASCII")
    try:
        return decode(token, **options)
    except jwt.InvalidSignatureError:
        raise ValueError("the token's signature is wrong") from None
    except jwt.PyJWTError as error:
        raise ValueError(f"the token is not valid: {error}") from None


def sign(claims: Mapping[str, object], secret: str) -> str:
    return _HS256.encode(msgspec.json.encode(claims), secret, "HS256")


def _decode_if_signed(token: str, secret: str) -> dict[str, Any]:
    """PyJWT would first parse a stranger's token, a character at a time."""
    signed, _, signature = token.rpartition(".")
    expected = to_base64url(_HMAC.sign(signed.encode(), _HMAC.prepare_key(secret)))
    if not hmac.compare_digest(signature.rstrip("="), expected):
        raise jwt.InvalidSignatureError
    return _HS256.decode_complete(token, secret, ["HS256"])


def verify(token: str, secret: str) -> dict[str, Any]:
    """The claims of a token that `secret` signed. Raises ValueError.

    `identity_of` checks the times, since PyJWT would read Python's clock, which is wrong in a Worker.
    """
    parts = read(token, _decode_if_signed, secret=secret)
    claims = jsontext.parse(parts["payload"].decode())
    if not isinstance(claims, dict) or "crit" in parts["header"]:
        raise ValueError("the token is not a plain JWT")
    return claims


def _time_ms(claims: Mapping[str, Any], name: str) -> int:
    seconds = claims.get(name)
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise ValueError(f"the token has no numeric {name} claim")
    return math.floor(max(min(seconds, 2**42), 0) * 1000)


def identity_of(claims: Mapping[str, Any], now_ms: int, leeway_ms: int = 0) -> Identity:
    """Raises ValueError for claims that have expired, are not valid yet, or have the wrong shape."""
    expires_at = _time_ms(claims, "exp") + leeway_ms
    if now_ms >= expires_at:
        raise refusal("the token has expired", f"That was {(now_ms - expires_at) / 1000:,.0f} s ago")
    if "nbf" in claims and (early_ms := _time_ms(claims, "nbf") - leeway_ms - now_ms) > 0:
        advice = f"It will be in {early_ms / 1000:,.0f} s. Where clocks differ, set leeway_seconds"
        raise refusal("the token is not valid yet", advice)
    try:
        given = msgspec.convert(claims.get("scopes", {}), dict[str, str | list[str] | dict[str, str | list[str]]])
    except msgspec.ValidationError:
        raise ValueError(
            "the token's scopes claim must map each variable to a list of strings, or to the role for each value"
        ) from None
    scopes = {variable: [values] if isinstance(values, str) else values for variable, values in given.items()}
    others = {name: value for name, value in claims.items() if name not in ("sub", "partition", "scopes", "exp")}
    return Identity(claims.get("sub", ""), claims.get("partition", ""), scopes, expires_at, others)
