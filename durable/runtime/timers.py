"""The clock and the timers of an object, or of one request in the Worker."""

import asyncio
from collections.abc import Callable

from pyodide.ffi import create_once_callable

from durable.runtime import interop


class Timers:
    """`pending` counts those that have neither fired nor been cancelled."""

    def __init__(self) -> None:
        self.pending = 0

    def now(self) -> int:
        return interop.now()

    def call_later(self, ms: int, callback: Callable[[], None]) -> Callable[[], None]:
        # asyncio's timers cannot be cleared, and a pending one keeps the object awake and billed.
        is_due, is_over = False, False

        def cancel() -> None:
            nonlocal is_over
            if is_over:
                return
            is_over = True
            self.pending -= 1
            if not is_due:
                interop.builtin("clearTimeout")(timer)
                once.destroy()

        def run() -> None:
            if not is_over:
                cancel()
                callback()

        def fire() -> None:
            nonlocal is_due
            is_due = True
            asyncio.get_event_loop().call_soon(run)

        once = create_once_callable(fire)  # Each request's body has a timer, and a proxy costs three times as much.
        self.pending += 1
        timer = interop.builtin("setTimeout")(once, max(ms, 1))
        return cancel
