"""Running an app's hooks, so that neither a slow hook nor a passing fault becomes the wrong answer."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from gzip import BadGzipFile
from typing import Any, Self, TypeVar

from durable.app.deferred import is_deferred, never_ran
from durable.app.rejection import Reject
from durable.errors import Unavailable
from durable.partition.base.host import Host

T = TypeVar("T")
_Outcome = tuple[object, BaseException | None]

_SHORTEST_TIMER_MS = 20
_LONGEST_CHAIN = 20
# OSErrors about data or files, which a retry would meet again.
_LASTING = (BadGzipFile, FileExistsError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)
# From Python 3.12, a task can run up to its first wait as it is made.
_EAGER: dict[str, Any] = {"eager_start": True} if hasattr(asyncio, "eager_task_factory") else {}


class HookFailed(Exception):
    """The hook has a bug, which is this error's cause."""


class HookExpired(HookFailed):
    """The hook ran past its deadline."""


class HookRunner:
    """Runs the hooks of one commit or one scope resolution, within one deadline.

    The deadline counts the time that hooks take, less the time that they wait for the kit's storage.
    """

    def __init__(self, host: Host, deadline_ms: int) -> None:
        self.closed = False
        self._host = host
        self._left_ms = deadline_ms
        self._counting_since: int | None = None
        self._waits = 0
        self._fault: BaseException | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Closes the views that its hooks were given."""
        self.closed = True

    async def call(self, hook: Callable[[T], object], argument: T) -> Any:
        """Returns the hook's result. Raises its Reject, or HookFailed, or Unavailable."""
        try:
            result = hook(argument)
        except BaseException as error:
            return self._judge(None, error)
        if result is None or not inspect.isawaitable(result):
            return result if self._fault is None else self._judge(result, None)
        result = self._judge(*await self._within_deadline(result))
        if result is not None and inspect.iscoroutine(result):
            raise HookFailed("a hook did not run to its end") from never_ran(result)
        return result

    async def run(self, hook: Callable[[T], object], argument: T) -> object:
        """As `call`, for a hook whose result nobody iterates over."""
        result = await self.call(hook, argument)
        if result is not None and is_deferred(result):
            raise HookFailed("a hook did not run to its end") from never_ran(result)
        return result

    async def wait_for_storage(self, read: Awaitable[T], misuse: tuple[type[Exception], ...]) -> T:
        """Stops the clock, and notes any failure but `misuse` where the hook cannot catch it."""
        self._count(False)
        self._waits += 1
        try:
            return await read
        except misuse:
            raise
        except Exception as error:
            self._fault = self._fault or error
            raise
        finally:
            self._waits -= 1
            self._count(not self._waits)

    def _judge(self, result: object, error: BaseException | None) -> object:
        fault = self._fault or (error if error is not None and self._is_passing(error) else None)
        if isinstance(fault, Unavailable):
            raise fault
        if fault is not None:
            raise Unavailable("a hook met a passing fault") from fault
        if isinstance(error, Reject | HookExpired):
            raise error
        if error is not None:
            raise HookFailed("a hook raised") from error
        return result

    def _is_passing(self, error: BaseException, depth: int = 0) -> bool:
        """Whether the error, or one that it was raised in handling, may be gone on the next attempt."""
        if isinstance(error, Reject | HookExpired) or depth > _LONGEST_CHAIN:
            return False
        if isinstance(error, BaseExceptionGroup):
            return any(self._is_passing(member, depth + 1) for member in error.exceptions)
        if isinstance(error, Unavailable | OSError | MemoryError) and not isinstance(error, _LASTING):
            return True
        # The runtime's own interruptions, such as the CPU limit, are not Exceptions.
        if self._host.is_platform_failure(error) or not isinstance(error, Exception | SystemExit):
            return True
        earlier = error.__cause__ or error.__context__
        return earlier is not None and self._is_passing(earlier, depth + 1)

    def _count(self, running: bool) -> None:
        now = self._host.now()
        if self._counting_since is not None:
            self._left_ms -= now - self._counting_since
        self._counting_since = now if running else None

    async def _within_deadline(self, work: Awaitable[object]) -> _Outcome:
        outcome: asyncio.Future[_Outcome] = asyncio.Future()  # The loop's own would cost a callback.
        timer: list[Callable[[], None]] = []  # What cancels it. Most hooks never wait, and get none.

        async def run() -> None:
            result: _Outcome
            try:
                result = await work, None
            except BaseException as error:
                result = None, error
            if not outcome.done():
                outcome.set_result(result)

        self._count(True)
        task = asyncio.Task(run(), loop=asyncio.get_running_loop(), **_EAGER)
        try:
            if not outcome.done():
                self._check_deadline(outcome, timer)
            return await outcome
        finally:
            if timer:
                timer.pop()()
            task.cancel()
            self._count(False)

    def _check_deadline(self, outcome: asyncio.Future[_Outcome], timer: list[Callable[[], None]]) -> None:
        self._count(not self._waits)
        if self._left_ms > 0:
            again = partial(self._check_deadline, outcome, timer)
            timer[:] = [self._host.call_later(max(self._left_ms, _SHORTEST_TIMER_MS), again)]
        elif not outcome.done():
            self.closed = True
            outcome.set_result((None, HookExpired("a hook ran past its deadline")))
