"""Typed values in the app's SQL on the replica: its parameters, and decimals, which compare and add by value."""

import sqlite3
from datetime import datetime
from decimal import Decimal, InvalidOperation
from enum import Enum
from uuid import UUID

from durable.schema.decimals import EXACT
from durable.schema.schema import Schema
from durable.schema.sqltext import tokens, unquote
from durable.schema.time_sql import TIMES

COLLATION = "decimal"


def register(connection: sqlite3.Connection) -> None:
    connection.create_collation(COLLATION, _compare)
    connection.create_aggregate("decimal_sum", -1, _Sum)  # type: ignore[arg-type]


def bound(value: object, statement: str, schema: Schema) -> object:
    """A parameter as its kind of column stores it. Beside no such column, a time stays for sqlite3 to spell."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Decimal | UUID):
        return f"{value:f}" if isinstance(value, Decimal) else str(value)
    if not isinstance(value, datetime):
        return value
    words = {unquote(token).lower() for token in tokens(statement)}
    named = (each for table in schema.tables.values() if table.name.lower() in words for each in table.columns)
    kinds = {column.kind for column in named if column.mapped in TIMES and column.name.lower() in words}
    if len(kinds) > 1:
        raise ValueError("the statement has datetime and EpochMillis columns; pass the time as text or as milliseconds")
    return next((kind.canonical(kind.to_wire(value)) for kind in kinds), value)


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

    def step(self, value: str | int | None, times: int | None = 1) -> None:
        if isinstance(value, float) or not isinstance(times, int | None):
            raise TypeError("decimal_sum takes a decimal column, and perhaps an integer to multiply it by")
        if value is not None and times is not None:
            self._total = EXACT.add(0 if self._total is None else self._total, EXACT.multiply(Decimal(value), times))

    def finalize(self) -> str | None:
        return None if self._total is None else f"{self._total:f}"
