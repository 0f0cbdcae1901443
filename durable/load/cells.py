"""A column's value from the text of a cell, as spreadsheets spell it, and back."""

import base64
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time, tzinfo
from decimal import Decimal
from typing import Any, NamedTuple

from durable.protocol.rows import Value
from durable.schema import decimals
from durable.schema.columns import Column

_FORMULA = re.compile(r"'*(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]|\Z)")
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_SPACES = re.compile(r"(?<=[0-9])[ \xa0\u202f'\u2019](?=[0-9]{3}\b)")
_EITHER_MARK = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_TIME = re.compile(
    r"(.+?)(?:T|,? +)([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}(?:[.,][0-9]+)?))? *([AP]M)? *"
    r"(Z|UTC|[+-][0-9]{2}(?::?[0-9]{2})?)?",
    re.IGNORECASE,
)
_CLEAR_DATES: tuple[str, ...] = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y")
_CLEAR_DATES += tuple(
    form.replace("%b", month) for form in ("%d %b %Y", "%d-%b-%Y", "%b %d, %Y") for month in ("%b", "%B")
)
_EITHER_ORDER = ("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y")


class Spelling(NamedTuple):
    """What the user has said of a file, and what its separator suggests."""

    date_format: str | None = None
    timezone: tzinfo | None = None
    decimal_mark: str | None = None
    may_group_by_points: bool = False


def is_text(column: Column) -> bool:
    return column.type_name == "string"


def is_free_text(column: Column) -> bool:
    """Whether an empty or blank cell can be a value of its own."""
    return is_text(column) and not (column.field and column.field.choices)


def escaped(text: str) -> str:
    """A spreadsheet would run what starts like a formula. The apostrophe also tells an empty text from null."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def parse(column: Column, text: str, spelling: Spelling) -> Value:
    """As it is stored. Raises ValueError with what is wrong."""
    if column.field and column.field.choices:
        value = _choice(column.field.annotation, column.field.choices, text)
    else:
        value = _read(column, text if is_text(column) or column.type == "json" else text.strip(), spelling)
    stored: Value = column.field.checked(value) if column.field else column.kind.from_sqlite(value)
    return stored


def _choice(annotation: Any, choices: Sequence[Any], text: str) -> Any:
    """By its value or its member's name, in any letter case where that leaves no doubt."""
    named = [(str(each), each) for each in choices]
    named += ((name, each.value) for name, each in getattr(annotation, "__members__", {}).items())
    exact = [value for name, value in named if name == text]
    alike = {value for name, value in named if name.casefold() == text.strip().casefold()}
    if not exact and len(alike) != 1:
        raise ValueError(f"it is none of {', '.join(map(repr, choices))}")
    return exact[0] if exact else alike.pop()


def mark_shown(text: str) -> str | None:
    """Of a number that was read: "," if that is its decimal mark, or "?" if its point might have grouped thousands."""
    if _EITHER_MARK.fullmatch(text := text.strip()):
        return "?"
    return "," if text.count(",") == 1 and "." not in text.partition(",")[2] else None


def _read(column: Column, text: str, spelling: Spelling) -> Any:
    match column.type_name:
        case "boolean":
            if text.casefold() not in _TRUTHS:
                raise ValueError("write true or false")
            return _TRUTHS[text.casefold()]
        case "integer" | "int64":
            if (number := Decimal(_exact(text, spelling._replace(may_group_by_points=True)))) != int(number):
                raise ValueError("it is no whole number")
            return column.kind.to_wire(int(number))
        case "float":
            return float(text if text.casefold() in ("inf", "-inf") else _number(text, spelling))
        case "decimal":
            return _exact(text, spelling)
        case "date":
            day, clock, _ = _moment(text, spelling)
            if clock.replace("0", "").strip(":."):
                raise ValueError("it has a time of day, and the column takes a date")
            return day.isoformat()
        case "datetime" | "epoch_millis":
            return _instant(column, text, spelling)
        case "bytes" | "crdt":
            return base64.b64decode(text, validate=True)
    return text


def _exact(text: str, spelling: Spelling) -> str:
    number = _number(text, spelling)
    if (found := re.search(r"(?:\.([0-9]*))?[eE]\+([0-9]{2})", number)) and int(found[2]) > len(found[1] or ""):
        raise ValueError("a spreadsheet may have rounded it; format the column as a number or as text")
    return decimals.canonical(number)


def _number(text: str, spelling: Spelling) -> str:
    """With a decimal point, and no grouping."""
    text, mark = _SPACES.sub("", text).replace("\u2212", "-"), spelling.decimal_mark
    if mark is None:
        if (found := _EITHER_MARK.fullmatch(text)) and (found[1] == "," or spelling.may_group_by_points):
            raise ValueError(f"its {found[1]!r} may be a decimal mark or group thousands; pass --decimal-mark")
        marks = re.findall("[.,]", text)
        mark = "." if not marks else marks[-1] if marks.count(marks[-1]) == 1 else ".,".replace(marks[-1], "")
    other = ".,".replace(mark, "")
    whole = rf"[1-9][0-9]{{0,2}}(\{other}[0-9]{{3}})+|[0-9]*"
    if not re.search("[0-9]", text) or not re.fullmatch(rf"[+-]?({whole})(\{mark}[0-9]*)?([eE][+-]?[0-9]+)?", text):
        raise ValueError("it is no plain number")
    return text.replace(other, "").replace(mark, ".")


def _moment(text: str, spelling: Spelling) -> tuple[date, str, str | None]:
    """The day, the time of day as RFC 3339 has it, and the offset if it has one."""
    if not (found := _TIME.fullmatch(" ".join(text.split()))):
        return _day(text, spelling), "00:00:00", None
    day, hour, minute, second, half, zone = found.groups()
    if half and not 0 < int(hour) <= 12:
        raise ValueError("there is no such time")
    hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    offset = zone and ("Z" if zone[0].isalpha() else f"{zone[:3]}:{zone[3:].lstrip(':') or '00'}")
    return _day(day, spelling), f"{hours:02}:{minute}:{(second or '00').replace(',', '.')}", offset


def _day(text: str, spelling: Spelling) -> date:
    with suppress(ValueError):
        if not spelling.date_format and text[4:5] == text[7:8] == "-":
            return date.fromisoformat(text)
    found = set()
    for form in (spelling.date_format, _CLEAR_DATES[0]) if spelling.date_format else (*_CLEAR_DATES, *_EITHER_ORDER):
        with suppress(ValueError):
            found.add(datetime.strptime(text, form).date())
            if spelling.date_format:
                break
    if len(found) > 1:
        raise ValueError("the day or the month may come first; pass --date-format %d/%m/%Y or %m/%d/%Y")
    if not found:
        raise ValueError("it is no date; write it as 2026-01-31, or pass --date-format")
    return found.pop()


def _instant(column: Column, text: str, spelling: Spelling) -> object:
    if column.type == "integer" and re.fullmatch(r"-?[0-9]{12,16}", text):
        return int(text)
    day, clock, offset = _moment(text, spelling)
    if offset is not None and column.type == "string":
        return f"{day}T{clock}{offset}"
    if offset is not None:
        return column.to_wire(datetime.fromisoformat(f"{day}T{clock}{offset}"))
    if spelling.timezone is None:
        raise ValueError("the time has no offset; pass --timezone, such as UTC or Europe/Berlin")
    moment = datetime.combine(day, time.fromisoformat(clock), spelling.timezone)
    if moment.utcoffset() != moment.replace(fold=1).utcoffset():
        raise ValueError("the clocks change at that time, so it needs its offset")
    return column.to_wire(moment)


def plain(column: Column, value: Value) -> object:
    """For a file: a number, a truth value or text."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if column.mapped == "epoch_millis" and isinstance(moment := column.to_python(value), datetime):
        return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return repr(value) if value in (float("inf"), float("-inf")) else value
