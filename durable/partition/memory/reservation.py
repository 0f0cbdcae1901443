"""What one request, group or job holds of the budget."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Self, TypeVar

from durable.errors import Unavailable
from durable.partition.memory.account import Account, Busy
from durable.partition.memory.pool import Claim, Kind

T = TypeVar("T")


class Outgrown(Unavailable):
    """Work needs more memory than it can have now. It is to let go of all, wait for `size`, and start again."""

    def __init__(self, size: int) -> None:
        super().__init__("the isolate is short of memory")
        self.size = size


class LastingMemory(Claim):
    """What a partition's sockets or handlers hold. They cannot wait, so they ask for `room` and are refused."""

    __slots__ = ("_account",)

    def __init__(self, account: Account, kind: Kind) -> None:
        super().__init__(kind, account.tenant, "", account.timers.now)
        self._account = account

    @property
    def room(self) -> int:
        return self._account.budget.lasting_room(self)

    def set(self, size: int) -> None:
        if size != self.size and not self._account.is_closed:
            self._account.claims[self] = None
            self._account.budget.set(self, size)


class Reservation(Claim):
    """Use it in a `with` block, or release it."""

    __slots__ = ("_waited_ms", "account")

    def __init__(self, account: Account, kind: Kind, actor: str) -> None:
        super().__init__(kind, account.tenant, actor, account.timers.now)
        self.account = account
        self._waited_ms = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None:
            self.note_failure()
        # Abandoned work is collected in some other object, where this one's waiters must not be woken.
        self.release(wake=not isinstance(error, GeneratorExit))

    def note_failure(self) -> None:
        """An exception's traceback keeps what the work held until the next collection."""
        self.account.budget.note_garbage(self.size)

    def take(self, size: int) -> bool:
        """Whether it holds at least so much now."""
        self.account.claims[self] = None
        return size <= self.size or self.account.budget.take(self, size)

    async def reserve(self, size: int) -> None:
        """Waits until it holds at least so much. Raises Busy."""
        if not self.take(size):
            began = self.now()
            await self.account.wait(self, size, self._waited_ms)
            self._waited_ms += self.now() - began

    def resize(self, size: int) -> None:
        """For memory that has been freed, or that is held already. It also shows that the holder is alive."""
        self.account.claims[self] = None
        self.account.budget.set(self, size)

    def release(self, *, wake: bool = True) -> None:
        self.account.claims.pop(self, None)
        if self.size:
            self.account.budget.set(self, 0)
            if wake:
                self.account.wake()


class BodyMemory(Reservation):
    """Holds a request's bytes and their decoded form, until the request is answered."""

    __slots__ = ("buffer",)

    def __init__(self, account: Account, actor: str) -> None:
        super().__init__(account, "body", actor)
        self.buffer = bytearray()
        """For a body that is still arriving. Only this refers to it then, so it is freed if its object is reset."""

    def lapse(self) -> None:
        self.buffer = bytearray()


class WorkMemory(Reservation):
    """Holds what a request reads and builds. It waits only while it holds nothing, which rules out a deadlock."""

    __slots__ = ("_floor", "_lacked", "used")

    def __init__(self, account: Account, actor: str = "") -> None:
        super().__init__(account, "work", actor)
        self.used = self._floor = self._lacked = 0

    async def run(self, work: Callable[[], Awaitable[T]], size: int = 0) -> T:
        """Runs work that may be started again, with `size` at first. Raises Busy."""
        kept = self.used
        while True:
            await self.reserve(kept + size)
            self._floor = kept + size
            try:
                return await work()
            except Outgrown as outgrown:
                if kept:
                    raise Busy from None
                size = max(outgrown.size, 2 * size)
            self.note_failure()
            self.release()

    async def run_aside(self, work: Callable[[], Awaitable[T]]) -> T:
        """As `run`, for work whose result takes no memory to speak of."""
        kept = self.used
        self.keep_only(kept)
        try:
            return await self.run(work)
        finally:
            self.keep_only(kept)

    def use(self, size: int) -> None:
        """Before so much more is allocated. Raises Outgrown."""
        if not self.take(self.used + size):
            raise Outgrown(self.used + size)
        self.used += size

    def expect(self, size: int) -> None:
        """Sets so much aside for later uses, so that work which cannot have it stops early. Raises Outgrown."""
        self.use(size)
        self.used, self._floor = self.used - size, max(self._floor, self.used)

    @contextmanager
    def using(self, least: int, most: int = 0) -> Iterator[int]:
        """Gives the block `least`, and up to `most` if that is spare. Raises Outgrown."""
        if self.used + most > self.size:
            self.account.claims[self] = None
            self.account.budget.take_spare(self, self.used + most)
        if self.used + most > self.size:
            self._lacked = max(self._lacked, most)
        size = max(least, min(most, self.size - self.used))
        self.use(size)
        try:
            yield size
        finally:
            self.used = max(self.used - size, 0)

    def rule_out_shortage(self) -> None:
        """Before a refusal for a limit that reads made with less than they wanted could have met. Raises Outgrown."""
        if self._lacked:
            raise Outgrown(self.used + self._lacked)

    def hold(self, size: int) -> None:
        """Counts what is held already, such as the result of a `using` block, and gives back what is spare."""
        self.used += size
        self.resize(max(self.used, self._floor))

    def hand_over(self, size: int) -> "WorkMemory":
        """A reservation of its own for a reply, which outlasts the work that built it."""
        reply = WorkMemory(self.account, self.owner[1])
        reply.keep_only(size)
        return reply

    def keep_only(self, size: int) -> None:
        """All else has been let go."""
        self.used = self._floor = size
        if not size:
            self.release()
        elif size != self.size:
            self.resize(size)
            self.account.wake()

    def release(self, *, wake: bool = True) -> None:
        self.used = self._floor = self._lacked = 0
        super().release(wake=wake)
