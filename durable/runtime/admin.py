"""The admin API's routes, and its console."""

import hmac
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec
from pyodide.ffi import to_js

from durable import rpc
from durable.app import App
from durable.identity import Identity
from durable.partition.admin import overview
from durable.partition.admin.actions import ACTIONS
from durable.protocol import jsontext
from durable.protocol.errors import SyncError, invalid
from durable.rpc import MSGPACK
from durable.runtime import interop, upload, web
from durable.runtime.d1 import databases_of
from durable.runtime.files import Files
from durable.runtime.object_client import ObjectClient
from durable.settings import ADMIN_VARIABLE
from durable.storage.bucket import blob_key

MAX_IMPORTED_BLOB_BYTES = 2**32

_PAGES = {
    "": ("index.html", "text/html"),
    "console.js": ("console.js", "text/javascript"),
    "charts.js": ("charts.js", "text/javascript"),
    "console.css": ("console.css", "text/css"),
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)


class Admin:
    """Checks the operator's secret, and serves or forwards the request."""

    def __init__(self, app: App, objects: ObjectClient, files: Files, bucket: str) -> None:
        self._app = app
        self._objects = objects
        self._files = files
        self._bucket = bucket

    async def serve(self, request: Any, env: Any, path: str) -> Any:
        """`path` is what follows /admin."""
        secret, name = interop.setting(env, ADMIN_VARIABLE), path[1:]
        if not secret:
            raise SyncError("sync.not_found", "there is no such route")
        if not path:
            return interop.respond(None, 302, {"location": "admin/"})
        if name in _PAGES:
            return _page(*_PAGES[name])
        if not hmac.compare_digest((web.bearer(request.headers) or "").encode(), secret.encode()):
            raise SyncError("sync.auth_required", f"this route takes {ADMIN_VARIABLE} as a bearer token")
        params = dict(parse_qsl(urlsplit(request.url).query, keep_blank_values=True))
        methods = [ACTIONS[name].method] if name in ACTIONS else ["GET", "PUT"] if name == "blob" else ["GET"]
        if name not in ("partitions", "schema", "blob", *ACTIONS):
            raise SyncError("sync.not_found", "there is no such route")
        if request.method not in methods:
            raise invalid(f"this route takes {', '.join(methods)}", status=405)
        if name == "partitions":
            return interop.respond_json(
                await overview.partitions(self._app.schema, databases_of(env, self._app.limits), params)
            )
        if name == "schema":
            return interop.respond_json(await overview.describe(self._app.schema, databases_of(env, self._app.limits)))
        try:
            identity = Identity("admin", params.pop("partition", ""))
        except ValueError as error:
            raise invalid(str(error)) from None
        if name == "blob":
            return await self._blob(request, env, identity, params.get("id", ""))
        binary = request.method == "POST" and web.media_type(request.headers) == MSGPACK
        call = rpc.ADMIN.call(identity, (name, MSGPACK if binary else ""))
        body = request.body if request.method == "POST" else to_js(msgspec.json.encode(params))
        return await self._objects.forward(env, call, body)

    async def _blob(self, request: Any, env: Any, identity: Identity, blob_id: str) -> Any:
        if not jsontext.is_content_id(blob_id):
            raise invalid("the id must be that of a blob")
        key = blob_key(identity.partition, blob_id)
        if request.method == "GET":
            missing = SyncError("blob.not_found", "there is no such blob")
            return await self._files.serve(request, env, key, blob_id, "Authorization", missing)
        await upload.store(
            interop.binding(env, self._bucket),
            key,
            blob_id,
            request,
            MAX_IMPORTED_BLOB_BYTES,
            identity,
            self._app.limits,
        )
        return interop.respond_json({})


def _page(name: str, kind: str) -> Any:
    headers = {
        "content-type": f"{kind}; charset=utf-8",
        "content-security-policy": _POLICY,
        "x-content-type-options": "nosniff",
        "cache-control": "no-cache",
    }
    return interop.respond((files("durable.runtime") / "console" / name).read_bytes(), 200, headers)
