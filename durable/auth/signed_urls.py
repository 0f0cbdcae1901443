"""The tokens of signed URLs (§5.4, §5.9.5)."""

import hmac
from typing import Any, NamedTuple, Protocol

import msgspec

from durable.auth import first_release_urls
from durable.auth.tokens import from_base64url, to_base64url
from durable.protocol.errors import SyncError

SECRET_VARIABLE = "SYNC_URL_SECRET"
MAX_TOKEN_LENGTH = 2000
_NONCE_BYTES = 12
_PADDED_TO = 32


class Link(NamedTuple):
    """A signed URL, and when it expires."""

    url: str
    expires_at_ms: int


class AesGcm(Protocol):
    """The runtime's AES-256-GCM. The tag follows the cipher text."""

    async def encrypt(self, key: bytes, nonce: bytes, data: bytes) -> bytes: ...

    async def decrypt(self, key: bytes, nonce: bytes, data: bytes) -> bytes: ...


class Signer:
    """The Worker must find the partition from a token, and a client must not. So `aud` is the encrypted name."""

    def __init__(self, secret: str, cipher: AesGcm) -> None:
        self._secret = secret
        self._cipher = cipher

    async def link(self, url: str, partition: str, claims: dict[str, object], expires_at_ms: int) -> Link:
        expires = expires_at_ms // 1000
        payload = msgspec.json.encode({"v": 1, **claims, "aud": await self._audience(partition), "exp": expires})
        signature = self._mac("signature", payload)
        return Link(f"{url}?st={to_base64url(payload)}.{to_base64url(signature)}", expires * 1000)

    async def verify(
        self, token: str, claim: str, subject: str, now_ms: int, refusal: str
    ) -> tuple[str, dict[str, Any]]:
        """The partition and claims of a live token whose `claim` names `subject`. Raises the code `refusal`."""
        try:
            payload, signature = map(from_base64url, token[:MAX_TOKEN_LENGTH].split("."))
        except ValueError:
            payload = signature = b""
        is_current = hmac.compare_digest(signature, self._mac("signature", payload))
        if is_current or first_release_urls.has_signed(self._secret, payload, signature):
            claims = msgspec.json.decode(payload)
            if claims.get(claim) == subject and now_ms < claims["exp"] * 1000:
                sealed = from_base64url(claims["aud"])
                name = await self._decrypt(sealed) if is_current else first_release_urls.decrypt(self._secret, sealed)
                return name.rstrip(b"\0")[:-1].decode(), claims
        raise SyncError(refusal, "the signed URL is not valid, or has expired")

    async def _audience(self, partition: str) -> str:
        name = partition.encode() + b"\x01"
        name += bytes(-len(name) % _PADDED_TO)
        # It must be the same in all of a partition's tokens. A nonce made from the name repeats only with the name.
        nonce = self._mac("nonce", name)[:_NONCE_BYTES]
        return to_base64url(nonce + await self._cipher.encrypt(self._key("audience"), nonce, name))

    async def _decrypt(self, sealed: bytes) -> bytes:
        return await self._cipher.decrypt(self._key("audience"), sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:])

    def _key(self, purpose: str) -> bytes:
        """One for each purpose, so that the secret may be one that also signs JWTs."""
        return hmac.digest(self._secret.encode(), f"durable-edge-sync signed URLs: {purpose}".encode(), "sha256")

    def _mac(self, purpose: str, data: bytes) -> bytes:
        return hmac.digest(self._key(purpose), data, "sha256")
