"""The tokens of signed URLs (§5.4, §5.9.5)."""

import hashlib
import hmac
from typing import Any, NamedTuple

import msgspec

from durable.auth.tokens import from_base64url, to_base64url
from durable.protocol.errors import SyncError

SECRET_VARIABLE = "SYNC_URL_SECRET"
MAX_TOKEN_LENGTH = 2000
_BLOCK = 32


class Link(NamedTuple):
    url: str
    expires_at_ms: int


class Signer:
    def __init__(self, secret: str) -> None:
        # A key of its own, so that the secret may be one that also signs JWTs.
        self._key = hmac.digest(secret.encode(), b"durable-edge-sync signed URLs", "sha256")

    def link(self, url: str, partition: str, claims: dict[str, object], expires_at_ms: int) -> Link:
        expires = expires_at_ms // 1000
        payload = msgspec.json.encode({"v": 1, **claims, "aud": self._conceal(partition), "exp": expires})
        return Link(f"{url}?st={to_base64url(payload)}.{to_base64url(self._mac(payload))}", expires * 1000)

    def verify(self, token: str, claim: str, subject: str, now_ms: int, refusal: str) -> tuple[str, dict[str, Any]]:
        """The partition and claims of a live token whose `claim` names `subject`. Raises the code `refusal`."""
        try:
            payload, signature = map(from_base64url, token[:MAX_TOKEN_LENGTH].split("."))
        except ValueError:
            payload = signature = b""
        if hmac.compare_digest(signature, self._mac(payload)):
            claims = msgspec.json.decode(payload)
            if claims.get(claim) == subject and now_ms < claims["exp"] * 1000:
                return self._reveal(claims["aud"]), claims
        raise SyncError(refusal, "the signed URL is not valid, or has expired")

    def _mac(self, data: bytes) -> bytes:
        return hmac.digest(self._key, data, "sha256")

    def _conceal(self, partition: str) -> str:
        """The Worker must find the partition from a token, and a client must not. So the name is enciphered."""
        name = partition.encode() + b"\x01"
        name += bytes(-len(name) % _BLOCK)
        nonce = self._mac(b"nonce:" + name)[:16]
        return to_base64url(nonce + self._mask(nonce, name))

    def _reveal(self, audience: str) -> str:
        data = from_base64url(audience)
        return self._mask(data[:16], data[16:]).rstrip(b"\0")[:-1].decode()

    def _mask(self, nonce: bytes, data: bytes) -> bytes:
        stream = hashlib.shake_256(self._mac(b"stream:" + nonce)).digest(len(data))
        return bytes(a ^ b for a, b in zip(data, stream, strict=True))
