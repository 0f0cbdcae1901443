"""The R2 binding, as the kit's bucket interface."""

from collections.abc import Sequence
from typing import Any

from pyodide.ffi import to_js

from durable.runtime import bridge


class R2:
    def __init__(self, binding: Any) -> None:
        self._binding = binding

    async def has(self, key: str) -> bool:
        return bridge.exists(await self._binding.head(key))

    async def put(self, key: str, data: bytes) -> None:
        await self._binding.put(key, to_js(data))

    async def delete(self, keys: Sequence[str]) -> None:
        await self._binding.delete(bridge.plain(keys))

    async def first_keys(self, prefix: str, limit: int) -> tuple[list[str], bool]:
        listing = await self._binding.list(bridge.plain({"prefix": prefix, "limit": limit}))
        return [found.key for found in listing.objects], listing.truncated
