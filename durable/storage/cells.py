"""Column values on their way through JSON to D1 and back, without losing a bit."""

import math
import sys
from collections.abc import Callable
from typing import Any

from durable.schema.columns import BYTES_TYPES, TEXT_TYPES, Column


def finite(value: float) -> float:
    """JSON has no infinity. The largest float of that sign stands for it."""
    return math.copysign(sys.float_info.max, value) if math.isinf(value) else value


def _pack_float(value: float) -> list[int]:
    # SQLite does not promise to parse decimal text to the nearest double, but m * 2^e is exact.
    if math.isinf(value):
        return [1 if value > 0 else -1, 2000]
    exponent = max(math.frexp(value)[1] - 53, -1074)
    return [int(math.ldexp(value, -exponent)), exponent]


def _pack_text(value: str) -> str:
    return value.encode().hex()


def packer(column: Column, hex_text: bool) -> Callable[[Any], object] | None:
    """What turns a non-null value into JSON for `unpack_sql`. None when the value is its own JSON."""
    if column.type in BYTES_TYPES:
        return bytes.hex
    if column.type == "float":
        return _pack_float
    return _pack_text if hex_text and column.type in TEXT_TYPES else None


def pack(column: Column, value: object) -> object:
    """A value to look up. Text is always hex here, which bounds its growth."""
    convert = packer(column, hex_text=True)
    return value if value is None or convert is None else convert(value)


def unpack_sql(column: Column, array: str, at: int, hex_text: bool = True) -> str:
    """The SQL that reads a packed value from a JSON array."""
    member = f"{array}->>{at}"
    if column.type in BYTES_TYPES:
        return f"unhex({member})"
    if column.type == "float":
        return f"({array}->>'$[{at}][0]') * pow(2, {array}->>'$[{at}][1]')"
    return f"CAST(unhex({member}) AS TEXT)" if hex_text and column.type in TEXT_TYPES else member


def select_sql(column: Column, name: str, longest: str | None) -> str:
    """The SQL that selects a value. Text or bytes longer than `longest` come back as their length."""
    if column.type == "float":
        return f"iif(abs({name}) = 9e999, CAST({name} AS TEXT), {name})"  # JSON has no infinity.
    value = f"iif({name} IS NULL, NULL, hex({name}))" if column.type in BYTES_TYPES else name
    return f"iif(octet_length({name}) > {longest}, octet_length({name}), {value})" if longest else value


def parser(column: Column) -> Callable[[Any], Any] | None:
    """What turns a non-null selected value back. None when it needs nothing."""
    if column.type in BYTES_TYPES:
        return bytes.fromhex
    return {"float": float, "boolean": bool}.get(column.type)
