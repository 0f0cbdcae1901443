"""Faults for D1 calls: their names, and the injector for Python. instruments.mjs has the one for workerd."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from durable.storage.database import Database, Record, Statement

FaultMode = Literal["before", "after", "late", "hold", "hold-reply"]
FaultPoint = Literal["recovery", "read", "write", "pull", "query"]

CONNECTION_LOST = "Network connection lost."

POINTS: dict[FaultPoint, str] = {
    "recovery": "counter = counter + 1 WHERE lock IS NULL",
    "read": "CROSS JOIN _sync_results",
    "write": "INSERT INTO _sync_results",
    "pull": "WITH RECURSIVE merged",
    "query": "_sync_result AS MATERIALIZED",
}
"""Text that only that call's statements hold."""


class Effect(NamedTuple):
    """What becomes of the batch of a call that fails."""

    runs: bool
    is_late: bool


EFFECTS = {"before": Effect(False, False), "after": Effect(True, False), "late": Effect(True, True)}
"""The other modes make a caller wait, which one in the test's own thread cannot."""


def text_to_match(match: str, at: FaultPoint | None) -> str:
    if at is not None and (match or at not in POINTS):
        raise ValueError(f"give either match, or as at one of {', '.join(POINTS)}")
    return POINTS[at] if at else match


@dataclass
class _Fault:
    """One that has been injected."""

    effect: Effect
    match: str
    skip: int
    times: int
    message: str
    then: Callable[[], object]


class Faults:
    """Disturbs the calls of the databases that it wraps."""

    def __init__(self) -> None:
        self._faults: list[_Fault] = []
        self._late: list[tuple[Database, Sequence[Statement]]] = []

    def wrap(self, database: Database) -> Database:
        return _Wrapped(self, database)

    def inject(
        self,
        mode: FaultMode,
        *,
        at: FaultPoint | None = None,
        match: str = "",
        skip: int = 0,
        times: int = 1,
        message: str = CONNECTION_LOST,
        then: Callable[[], object] = lambda: None,
    ) -> None:
        """As `Server.inject`. `then` runs as each call fails."""
        if mode not in EFFECTS:
            raise ValueError(f"the fault {mode!r} needs workerd")
        self._faults.append(_Fault(EFFECTS[mode], text_to_match(match, at), skip, times, message, then))

    async def release(self) -> list[str | None]:
        """As `Server.release`."""
        self._faults, late, self._late = [], self._late, []
        errors: list[str | None] = []
        for database, statements in late:
            try:
                await database.batch(statements)
                errors.append(None)
            except RuntimeError as error:
                errors.append(str(error))
        return errors

    async def call(self, database: Database, statements: Sequence[Statement]) -> list[list[Record]]:
        for fault in self._faults:
            if fault.times and any(fault.match in statement.sql for statement in statements):
                fault.skip -= 1
                if fault.skip < 0:
                    fault.times -= 1
                    if fault.effect.is_late:
                        self._late.append((database, statements))
                    elif fault.effect.runs:
                        await database.batch(statements)
                    fault.then()
                    raise RuntimeError(fault.message)
        return await database.batch(statements)


class _Wrapped(NamedTuple):
    """A database behind the injector."""

    faults: Faults
    database: Database

    async def batch(self, statements: Sequence[Statement]) -> list[list[Record]]:
        return await self.faults.call(self.database, statements)
