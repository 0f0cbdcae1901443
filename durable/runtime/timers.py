"""The clock and the timers of an object, or of one request in the Worker."""

import asyncio
from collections.abc import Callable

from pyodide.ffi import create_proxy

from durable.runtime import interop


class Timers:
    """`pending` counts those that have neither fired nor been cancelled."""

    def __init__(self) -> None:
        self.pending = 0

    def now(self) -> int:
        return interop.now()

    def call_later(self, ms: int, callback: Callable[[], None]) -> Callable[[], None]:
        # asyncio's timers cannot be cleared, and a pending one keeps the object awake and billed.
        live = True

        def cancel() -> None:
            nonlocal live
            if live:
                live = False
                self.pending -= 1
                interop.builtin("clearTimeout")(timer)
                proxy.destroy()

        def fire() -> None:
            asyncio.get_event_loop().call_soon(lambda: (cancel(), callback()) if live else None)  # type: ignore[func-returns-value]

        proxy = create_proxy(fire)
        self.pending += 1
        timer = interop.builtin("setTimeout")(proxy, max(ms, 1))
        return cancel
