"""The server's events: one JSON object a line, so that users' text stays text. docs/admin.md lists them."""

import inspect
import json
import logging
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Self

import msgspec

from durable.protocol.errors import SyncError

Event = dict[str, Any]
EventHook = Callable[[Event], Awaitable[None] | None]

RETURNED_VALUE = "validator.returned_value"
"""The test fixtures turn this event into a warning."""

MAX_PENDING_HOOKS = 100
"""Calls of an async hook that have yet to end. Further events are only logged."""

_logger = logging.getLogger("durable")
_current: ContextVar["Span | None"] = ContextVar("span", default=None)
_encode = msgspec.json.Encoder(enc_hook=repr).encode


class Output:
    """Where lines go. A Worker puts its console here."""

    info: Callable[[str], object] = _logger.info
    error: Callable[[str], object] = _logger.error


def _line(event: Event) -> str:
    try:
        return _encode(event).decode("ascii")
    except UnicodeError:
        return json.dumps(event, default=repr, separators=(",", ":"))


def _described(error: BaseException) -> Event:
    return {
        "error": f"{type(error).__name__}: {error}"[:2000],
        "traceback": "".join(traceback.format_exception(error))[-8000:],
    }


class Reporter:
    """The surroundings of one partition's events, or of one request's in the Worker."""

    def __init__(
        self,
        hook: EventHook | None,
        now: Callable[[], int],
        spawn: Callable[[Coroutine[object, object, None]], object],
        partition: str | None = None,
        on_cost: Callable[[int, int], None] = lambda read, written: None,
    ) -> None:
        self.now = now
        self.partition = partition
        self.on_cost = on_cost
        self._hook = hook
        self._spawn = spawn
        self._pending = 0

    def tell(self, event: Event) -> None:
        if self._hook is None or self._pending >= MAX_PENDING_HOOKS:
            return
        try:
            if inspect.isawaitable(work := self._hook(event)):
                self._pending += 1
                self._spawn(self._finish(work))
        except (Exception, SystemExit) as error:
            Output.error(_line({"event": "event_hook.failed", **_described(error)}))

    async def _finish(self, work: Awaitable[None]) -> None:
        _current.set(None)  # This task's own, so the hook's work is charged to no request.
        try:
            await work
        except (Exception, SystemExit) as error:
            Output.error(_line({"event": "event_hook.failed", **_described(error)}))
        finally:
            self._pending -= 1


class Span:
    """A stretch of work, and what it has cost in D1. With a name, it is logged as it ends."""

    __slots__ = ("_began", "_name", "_token", "calls", "fields", "reporter", "rows_read", "rows_written")

    def __init__(self, name: str | None = None, reporter: Reporter | None = None, **fields: object) -> None:
        outer = _current.get()
        self.reporter: Reporter | None = reporter or (outer.reporter if outer else None)
        self.fields = fields
        self.calls = self.rows_read = self.rows_written = 0
        self._name = name

    def __enter__(self) -> Self:
        self._began = self.reporter.now() if self.reporter and self._name else 0
        self._token = _current.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(error, GeneratorExit):
            return  # The work was abandoned, and is being collected in some other context.
        if self._name:
            outcome = "ok" if error is None else error.code if isinstance(error, SyncError) else "failed"
            ms = self.reporter.now() - self._began if self.reporter else 0
            emit(self._name, **{"outcome": outcome, **self.fields}, ms=ms, **self.cost())
        _current.reset(self._token)

    def cost(self) -> dict[str, int]:
        return {"d1_calls": self.calls, "d1_rows_read": self.rows_read, "d1_rows_written": self.rows_written}

    def share(self, other: "Span") -> None:
        self.calls += other.calls
        self.rows_read += other.rows_read
        self.rows_written += other.rows_written


def current() -> Span | None:
    return _current.get()


def note(**fields: object) -> None:
    """Adds to the event of the running span."""
    if span := _current.get():
        span.fields.update(fields)


def charge(calls: int, rows_read: int = 0, rows_written: int = 0) -> None:
    if span := _current.get():
        span.calls += calls
        span.rows_read += rows_read
        span.rows_written += rows_written
        if span.reporter and (rows_read or rows_written):
            span.reporter.on_cost(rows_read, rows_written)


def emit(event: str, **fields: object) -> None:
    _publish(Output.info, event, fields)


def log_error(event: str, error: BaseException | None = None, **fields: object) -> None:
    _publish(Output.error, event, fields if error is None else {**fields, **_described(error)})


def _publish(write: Callable[[str], object], name: str, fields: Event) -> None:
    span = _current.get()
    reporter = span.reporter if span else None
    event = {"event": name, "partition": reporter.partition if reporter else None, **fields}
    write(_line(event))
    if reporter:
        reporter.tell(event)
