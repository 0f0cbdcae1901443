"""The R2 binding, as the kit's bucket interface."""

from collections.abc import Sequence
from typing import Any

from pyodide.ffi import JsException, to_js

from durable.events import log_error
from durable.runtime import interop


class R2:
    """The `Bucket` of a real binding."""

    def __init__(self, binding: Any) -> None:
        self._binding = binding

    async def size(self, key: str) -> int | None:
        return int(found.size) if interop.exists(found := await self.call("head", key)) else None

    async def put(self, key: str, data: bytes) -> None:
        await self.call("put", key, to_js(data))

    async def delete(self, keys: Sequence[str]) -> None:
        await self.call("delete", interop.plain(keys))

    async def first_sizes(self, prefix: str, limit: int, after: str = "") -> tuple[dict[str, int], bool]:
        options = {"prefix": prefix, "limit": limit, **({"startAfter": after} if after else {})}
        listing = await self.call("list", interop.plain(options))
        return {found.key: found.size for found in listing.objects}, listing.truncated

    async def call(self, method: str, *arguments: object) -> Any:
        try:
            return await getattr(self._binding, method)(*arguments)
        except JsException as error:
            log_error("storage.fault", store="r2", cause=str(error)[:500])
            raise
