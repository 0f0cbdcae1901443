"""Values across the boundary between Python and JavaScript.

The SDK's wrappers walk every value in Python, so the kit works on the raw objects behind them.
"""

import asyncio
from collections.abc import Coroutine, Mapping
from functools import cache, partial
from operator import attrgetter
from typing import Any

import js
import msgspec
import workers
from pyodide.ffi import JsProxy, to_js

from durable.events import Output
from durable.protocol.errors import SyncError


@cache
def builtin(path: str) -> Any:
    """A JavaScript global. It is looked up once, and not at import, where a deploy's snapshot must keep it."""
    return attrgetter(path)(js)


def _console(level: str, line: str) -> None:
    builtin(level)(line)


Output.info, Output.error = partial(_console, "console.log"), partial(_console, "console.error")


def now() -> int:
    """Python's own clock runs ahead in a Worker, and steps back."""
    return int(builtin("Date.now")())


def outlast_request(work: Coroutine[object, object, None]) -> asyncio.Future[None]:
    """Runs work in a Worker that goes on for a while after the response, or after the client has gone."""
    ended, task = builtin("Promise.withResolvers")(), asyncio.ensure_future(work)
    task.add_done_callback(lambda _: ended.resolve())
    workers.wait_until(ended.promise)
    return task


def exists(value: Any) -> bool:
    """Whether it is an object. Its truth does not tell: one whose `size` or `length` is 0 counts as false."""
    return isinstance(value, JsProxy)


def raw_env(env: Any) -> Any:
    return getattr(env, "_env", env)


def setting(env: Any, name: str) -> str:
    value = getattr(raw_env(env), name, None)
    return value if isinstance(value, str) else ""


def binding(env: Any, name: str) -> Any:
    found = getattr(raw_env(env), name, None)
    if found is None:
        raise RuntimeError(f"the Worker has no binding called {name}; add it to wrangler's configuration")
    return found


def header(headers: Any, name: str) -> str:
    return headers.get(name) or ""


def plain(value: object) -> Any:
    """A JavaScript object from JSON-like Python data."""
    return builtin("JSON.parse")(msgspec.json.encode(value).decode())


def respond(body: bytes | None, status: int, headers: Mapping[str, str]) -> Any:
    return builtin("Response.new")(None if body is None else to_js(body), plain({"status": status, "headers": headers}))


def respond_json(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Any:
    fixed = {"content-type": "application/json", "cache-control": "no-store"}
    return respond(msgspec.json.encode(value), status, {**fixed, **(headers or {})})


def respond_error(error: SyncError, headers: Mapping[str, str] | None = None) -> Any:
    retry = {"retry-after": "1"} if error.status in (429, 503) else {}
    return respond_json(error.as_json(), error.status, {**retry, **(headers or {})})
