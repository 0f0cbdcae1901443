"""The admin API's routes, and its console."""

import hmac
import re
from functools import partial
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
from durable.runtime.recording import Recorder
from durable.settings import ADMIN_VARIABLE, READ_ONLY_VARIABLE
from durable.storage.bucket import blob_key

MAX_IMPORTED_BLOB_BYTES = 2**32

_PAGE = re.compile(r"[a-z]+(-[a-z]+)*\.(js|css)")
_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
_OVERALL = ("partitions", "schema", "access", "actions")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)


class Admin:
    """Checks the operator's secret, and serves or forwards the request."""

    def __init__(self, app: App, objects: ObjectClient, files: Files, bucket: str) -> None:
        self._app = app
        self._objects = objects
        self._recorder = Recorder(objects)
        self._files = files
        self._bucket = bucket

    async def serve(self, request: Any, env: Any, path: str) -> Any:
        """`path` is what follows /admin."""
        secrets, name = [interop.setting(env, each) for each in (ADMIN_VARIABLE, READ_ONLY_VARIABLE)], path[1:]
        if not any(secrets):
            raise _no_such_route()
        if not path:
            return interop.respond(None, 302, {"location": "admin/"})
        if not name or _PAGE.fullmatch(name):
            return _page(name or "index.html")
        given = (web.bearer(request.headers) or "").encode()
        may_change, may_read = (bool(each) and hmac.compare_digest(given, each.encode()) for each in secrets)
        if not may_change and not may_read:
            raise SyncError("sync.auth_required", f"this route takes {ADMIN_VARIABLE} as a bearer token")
        params = dict(parse_qsl(urlsplit(request.url).query, keep_blank_values=True))
        methods = [ACTIONS[name].method] if name in ACTIONS else ["GET", "PUT"] if name == "blob" else ["GET"]
        if name not in (*_OVERALL, "blob", *ACTIONS):
            raise _no_such_route()
        if request.method not in methods:
            raise invalid(f"this route takes {', '.join(methods)}", status=405)
        if name in _OVERALL:
            return await self._overall(env, name, params, may_change)
        try:
            identity = Identity("admin", params.pop("partition", ""))
        except ValueError as error:
            raise invalid(str(error)) from None
        effect = ACTIONS[name].effect if name in ACTIONS else "reads" if request.method == "GET" else "changes in steps"
        run = partial(self._run, request, env, identity, name, params)
        if effect == "reads":
            return await run()
        if not may_change:
            raise SyncError("sync.forbidden", f"this secret only reads; changes take {ADMIN_VARIABLE}")
        return await self._recorder.record(request, env, identity.partition, name, effect != "changes", run)

    async def _overall(self, env: Any, name: str, params: dict[str, str], may_change: bool) -> Any:
        if name == "access":
            return interop.respond_json({"may_change": may_change})
        if name == "actions":
            return await self._recorder.listing(env, params)
        schema, databases = self._app.schema, databases_of(env, self._app.limits)
        if name == "schema":
            return interop.respond_json(await overview.describe(schema, databases))
        suspended = await self._recorder.suspended(env)
        return interop.respond_json(await overview.partitions(schema, databases, params, suspended))

    async def _run(self, request: Any, env: Any, identity: Identity, name: str, params: dict[str, str]) -> Any:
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


def _no_such_route() -> SyncError:
    return SyncError("sync.not_found", "there is no such route")


def _page(name: str) -> Any:
    if not (file := files("durable.runtime") / "console" / name).is_file():
        raise _no_such_route()
    headers = {
        "content-type": f"{_TYPES[name.rpartition('.')[2]]}; charset=utf-8",
        "content-security-policy": _POLICY,
        "x-content-type-options": "nosniff",
        "cache-control": "no-cache",
    }
    return interop.respond(file.read_bytes(), 200, headers)
