"""Decimal columns in the replica's SQL. They compare by value, and `decimal_sum` adds them exactly."""

import sqlite3
from decimal import Decimal, InvalidOperation

from durable.schema.decimals import EXACT

COLLATION = "decimal"


def register(connection: sqlite3.Connection) -> None:
    connection.create_collation(COLLATION, _compare)
    connection.create_aggregate("decimal_sum", 1, _Sum)  # type: ignore[arg-type]


def _order(text: str) -> tuple[bool, Decimal | str]:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return True, text
    return (False, number) if number.is_finite() else (True, text)


def _compare(left: str, right: str) -> int:
    return (_order(left) > _order(right)) - (_order(left) < _order(right))


class _Sum:
    """Null where no value is summed, as SQL's own."""

    def __init__(self) -> None:
        self._total: Decimal | None = None

    def step(self, value: str | int | None) -> None:
        if value is not None:
            self._total = EXACT.add(0 if self._total is None else self._total, Decimal(value))

    def finalize(self) -> str | None:
        return None if self._total is None else f"{self._total:f}"
