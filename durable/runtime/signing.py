"""The signer of URLs, on WebCrypto."""

from typing import Any

from pyodide.ffi import to_js

from durable.auth import signed_urls, tokens
from durable.auth.signed_urls import Signer
from durable.runtime import interop


class _WebCrypto:
    """The `AesGcm` of a Worker."""

    async def encrypt(self, key: bytes, nonce: bytes, data: bytes) -> bytes:
        return await self._run("encrypt", key, nonce, data)

    async def decrypt(self, key: bytes, nonce: bytes, data: bytes) -> bytes:
        return await self._run("decrypt", key, nonce, data)

    async def _run(self, use: str, key: bytes, nonce: bytes, data: bytes) -> bytes:
        subtle, algorithm = interop.builtin("crypto.subtle"), interop.plain({"name": "AES-GCM"})
        imported = await subtle.importKey("raw", to_js(key), "AES-GCM", False, to_js([use]))
        algorithm.iv = to_js(nonce)
        return bytes((await getattr(subtle, use)(algorithm, imported, to_js(data))).to_bytes())


def signer(env: Any) -> Signer | None:
    secret = interop.setting(env, signed_urls.SECRET_VARIABLE) or interop.setting(env, tokens.SECRET_VARIABLE)
    return Signer(secret, _WebCrypto()) if secret else None
