"""Exact decimals. They are stored as text, which SQLite would compare by spelling and add as floats."""

import re
from collections.abc import Iterable
from decimal import Context, Decimal
from functools import reduce

MAX_DIGITS = 45
"""On each side of the point."""
EXACT = Context(prec=4 * MAX_DIGITS)

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,4})?")
_USUAL = re.compile(rf"(?:0|-?[1-9][0-9]{{0,{MAX_DIGITS - 1}}})(?:\.[0-9]{{1,{MAX_DIGITS}}})?")
_CHUNK = 9
_SUM = "sum"
EMPTY_SUM = f"{_SUM} 0 0"


def canonical(text: str) -> str:
    """With no exponent, plus sign or leading zeros. Trailing zeros stay. Raises ValueError."""
    if _USUAL.fullmatch(text):
        return text
    if len(text) > 4 * MAX_DIGITS or not _NUMBER.fullmatch(text):
        raise ValueError("write a finite number, such as 12.50")
    number = Decimal(text)
    text = f"{number if number else number.copy_abs():f}"
    if any(len(part) > MAX_DIGITS for part in text.removeprefix("-").split(".")):
        raise ValueError(f"it has more than {MAX_DIGITS} digits before or after the point")
    return text


def shortest(text: str) -> str:
    """The same for all canonical spellings of one value."""
    return text.rstrip("0").removesuffix(".") if "." in text else text


def add(numbers: Iterable[Decimal]) -> Decimal:
    return reduce(EXACT.add, numbers, Decimal(0))


def fits_sql(value: str) -> str:
    digits = f"substr({value}, 1 + ({value} GLOB '-*'))"
    unwanted = ("*[^0-9.]*", "*.*.*", "*.", "0[0-9]*")
    return (
        f"{digits} GLOB '[0-9]*' AND {' AND '.join(f'{digits} NOT GLOB {pattern!r}' for pattern in unwanted)} "
        f"AND trim({value}, '0.') != '-' AND instr({digits} || '.', '.') <= {MAX_DIGITS + 1} "
        f"AND length({_fraction(value)}) <= {MAX_DIGITS}"
    )


def order_sql(value: str) -> str:
    """Text that compares as the number does: its sign, its length before the point, and its digits.

    For a negative number the last two run backwards. Indexes hold this expression, so it is a format.
    """
    point, digits = f"instr({value} || '.', '.')", f"rtrim(replace({value}, '.', ''), '0')"
    backwards = reduce(lambda sql, n: f"replace({sql}, '{n}', '{chr(ord('j') - n)}')", range(10), digits)
    negative = f"char(48, 127 - {point}) || {backwards} || '~'"
    return f"iif(substr({value}, 1, 1) = '-', {negative}, char(49, 48 + {point}) || {digits})"


def extreme_sql(function: str, value: str) -> str:
    """The aggregate min or max."""
    found = f"{function}({order_sql(value)} || ' ' || {value})"
    return f"substr({found}, instr({found}, ' ') + 1)"


def sum_sql(value: str, times: str = "1") -> str:
    """An aggregate for `parse_sum`: the fractions' lengths, and an integer sum for each run of nine digits.

    It has no max(), which would decide from which row a query's other columns come.
    """
    whole, zeros = f"ltrim(substr({value}, 1, instr({value} || '.', '.') - 1), '-')", f"'{'0' * MAX_DIGITS}'"
    padded = f"substr({zeros} || {whole}, -{MAX_DIGITS})", f"{_fraction(value)} || {zeros}"
    factor = f"iif({value} GLOB '-*', -1, 1) * {times}"
    sums = (
        f"sum(CAST(substr({digits}, {at + 1}, {_CHUNK}) AS INTEGER) * {factor})"
        for digits in padded
        for at in range(0, MAX_DIGITS, _CHUNK)
    )
    return "(" + " || ' ' || ".join([f"'{_SUM}'", f"group_concat(DISTINCT length({_fraction(value)}))", *sums]) + ")"


def is_sum(text: str) -> bool:
    return text.startswith(_SUM)


def parse_sum(text: str) -> Decimal:
    """Raises ValueError if a product has overflowed into a float."""
    _, lengths, *sums = text.split()
    places, total = max(map(int, lengths.split(","))), reduce(lambda high, low: high * 10**_CHUNK + low, map(int, sums))
    return EXACT.scaleb(total // 10 ** (MAX_DIGITS - places), -places)


def _fraction(value: str) -> str:
    return f"substr({value}, instr({value} || '.', '.') + 1)"
