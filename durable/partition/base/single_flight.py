"""Work that is done once, however many ask for it at the same time."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from durable.errors import Unavailable
from durable.partition.base.host import Host

T = TypeVar("T")


class SingleFlight(Generic[T]):
    """The work goes on when the request that began it goes away."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._running: dict[Hashable, asyncio.Future[tuple[T] | Exception]] = {}

    async def join(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
        if key not in self._running:
            self._running[key] = asyncio.get_running_loop().create_future()
            self._host.spawn(self._run(key, work))
        outcome = await asyncio.shield(self._running[key])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome[0]

    async def _run(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> None:
        outcome: tuple[T] | Exception = Unavailable("shared work was interrupted")
        try:
            outcome = (await work(),)
        except Exception as error:
            outcome = error
        finally:
            self._running.pop(key).set_result(outcome)
