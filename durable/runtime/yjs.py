"""The `yjs-doc` merger. Python has no Yjs for WebAssembly, so the build bundles the npm package for it."""

from pyodide.ffi import to_js
from workers import import_from_javascript

from durable.errors import Unavailable
from durable.partition.base.host import MergeTooLarge
from durable.runtime import interop

MODULE = "python_modules/workers/durable_yjs.mjs"
"""Of all python_modules/, wrangler uploads only that folder's scripts as JavaScript."""


async def merge(most_bytes: int, stored: bytes | None, incoming: bytes) -> bytes:
    try:
        module = import_from_javascript(MODULE)
    except ImportError as error:
        raise Unavailable("the Yjs bundle is missing; deploy through wrangler's build command") from error
    merged = module.merge(float(most_bytes), to_js(stored or b""), to_js(incoming))
    if merged is False:
        raise MergeTooLarge(f"the merge would take more than Limits.crdt_bytes, which is {most_bytes}")
    if not interop.exists(merged):
        raise ValueError("the bytes are not a Yjs update")
    return bytes(merged.to_bytes())
