"""The column types that SSP2 lacks. Each travels as one that it has, in one canonical spelling."""

import re
from abc import abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID

from durable.protocol.jsontext import is_json
from durable.protocol.rows import Value
from durable.schema import decimals
from durable.schema.types import Convert, IntegerKind, JsonKind, Kind, StoredAs, StringKind

Int64 = Annotated[int, StoredAs("int64")]
"""An integer of 64 bits. It travels as text, since a JavaScript number would round it."""
EpochMillis = Annotated[datetime, StoredAs("epoch_millis")]
"""A time that travels as milliseconds since 1970."""

_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_RFC_3339 = re.compile(
    rf"({_DAY})[Tt ]([0-9]{{2}}:[0-9]{{2}}):([0-9]{{2}}(?:\.[0-9]{{1,3}})?)(?:(?<=\....)[0-9]+)?"
    r"([Zz]|[+-][0-9]{2}:[0-5][0-9])"
)
_STORED_TIME = re.compile(rf"{_DAY}T(?:[01][0-9]|2[0-3]):[0-9]{{2}}:[0-9]{{2}}\.[0-9]{{3}}Z")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_EPOCH, _MILLISECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(milliseconds=1)
_FIRST_MS, _LAST_MS = -62_135_596_800_000, 253_402_300_799_999
_TIME_FORMAT = "'%Y-%m-%dT%H:%M:%fZ'"


def _spelled(in_utc: datetime) -> str:
    return f"{in_utc.isoformat(timespec='milliseconds').removesuffix('+00:00')}Z"


class _Text(StringKind):
    """A type that travels as a string."""

    @abstractmethod
    def parse(self, text: str) -> str:
        """The canonical spelling. Raises ValueError with what is wrong."""

    def canonical(self, value: object) -> Value:
        if not isinstance(value, str):
            raise ValueError(f"it is of type {type(value).__name__}")
        return self.parse(value)

    def holds(self, value: object) -> bool:
        try:
            return self.canonical(value) == value
        except ValueError:
            return False

    def parse_key(self, text: str) -> Value:
        return text if self.holds(text) else None

    def parse_result(self, cell: Any) -> object:
        return self.from_sqlite(cell)

    def from_sqlite(self, value: Any) -> Value:
        return self.canonical(value)


class _DateTime(_Text):
    """A moment, to the millisecond. Its spelling has a fixed width, so text order is time order."""

    mapped, annotation, spelling, zero = "datetime", datetime, "datetime", "'1970-01-01T00:00:00.000Z'"

    def parse(self, text: str) -> str:
        if _STORED_TIME.fullmatch(text):
            with suppress(ValueError):
                datetime.fromisoformat(text)
                return text
        if not (found := _RFC_3339.fullmatch(text)):
            raise ValueError("write a time with its offset, such as 2026-01-02T03:04:05Z")
        day, minute, second, offset = found.groups()
        second = "59.999" if second.startswith("60") else second  # A leap second.
        try:
            moment = datetime.fromisoformat(f"{day}T{minute}:{second}{offset.upper()}").astimezone(UTC)
        except (ValueError, OverflowError):
            raise ValueError("there is no such day or time") from None
        return _spelled(moment)

    def to_python(self, value: Any) -> object:
        return datetime.fromisoformat(value)

    def to_wire(self, value: Any) -> Any:
        if not isinstance(value, datetime):
            return value
        try:
            return value.isoformat() if value.utcoffset() is None else _spelled(value.astimezone(UTC))
        except OverflowError:
            return value.isoformat()

    def fits_sql(self, value: str) -> str:
        return f"strftime({_TIME_FORMAT}, {value}, '+0 days') IS {value} AND {value} >= '0001'"

    def convert_sql(self, value: str) -> str:
        # SQLite takes a time with no offset for UTC, moves 30 February on, and rounds where the kit cuts.
        text, day = f"upper({value})", f"substr({value}, 1, 10)"
        offset = f"iif({text} GLOB '*Z', 'Z', substr({value}, -6))"
        local = f"substr({text}, 1, min(length({value}) - length({offset}), 23))"
        is_rfc_3339 = f"date({day}, '+0 days') IS {day} AND ({text} GLOB '*Z' OR {value} GLOB '*[+-][0-9][0-9]:??')"
        return f"coalesce(iif({is_rfc_3339}, strftime({_TIME_FORMAT}, {local} || {offset}), NULL), {value})"


class _EpochMillis(IntegerKind):
    """A moment, as an integer."""

    mapped, annotation, spelling = "epoch_millis", EpochMillis, "EpochMillis"
    is_number = False

    def holds(self, value: Any) -> bool:
        return super().holds(value) and _FIRST_MS <= value <= _LAST_MS

    def canonical(self, value: object) -> Value:
        if not self.holds(value):
            raise ValueError("it needs a time with an offset, in the years 1 to 9999")
        return super().canonical(value)

    def to_python(self, value: Any) -> object:
        return _EPOCH + value * _MILLISECOND

    def to_wire(self, value: Any) -> Any:
        is_moment = isinstance(value, datetime) and value.utcoffset() is not None
        return (value - _EPOCH) // _MILLISECOND if is_moment else value

    def fits_sql(self, value: str) -> str:
        return f"typeof({value}) = 'integer' AND {value} BETWEEN {_FIRST_MS} AND {_LAST_MS}"

    def convert_sql(self, value: str) -> str:
        text = MAPPED_KINDS["datetime"].convert_sql(value)
        return f"iif({text} GLOB '*Z', coalesce(round(unixepoch({text}, 'subsec') * 1000), {value}), {value})"


class _Date(_Text):
    """A day of the calendar."""

    mapped, annotation, spelling, zero = "date", date, "date", "'1970-01-01'"

    def parse(self, text: str) -> str:
        if not re.fullmatch(_DAY, text):
            raise ValueError("write a day such as 2026-01-02")
        try:
            return date.fromisoformat(text).isoformat()
        except ValueError:
            raise ValueError("there is no such day") from None

    def to_python(self, value: Any) -> object:
        return date.fromisoformat(value)

    def to_wire(self, value: Any) -> Any:
        return value.isoformat() if isinstance(value, date) else value

    def fits_sql(self, value: str) -> str:
        return f"date({value}, '+0 days') IS {value} AND {value} >= '0001'"


class _Uuid(_Text):
    """In lower case, with hyphens."""

    mapped, annotation, spelling, zero = "uuid", UUID, "UUID", f"'{UUID(int=0)}'"

    def parse(self, text: str) -> str:
        if not _UUID.fullmatch(text.lower()):
            raise ValueError("write 32 hex digits in five groups, with hyphens")
        return text.lower()

    def to_python(self, value: Any) -> object:
        return UUID(value)

    def to_wire(self, value: Any) -> Any:
        return str(value) if isinstance(value, UUID) else value

    def fits_sql(self, value: str) -> str:
        # D1 takes patterns of at most 50 bytes.
        digits = f"replace({value}, '-', '')"
        shape = str(UUID(int=0)).replace("0", "?")
        return f"{value} GLOB '{shape}' AND length({digits}) = 32 AND {digits} NOT GLOB '*[^0-9a-f]*'"

    def convert_sql(self, value: str) -> str:
        return f"lower({value})"


class _Decimal(_Text):
    """An exact number, with its trailing zeros."""

    mapped, annotation, spelling, zero = "decimal", Decimal, "Decimal", "'0'"
    is_key = False
    is_number = True

    def parse(self, text: str) -> str:
        return decimals.canonical(text)

    def to_python(self, value: Any) -> object:
        return Decimal(decimals.canonical(value))

    def to_wire(self, value: Any) -> Any:
        if not isinstance(value, Decimal) and type(value) is not int:
            return value
        try:
            return self.parse(str(value))
        except ValueError:
            return str(value)

    def fits_sql(self, value: str) -> str:
        return f"typeof({value}) = 'text' AND {decimals.fits_sql(value)}"

    def order_sql(self, value: str) -> str:
        return decimals.order_sql(value)

    def add(self, total: Any, values: Iterable[Any]) -> Any:
        return decimals.add([total, *map(Decimal, values)])

    def result_sql(self, value: str) -> str:
        return f"iif(typeof({value}) IN ('real', 'blob'), '', CAST({value} AS TEXT))"

    def parse_result(self, cell: Any) -> object:
        return f"{decimals.parse_sum(cell):f}" if cell and decimals.is_sum(cell) else self.canonical(cell)


class _Int64(_Text):
    """Text on the wire, and an integer in SQLite."""

    mapped, annotation, spelling, sql, zero = "int64", Int64, "Int64", "INTEGER", "0"
    is_number = True

    def parse(self, text: str) -> str:
        if not re.fullmatch(r"[+-]?[0-9]{1,30}", text) or not -(2**63) <= int(text) < 2**63:
            raise ValueError("write an integer from -2^63 to 2^63 - 1")
        return str(int(text))

    def to_python(self, value: Any) -> object:
        return int(value)

    def to_wire(self, value: Any) -> Any:
        return str(value) if type(value) is int else value

    def fits_sql(self, value: str) -> str:
        return f"typeof({value}) = 'integer'"

    def key_sql(self, value: str) -> str:
        return f"CAST({value} AS TEXT)"

    def packer(self, hex_text: bool) -> Convert | None:
        return None

    def unpack_sql(self, array: str, at: int, hex_text: bool = True) -> str:
        return f"(+CAST({array}->>{at} AS INTEGER))"

    def select_sql(self, value: str) -> str:
        return f"CAST({value} AS TEXT)"

    def add(self, total: Any, values: Iterable[Any]) -> Any:
        return total + sum(map(int, values))

    def result_sql(self, value: str) -> str:
        return self.select_sql(value)

    def reader(self) -> Convert | None:
        return str

    def from_sqlite(self, value: Any) -> Value:
        return self.canonical(self.to_wire(value))


class _Document(JsonKind):
    """A struct, list or dict. Its field has the type, and the conversions."""

    mapped, annotation, spelling = "document", Annotated[Any, StoredAs("document")], "Any"

    def holds(self, value: object) -> bool:
        return isinstance(value, str) and is_json(value)


MAPPED_KINDS: dict[str, Kind] = {
    kind.mapped or "": kind
    for kind in (_DateTime(), _EpochMillis(), _Date(), _Uuid(), _Decimal(), _Int64(), _Document())
}
