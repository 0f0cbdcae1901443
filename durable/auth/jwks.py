"""Tokens that an identity provider signs: its key set, and the checks on a token's header and claims."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, NamedTuple

import jwt

from durable.auth import tokens
from durable.errors import Unavailable
from durable.events import log_error
from durable.protocol import jsontext

MAX_KEYS = 50
MAX_KEY_SET_BYTES = 256 * 1024
FETCH_MS = 5000
FRESH_MS = 600_000
USABLE_MS = 86_400_000
"""While the provider is down, the last keys serve this long."""
RETRY_MS = 1000
"""Between attempts while there are no keys at all."""
SMALLEST_RSA_BITS = 2048

KEY_KINDS = {"RS256": ("RSA", None), "ES256": ("EC", "P-256"), "EdDSA": ("OKP", "Ed25519")}
_PUBLIC_MEMBERS = ("kty", "crv", "n", "e", "x", "y")


class Key(NamedTuple):
    """One public key of the provider's set."""

    id: object
    algorithm: str
    jwk: dict[str, str]
    imported: list[Any]
    """Room for the runtime's own form of it."""


def parse_key_set(text: str) -> list[Key]:
    """The keys that can verify a supported algorithm. Raises ValueError for anything but a key set."""
    document = jsontext.parse(text)
    if not isinstance(document, dict) or not isinstance(document.get("keys"), list):
        raise ValueError("the document has no list of keys")
    found = []
    for jwk in (jwk for jwk in document["keys"] if isinstance(jwk, dict) and jwk.get("use", "sig") == "sig"):
        public = {name: jwk[name] for name in _PUBLIC_MEMBERS if isinstance(jwk.get(name), str)}
        for algorithm, kind in KEY_KINDS.items():
            is_weak = algorithm == "RS256" and len(public.get("n", "")) * 6 < SMALLEST_RSA_BITS
            if (jwk.get("kty"), jwk.get("crv")) == kind and jwk.get("alg", algorithm) == algorithm and not is_weak:
                found.append(Key(jwk.get("kid"), algorithm, public, []))
    return found[:MAX_KEYS]


class KeySet:
    """The requests of an isolate share it. They may share no future, so one that waits for a fetch polls."""

    def __init__(self, fetch: Callable[[], Awaitable[str]], now: Callable[[], int], refetch_ms: int) -> None:
        self._fetch = fetch
        self._now = now
        self._refetch_ms = refetch_ms
        self._keys: list[Key] = []
        self._fetched_at: int | None = None
        self._tried_at: int | None = None
        self._fetching = False

    async def accepts(self, header: Mapping[str, Any], verifies: Callable[[Key], Awaitable[bool]]) -> bool:
        """Raises Unavailable when a fault of the provider's, not the token, may be why it does not."""

        async def by_any_key() -> bool:
            for key in self._keys if self._age() <= USABLE_MS else ():
                if key.algorithm == header["alg"] and header.get("kid") in (None, key.id) and await verifies(key):
                    return True
            return False

        if self._age() > FRESH_MS and not self._is_fetching():
            await self._refresh()
        keys = self._keys
        if await by_any_key():
            return True
        await self._refresh()
        if self._keys is not keys and await by_any_key():
            return True
        if self._fetched_at is None or self._fetched_at != self._tried_at:
            raise Unavailable("the identity provider's keys could not be fetched")
        return False

    def _is_fetching(self) -> bool:
        """A request that is cancelled never gets to say that its fetch has ended."""
        return self._fetching and self._now() - (self._tried_at or 0) < FETCH_MS

    def _age(self) -> float:
        return float("inf") if self._fetched_at is None else self._now() - self._fetched_at

    async def _refresh(self) -> None:
        while self._is_fetching():
            await asyncio.sleep(0.02)
        now = self._now()
        pause = self._refetch_ms if self._age() <= USABLE_MS else min(RETRY_MS, self._refetch_ms)
        if self._tried_at is not None and now - self._tried_at < pause:
            return
        self._tried_at, self._fetching = now, True
        try:
            self._keys, self._fetched_at = parse_key_set(await self._fetch()), now
        except Exception as error:
            log_error("jwks.failed", cause=f"{type(error).__name__}: {error}"[:500])
        finally:
            self._fetching = False


class Signed(NamedTuple):
    """A token whose signature has yet to be checked."""

    token: str
    header: dict[str, Any]
    signature: bytes

    @classmethod
    def of(cls, token: str, algorithms: Collection[str]) -> "Signed":
        parts = tokens.read(token, jwt.api_jws.decode_complete, options={"verify_signature": False})
        if not any(parts["header"].get("alg") == name for name in algorithms) or "crit" in parts["header"]:
            advice = f"The argument algorithms of jwks() can allow {', '.join(KEY_KINDS)}"
            raise tokens.refusal(f"the token's algorithm is not {' or '.join(algorithms)}", advice)
        return cls(token, parts["header"], parts["signature"])

    @property
    def message(self) -> bytes:
        return self.token.rpartition(".")[0].encode()

    def claims(self) -> dict[str, Any]:
        """Only once the signature holds."""
        return tokens.read(self.token, jwt.decode, options={"verify_signature": False})
