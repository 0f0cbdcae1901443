"""Streaming a blob into R2, with its hash and size checked. The bytes stay on the JavaScript side."""

from contextlib import suppress
from typing import Any

import js
from pyodide.ffi import JsException

from durable.events import log_error
from durable.identity import Identity
from durable.limits import KIB, Limits
from durable.partition.memory.account import Account
from durable.partition.memory.pace import Pace
from durable.partition.memory.reservation import BodyMemory
from durable.protocol.errors import SyncError, invalid
from durable.runtime import interop, web
from durable.runtime.isolate import budget_for
from durable.runtime.timers import Timers

PART_BYTES = 5 * 1024 * 1024
"""R2's smallest part."""
FIRST_BYTES = 64 * KIB
"""The buffer of an upload that has yet to prove larger."""


def too_large(most: int) -> SyncError:
    return SyncError("blob.too_large", f"the blob is larger than {most} bytes")


def _mismatch() -> SyncError:
    return SyncError("blob.hash_mismatch", "the bytes do not have the hash that names the blob")


async def store(bucket: Any, key: str, blob_id: str, request: Any, most: int, sender: Identity, limits: Limits) -> None:
    """Nothing appears under `key` unless the hash is right."""
    digest, gzip = blob_id.removeprefix("sha256:"), web.is_gzip(request.headers)
    body = request.body or js.Response.new("").body
    if gzip or web.declared_length(request.headers) is None:
        # R2 takes a stream only if its length is known.
        decoded = body.pipeThrough(js.DecompressionStream.new("gzip")) if gzip else body
        account = Account(budget_for(limits), sender.partition, Timers(), limits.memory_wait_ms)
        with BodyMemory(account, sender.actor) as memory, Pace(memory, limits.stall_ms) as pace:
            await memory.reserve(2 * FIRST_BYTES)
            await _store_in_parts(bucket, key, digest, decoded.getReader(), most, memory, pace, gzip=gzip)
    else:
        await _put(bucket, key, body, digest)


async def _put(bucket: Any, key: str, body: Any, digest: str) -> None:
    try:
        await bucket.put(key, body, interop.plain({"sha256": digest}))
    except JsException as error:
        if "checksum" in str(error):
            raise _mismatch() from None
        log_error("storage.fault", store="r2", cause=str(error)[:500])
        raise


async def _store_in_parts(
    bucket: Any, key: str, digest: str, reader: Any, most: int, memory: BodyMemory, pace: Pace, *, gzip: bool
) -> None:
    hasher = js.crypto.DigestStream.new("SHA-256")
    writer, parts = hasher.getWriter(), js.Array.new()
    buffer, filled, total, upload = js.Uint8Array.new(FIRST_BYTES), 0, 0, None

    async def send_part() -> None:
        nonlocal upload
        upload = upload or await bucket.createMultipartUpload(key)
        await writer.write(buffer.subarray(0, filled))
        parts.push(await upload.uploadPart(parts.length + 1, buffer.subarray(0, filled)))

    try:
        while chunk := await pace.wait(_next_chunk(reader, gzip=gzip)):
            pace.moved(chunk.length)
            total += chunk.length
            if total > most:
                raise too_large(most)
            if buffer.length < min(total, PART_BYTES):
                await memory.reserve(PART_BYTES + FIRST_BYTES)
                smaller, buffer = buffer, js.Uint8Array.new(PART_BYTES)
                buffer.set(smaller)
            while chunk.length:
                if filled == PART_BYTES:
                    await send_part()
                    filled = 0
                piece = chunk.subarray(0, PART_BYTES - filled)
                buffer.set(piece, filled)
                filled, chunk = filled + piece.length, chunk.subarray(piece.length)
        if upload is None:
            return await _put(bucket, key, buffer.subarray(0, filled), digest)
        await send_part()
        await writer.close()
        if (await hasher.digest).to_bytes().hex() != digest:
            raise _mismatch()
        await upload.complete(parts)
    except Exception:
        if upload is not None:
            with suppress(JsException):
                await upload.abort()
        raise
    return None


async def _next_chunk(reader: Any, *, gzip: bool) -> Any:
    while True:
        try:
            step = await reader.read()
        except JsException as error:
            if gzip and "TypeError" in str(error):
                raise invalid("the body is not valid gzip") from None
            raise
        if step.done or step.value.length:
            return None if step.done else step.value
