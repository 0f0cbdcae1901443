"""The D1 binding, as the kit's database interface."""

from binascii import hexlify
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import js
import msgspec
from pyodide.ffi import jsnull, to_js

from durable.events import charge, log_error
from durable.limits import Limits
from durable.partition.base.host import Databases
from durable.runtime import interop
from durable.settings import HOUR_MS, database_names
from durable.storage.database import Param, Record, Statement

PREPARED_STATEMENTS = 200
WARN_AGAIN_MS = HOUR_MS
_SHORT_TEXT_BYTES = 512

_warned_at: dict[str, int] = {}


class _Meta(msgspec.Struct):
    """What D1 says that a statement cost."""

    rows_read: int = 0
    rows_written: int = 0
    size_after: int = 0


class _Result(msgspec.Struct):
    """D1's answer to one statement."""

    meta: _Meta = msgspec.field(default_factory=_Meta)
    results: list[dict[str, Any]] | None = None


_decode = msgspec.json.Decoder(list[_Result]).decode


class D1:
    """Sends a batch to the binding, and counts its cost."""

    def __init__(self, binding: Any, name: str, warning_bytes: int) -> None:
        self._name = name
        self._warning_bytes = warning_bytes
        self._binding = binding
        self._prepare = lru_cache(PREPARED_STATEMENTS)(lambda sql: binding.prepare(sql))
        self._text = js.TextDecoder.new()

    async def batch(self, statements: Sequence[Statement]) -> list[list[Record]]:
        bound = to_js([self._prepare(sql).bind(*map(self._param, params)) for sql, params in statements])
        pending = self._binding.batch(bound)
        del bound
        # One JSON text, as bytes, crosses the boundary many times faster than the rows' objects would.
        text = await interop.builtin("Response.json")(await pending).arrayBuffer()
        results = _decode(text.to_bytes())
        charge(0, sum([each.meta.rows_read for each in results]), sum([each.meta.rows_written for each in results]))
        if results and results[-1].meta.size_after >= self._warning_bytes:
            self._warn(results[-1].meta.size_after)
        return [[tuple(row.values()) for row in result.results or ()] for result in results]

    def _warn(self, size: int) -> None:
        if not 0 <= interop.now() - _warned_at.get(self._name, 0) < WARN_AGAIN_MS:
            _warned_at[self._name] = interop.now()
            log_error("database.nearly_full", database=self._name, size=size, limit=self._warning_bytes)

    def _param(self, value: Param) -> Any:
        if isinstance(value, memoryview):
            value = hexlify(value)
        if isinstance(value, bytes):
            # Pyodide builds a JavaScript string one character at a time.
            return value.decode() if len(value) < _SHORT_TEXT_BYTES else self._text.decode(to_js(value))
        return jsnull if value is None else value


def databases_of(env: Any, limits: Limits) -> Databases:
    listed, taking = database_names(lambda name: interop.setting(env, name))
    return Databases(
        {name: D1(interop.binding(env, name), name, limits.database_warning_bytes) for name in listed}, taking
    )
