"""Stand-ins for D1, R2 and a Durable Object under CPython. They serve for speed and simulation, never as proof."""

import asyncio
import math
import random
import re
from collections.abc import Callable, Coroutine, Sequence
from decimal import Decimal

import apsw

from durable.partition.base.host import Socket
from durable.storage.database import Param, Record, Statement

MAX_ATTACHMENT_BYTES = 16_300


class SqliteD1:
    """SQLite with D1's limits, its errors, and what its JSON transport does to values.

    `connection` is a way in that the ban on transactions, pragmas and functions does not apply to.
    """

    _LIMITS = (
        (apsw.SQLITE_LIMIT_VARIABLE_NUMBER, 100),
        (apsw.SQLITE_LIMIT_SQL_LENGTH, 100_000),
        (apsw.SQLITE_LIMIT_LENGTH, 2_000_000),
        (apsw.SQLITE_LIMIT_COLUMN, 100),
        (apsw.SQLITE_LIMIT_COMPOUND_SELECT, 5),
        (apsw.SQLITE_LIMIT_EXPR_DEPTH, 100),
        (apsw.SQLITE_LIMIT_FUNCTION_ARG, 32),
        (apsw.SQLITE_LIMIT_VDBE_OP, 25_000),
        (apsw.SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 50),
        (apsw.SQLITE_LIMIT_TRIGGER_DEPTH, 10),
    )
    _BANNED = (apsw.SQLITE_TRANSACTION, apsw.SQLITE_SAVEPOINT, apsw.SQLITE_ATTACH, apsw.SQLITE_DETACH)
    _PRAGMAS = re.compile(
        "table_(list|x?info)|index_(list|x?info)|foreign_key(s|_list|_check)|defer_foreign_keys|case_sensitive_like"
        "|ignore_check_constraints|legacy_alter_table|recursive_triggers|reverse_unordered_selects|quick_check"
        "|optimize|data_version|page_size"
    )
    _ABSENT_FUNCTIONS = re.compile(
        "(sqlite_|fts[35]|geopoly_|percentile|unistr).*|jsonb?_(array_insert|error_position|pretty)|rtree(depth|node)"
        "|ceiling|if|load_extension|log10|matchinfo|median|offsets|optimize|power|subtype"
    )

    def __init__(self, migrations: Sequence[str] = ()) -> None:
        self.calls = 0
        self.connection = apsw.Connection(":memory:")
        self.connection.pragma("foreign_keys", True)
        for text in migrations:
            self.connection.execute(text).fetchall()
        for limit, value in self._LIMITS:
            self.connection.limit(limit, value)
        self._in_batch = False
        self.connection.authorizer = self._authorize

    async def batch(self, statements: Sequence[Statement]) -> list[list[Record]]:
        await asyncio.sleep(0)
        return self.run(statements)

    def run(self, statements: Sequence[Statement]) -> list[list[Record]]:
        self.calls += 1
        if not statements:
            raise RuntimeError("D1_ERROR: No SQL statements detected.")
        try:
            with self.connection:
                self._in_batch = True
                try:
                    results = [self._rows(*statement) for statement in statements]
                finally:
                    self._in_batch = False
        except apsw.BindingsError:
            raise RuntimeError("D1_ERROR: Wrong number of parameter bindings for SQL query.") from None
        except apsw.Error as error:
            code = apsw.mapping_result_codes.get(getattr(error, "result", apsw.SQLITE_ERROR))
            raise RuntimeError(f"D1_ERROR: {error}: {code}") from None
        return results

    def _rows(self, sql: str, params: Sequence[Param]) -> list[Record]:
        cursor = self.connection.execute(sql, tuple(map(_bound, params)))
        if (first := next(cursor, None)) is None:
            return []
        # Rows come back keyed by column name, so of two columns with one name only the last survives.
        kept = {name: at for at, (name, _) in enumerate(cursor.get_description())}.values()
        return [tuple([_returned(row[at]) for at in kept]) for row in (first, *cursor)]

    def _authorize(self, action: int, first: str | None, second: str | None, schema: str | None, _: str | None) -> int:
        if action == apsw.SQLITE_PRAGMA:
            banned = not self._PRAGMAS.fullmatch((first or "").lower())
        elif action == apsw.SQLITE_FUNCTION:
            # SQLite's own ALTER TABLE calls these.
            is_internal = (second or "").startswith(("sqlite_rename_", "sqlite_drop_"))
            banned = not is_internal and bool(self._ABSENT_FUNCTIONS.fullmatch((second or "").lower()))
        else:
            creates = action in (apsw.SQLITE_INSERT, apsw.SQLITE_CREATE_TABLE)
            banned = action in self._BANNED or (creates and (schema == "temp" or (first or "").startswith("_cf_")))
        return apsw.SQLITE_DENY if banned and self._in_batch else apsw.SQLITE_OK


def _bound(value: Param) -> str | float | None:
    if isinstance(value, bytes | memoryview):
        return value.decode() if isinstance(value, bytes) else value.hex()
    return float(value) if isinstance(value, int) else value


def _returned(value: object) -> object:
    """What is left of a value once JavaScript has written it as JSON."""
    if isinstance(value, int) and abs(value) > 2**53:
        value = float(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            return None
        return int(Decimal(repr(value))) if value.is_integer() and abs(value) < 1e21 else value
    return list(value) if isinstance(value, bytes) else value


class MemoryBucket:
    """R2, as a dict."""

    def __init__(self) -> None:
        self.objects: dict[str, bytes] = {}
        self.puts = 0

    async def size(self, key: str) -> int | None:
        await asyncio.sleep(0)
        return len(self.objects[key]) if key in self.objects else None

    async def put(self, key: str, data: bytes) -> None:
        await asyncio.sleep(0)
        self.objects[key] = data
        self.puts += 1

    async def delete(self, keys: Sequence[str]) -> None:
        await asyncio.sleep(0)
        for key in keys:
            self.objects.pop(key, None)

    async def first_sizes(self, prefix: str, limit: int, after: str = "") -> tuple[dict[str, int], bool]:
        await asyncio.sleep(0)
        keys = sorted(key for key in self.objects if key.startswith(prefix) and key > after)
        return {key: len(self.objects[key]) for key in keys[:limit]}, len(keys) > limit


class MemorySocket:
    """A socket that keeps what is sent to it."""

    def __init__(self) -> None:
        self.sent: list[object] = []
        self.closed: tuple[int, str] | None = None
        self.closing = False
        """As when the client has gone and the object has yet to hear of it: still listed, and `send` raises."""
        self._attachment = b""

    def send(self, message: object) -> None:
        if not self.is_open():
            raise RuntimeError("the socket is not open")
        self.sent.append(message)

    def close(self, code: int, reason: str) -> None:
        self.closed = code, reason

    def is_open(self) -> bool:
        return not self.closing and self.closed is None

    def load(self) -> bytes:
        return self._attachment

    def store(self, value: bytes) -> None:
        if len(value) > MAX_ATTACHMENT_BYTES:
            raise RuntimeError("the attachment is too large")
        self._attachment = value


class MemoryHost:
    """An object's surroundings, with a clock that moves only through `advance`."""

    def __init__(self, name: str | None, seed: int = 0) -> None:
        self.name = name
        self.storage: dict[str, bytes] = {}
        self.alarm_at: int | None = None
        self.timers: dict[object, tuple[int, Callable[[], None]]] = {}
        self.tasks: set[asyncio.Future[None]] = set()
        self.accepted: dict[str, MemorySocket] = {}
        self._now = 1_800_000_000_000
        self._random = random.Random(seed)

    def advance(self, ms: int) -> None:
        self._now += ms
        for key, (at, callback) in list(self.timers.items()):
            if at <= self._now and key in self.timers:
                del self.timers[key]
                callback()

    def now(self) -> int:
        return self._now

    def token(self) -> str:
        return self._random.randbytes(16).hex()

    def call_later(self, ms: int, callback: Callable[[], None]) -> Callable[[], None]:
        key = object()
        self.timers[key] = self._now + ms, callback

        def cancel() -> None:
            self.timers.pop(key, None)

        return cancel

    def spawn(self, work: Coroutine[object, object, None]) -> None:
        task = asyncio.ensure_future(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    def set_alarm(self, at_ms: int) -> None:
        self.alarm_at = at_ms

    def load(self, key: str) -> bytes | None:
        return self.storage.get(key)

    def store(self, key: str, value: bytes | None) -> None:
        if value is None:
            self.storage.pop(key, None)
        else:
            self.storage[key] = value

    async def erase(self) -> None:
        self.storage.clear()
        self.alarm_at = None

    def accept(self, socket: MemorySocket, socket_id: str) -> Socket:
        self.accepted[socket_id] = socket
        return socket

    def sockets(self) -> list[tuple[str, Socket]]:
        return [(socket_id, socket) for socket_id, socket in self.accepted.items() if socket.closed is None]

    def binary(self, data: bytes) -> object:
        return data

    def is_platform_failure(self, error: BaseException) -> bool:
        return False
