"""The routes for segments and blobs. The object decides, and the bytes stream between the Worker and R2."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Any

import js
import msgspec

from durable import rpc
from durable.app import App
from durable.auth.signed_urls import Link
from durable.identity import SIGNED_ACTOR, Identity
from durable.protocol import jsontext
from durable.protocol.errors import SyncError, invalid
from durable.runtime import interop, signing, upload, web
from durable.runtime.object_client import ObjectClient
from durable.runtime.r2 import R2
from durable.storage.bucket import blob_key

MAX_GRANT_BYTES = 4096

Identify = Callable[[], Awaitable[Identity]]


class _GrantRequest(msgspec.Struct, rename="camel"):
    """The body that asks for an upload URL."""

    byte_length: Annotated[int, msgspec.Meta(ge=0)]


class Files:
    """Serves downloads and uploads."""

    def __init__(self, app: App, objects: ObjectClient, bucket: str, prefix: str) -> None:
        self._prefix = prefix
        self._app = app
        self._objects = objects
        self._bucket = bucket

    async def get_segment(self, identify: Identify, request: Any, env: Any, segment_id: str) -> Any:
        if signed := await self._signed(request, env, "seg", segment_id, "sync.forbidden"):
            key = await self._objects.ask(env, rpc.SIGNED_SEGMENT, signed[0], (segment_id, signed[1]["sd"]))
        else:
            scopes = interop.header(request.headers, "x-syncular-scopes")
            key = await self._objects.ask(env, rpc.SEGMENT, await identify(), (segment_id, scopes))
        missing = SyncError("sync.not_found", "there is no such segment")
        return await self.serve(request, env, key, segment_id, "Authorization, X-Syncular-Scopes", missing)

    async def get_blob(self, identify: Identify, request: Any, env: Any, blob_id: str) -> Any:
        if signed := await self._signed(request, env, "blob", blob_id, "blob.forbidden"):
            identity = signed[0]
        else:
            identity = await identify()
            await self._objects.ask(env, rpc.BLOB, identity, (blob_id,))
            if self._app.signed_urls.downloads and (
                link := await self._link(request, env, identity, blob_id, {"blob": blob_id})
            ):
                return _respond_link(link)
        missing = SyncError("blob.not_found", "there is no such blob")
        return await self.serve(request, env, blob_key(identity.partition, blob_id), blob_id, "Authorization", missing)

    async def put_blob(self, identify: Identify, request: Any, env: Any, blob_id: str) -> Any:
        signed = await self._signed(request, env, "put", blob_id, "blob.forbidden")
        identity = signed[0] if signed else await identify()
        most = min(self._app.limits.blob_bytes, signed[1]["len"]) if signed else self._app.limits.blob_bytes
        _check_id(blob_id)
        size = None if web.is_gzip(request.headers) else web.declared_length(request.headers)
        if (size or 0) > most:
            raise upload.too_large(most)
        epoch = await self._objects.ask(env, rpc.EXPECT_BLOB, identity, (blob_id, "" if size is None else str(size)))

        async def store() -> None:
            bucket, key = interop.binding(env, self._bucket), blob_key(identity.partition, blob_id)
            is_counted = False
            try:
                await upload.store(bucket, key, blob_id, request, most, identity, self._app.limits)
                if epoch is not None:  # An object of the first release gives none, and knows no such route.
                    await self._objects.ask(env, rpc.CONFIRM_BLOB, identity, (blob_id, epoch))
                is_counted = size is not None
            finally:
                if epoch is not None and not is_counted:
                    with suppress(Exception):  # The object has logged it, and a recount puts it right.
                        await self._objects.ask(env, rpc.SETTLE_BLOB, identity, (blob_id,))

        await interop.outlast_request(store())
        return interop.respond(None, 200, {})

    async def grant_upload(self, identify: Identify, request: Any, env: Any, blob_id: str) -> Any:
        """Never says that a blob is present, since the sweep could take it before the client's commit arrives."""
        identity = await identify()
        _check_id(blob_id)
        try:
            size = msgspec.convert(
                jsontext.parse(await web.short_text(request, MAX_GRANT_BYTES)), _GrantRequest
            ).byte_length
        except (ValueError, msgspec.ValidationError):
            raise invalid("the body must be a JSON object with a byteLength of 0 or more") from None
        if size > self._app.limits.blob_bytes:
            raise upload.too_large(self._app.limits.blob_bytes)
        link = self._app.signed_urls.uploads and await self._link(
            request, env, identity, blob_id, {"put": blob_id, "len": size}
        )
        return _respond_link(link) if link else interop.respond_json({})

    async def _link(
        self, request: Any, env: Any, identity: Identity, blob_id: str, claims: dict[str, object]
    ) -> Link | None:
        signer, url = signing.signer(env), f"{web.origin_of(request.url)}{self._prefix}/blobs/{blob_id}"
        expires_at = interop.now() + self._app.signed_urls.seconds * 1000
        return await signer.link(url, identity.partition, claims, expires_at) if signer else None

    async def _signed(
        self, request: Any, env: Any, claim: str, subject: str, refusal: str
    ) -> tuple[Identity, dict[str, Any]] | None:
        token = web.query(request, "st")
        if token is None:
            return None
        signer = signing.signer(env)
        if signer is None:
            raise SyncError(refusal, "this server issues no signed URLs")
        partition, claims = await signer.verify(token, claim, subject, interop.now(), refusal)
        return Identity(SIGNED_ACTOR, partition), claims

    async def serve(self, request: Any, env: Any, key: str, content_id: str, vary: str, missing: SyncError) -> Any:
        headers = {
            # Whatever the uploader said it was, a browser must never run it as a page of this origin.
            "content-type": "application/octet-stream",
            "content-disposition": "attachment",
            "content-security-policy": "sandbox",
            "x-content-type-options": "nosniff",
            "cache-control": "private, max-age=0",
            "etag": f'"{content_id}"',
            "vary": f"{vary}, Accept-Encoding",
        }
        if headers["etag"] in interop.header(request.headers, "if-none-match"):
            return interop.respond(None, 304, headers)
        found = await R2(interop.binding(env, self._bucket)).call("get", key)
        if not interop.exists(found):
            raise missing
        return js.Response.new(found.body, interop.plain({"headers": {**headers, "content-length": str(found.size)}}))


def _check_id(blob_id: str) -> None:
    if not jsontext.is_content_id(blob_id):
        raise SyncError("blob.hash_mismatch", "a blob's id is 'sha256:' and 64 lower-case hex digits")


def _respond_link(link: Link) -> Any:
    return interop.respond_json({"url": link.url, "urlExpiresAtMs": link.expires_at_ms})
