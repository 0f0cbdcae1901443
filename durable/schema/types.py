"""SSP2's column types. Each has one record here, with its names in each language and its conversions.

Values go to D1 and back as JSON, which has no bytes, no infinity and no large integer. The conversions lose no bit.
The bytes on the wire are protocol/rows.py's, and SSP2 fixes those.
"""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, cast

from durable.protocol.binary import MAX_SAFE_INTEGER
from durable.protocol.jsontext import blob_id, is_json
from durable.protocol.rows import ColumnType, Value

Convert = Callable[[Any], Any]


@dataclass(frozen=True)
class TextOf:
    """Marks a `str` whose column has another type than string."""

    type: ColumnType


@dataclass(frozen=True)
class StoredAs:
    """Chooses a mapped type that the annotation alone would not."""

    mapped: str


Json = Annotated[str, TextOf("json")]
"""The text of a JSON document, kept byte for byte."""
BlobRef = Annotated[str, TextOf("blob_ref")]
"""The JSON text that names an uploaded blob."""
_MISFIT = "json_array(0)"
"""Stands for a stored value of the wrong type. Like that value, it fails when its row is encoded."""


class Kind(ABC):
    """A column type. Its methods never see null. One that gives a function gives None when there is nothing to do."""

    name: ColumnType
    """On the wire."""
    mapped: str | None = None
    """The name of a type that SSP2 lacks, and that travels as `name`. Migrations record it."""
    annotation: Any
    spelling: str
    """Of the annotation, in source code."""
    sql: str
    syncular: str
    """In the SQL of Syncular's generator."""
    typescript: str
    zero: str
    """As SQL. SQLite adds a required column only with a default."""
    is_key = False
    """Whether it may be a primary key or a scope."""
    is_long = False
    """Whether its values' size varies, so that reads must bound it."""
    is_number = False

    @abstractmethod
    def holds(self, value: object) -> bool:
        """Whether a value, as the wire has it, is of this type."""

    @abstractmethod
    def fits_sql(self, value: str) -> str:
        """The same question in SQL, of a value that a migration has computed."""

    def convert_sql(self, value: str) -> str:
        """For a migration to this type: its own spelling of a value that means the same."""
        return value

    def canonical(self, value: object) -> Value:
        """A value from the wire, as it is stored. Raises ValueError with what is wrong."""
        if not self.holds(value):
            raise ValueError(f"it is no {self.name}")
        return cast(Value, value)

    def order_sql(self, value: str) -> str:
        """What indexes and comparisons go by."""
        return value

    def add(self, total: Any, values: Iterable[Any]) -> Any:
        """For a number."""
        return total + sum(values)

    def to_python(self, value: Any) -> object:
        """For a mapped type, what a row's field holds."""
        return value

    def to_wire(self, value: Any) -> Value:
        """The reverse. What it does not know stays as it is, for `holds` to judge."""
        return cast(Value, value)

    def parse_key(self, text: str) -> Value:
        """The value that `render_key` turns into `text`, or None when there is none."""
        return text

    def key_sql(self, value: str) -> str:
        """`render_key` in SQL."""
        return value

    def packer(self, hex_text: bool) -> Convert | None:
        """Turns a value into JSON for `unpack_sql`."""
        return None

    def unpack_sql(self, array: str, at: int, hex_text: bool = True) -> str:
        """Reads a packed value from a JSON array."""
        return f"{array}->>{at}"

    def select_sql(self, value: str) -> str:
        """Selects a stored value."""
        return value

    def parser(self) -> Convert | None:
        """Turns what `select_sql` gave into a value."""
        return None

    def item_sql(self, selected: str) -> str:
        """Puts what `select_sql` gave into a JSON array that SQLite writes, which would take a stray blob for JSONB."""
        return f"iif(typeof({selected}) = 'blob', {_MISFIT}, {selected})"

    def item_parser(self) -> Convert | None:
        """The reverse."""
        return None

    def result_sql(self, value: str) -> str:
        """Selects a cell of an app's query, which may hold anything.

        What JSON would spoil comes back as text. So text itself must not pass for bytes or a number.
        """
        return value

    def parse_result(self, cell: Any) -> object:
        """What `result_sql` gave, as a value. Raises ValueError if it is none of this type."""
        return self.from_sqlite(cell)

    def reader(self) -> Convert | None:
        """Turns what the sqlite3 module reads from a replica or an image into a value."""
        return None

    def from_sqlite(self, value: Any) -> Value:
        """A value from a column that the kit did not write. Raises ValueError with what is wrong with it."""
        if not self.holds(value):
            raise ValueError(f"{ascii(value)[:40]} is no {self.name}")
        return cast(Value, value)


class StringKind(Kind):
    """Text."""

    name: ColumnType = "string"
    annotation: Any = str
    spelling, sql, syncular, typescript, zero = "str", "TEXT", "TEXT", "string", "''"
    is_key = is_long = True

    def holds(self, value: object) -> bool:
        return isinstance(value, str)

    def fits_sql(self, value: str) -> str:
        return f"typeof({value}) = 'text'"

    def packer(self, hex_text: bool) -> Convert | None:
        return (lambda value: value.encode().hex()) if hex_text else None

    def unpack_sql(self, array: str, at: int, hex_text: bool = True) -> str:
        return f"CAST(unhex({array}->>{at}) AS TEXT)" if hex_text else f"{array}->>{at}"


class _Document(StringKind):
    """Text that is JSON."""

    is_key = False

    def fits_sql(self, value: str) -> str:
        return f"{super().fits_sql(value)} AND json_valid({value})"

    def parse_result(self, cell: Any) -> object:
        return super().from_sqlite(cell)


class JsonKind(_Document):
    """Any JSON document."""

    annotation: Any = Json
    name, spelling, syncular = "json", "Json", "JSON"

    def from_sqlite(self, value: Any) -> Value:
        # A column declared JSON has numeric affinity, so SQLite makes a number of such text.
        text = super().from_sqlite(repr(value) if isinstance(value, int | float) else value)
        if not is_json(str(text)):
            raise ValueError("it is not valid JSON")
        return text


class _BlobRef(_Document):
    """The document that names a blob."""

    name, annotation, spelling, syncular = "blob_ref", BlobRef, "BlobRef", "BLOB_REF"

    def fits_sql(self, value: str) -> str:
        return (
            f"{super().fits_sql(value)} AND length(json_extract({value}, '$.blobId')) IS 71"
            f" AND json_type({value}, '$.byteLength') IS 'integer'"
        )

    def from_sqlite(self, value: Any) -> Value:
        if blob_id(str(super().from_sqlite(value))) is None:
            raise ValueError("it is not a canonical BlobRef")
        return str(value)


class IntegerKind(Kind):
    """An integer that a JavaScript number holds exactly."""

    name: ColumnType = "integer"
    annotation: Any = int
    spelling, sql, syncular, typescript, zero = "int", "INTEGER", "INTEGER", "number", "0"
    is_key = is_number = True

    def holds(self, value: object) -> bool:
        return isinstance(value, int) and not isinstance(value, bool) and abs(value) <= MAX_SAFE_INTEGER

    def fits_sql(self, value: str) -> str:
        return f"typeof({value}) = 'integer' AND {_is_safe(value)}"

    def parse_key(self, text: str) -> Value:
        try:
            number = int(text[:20])
        except ValueError:
            return None
        return number if str(number) == text and self.holds(number) else None

    def key_sql(self, value: str) -> str:
        return f"CAST(CAST({value} AS INTEGER) AS TEXT)"

    def result_sql(self, value: str) -> str:
        return _if_number(value, f"iif({_is_safe(value)}, {value}, {self.key_sql(value)})")

    def parse_result(self, cell: Any) -> object:
        return int(cell) if cell and isinstance(cell, str) else self.from_sqlite(cell)


class _Boolean(Kind):
    """True or false, stored as 1 or 0."""

    name, annotation = "boolean", bool
    spelling, sql, syncular, typescript, zero = "bool", "INTEGER", "BOOLEAN", "boolean", "0"
    is_key = True

    def holds(self, value: object) -> bool:
        return isinstance(value, bool)

    def fits_sql(self, value: str) -> str:
        return f"typeof({value}) = 'integer' AND {value} BETWEEN 0 AND 1"

    def parse_key(self, text: str) -> Value:
        return {"true": True, "false": False}.get(text)

    def key_sql(self, value: str) -> str:
        return f"iif({value}, 'true', 'false')"

    def parser(self) -> Convert | None:
        return bool

    def parse_result(self, cell: Any) -> object:
        return self.from_sqlite(bool(cell) if cell in (0, 1) else cell)

    def reader(self) -> Convert | None:
        return bool

    def from_sqlite(self, value: Any) -> Value:
        return super().from_sqlite(bool(value) if isinstance(value, int) and value in (0, 1) else value)


class _Float(Kind):
    """A double other than NaN, which SQLite would store as null."""

    name, annotation = "float", float
    spelling, sql, syncular, typescript, zero = "float", "REAL", "REAL", "number", "0"
    is_number = True

    def holds(self, value: object) -> bool:
        return value == value if isinstance(value, float) else KINDS["integer"].holds(value)

    def fits_sql(self, value: str) -> str:
        return f"typeof({value}) = 'real'"

    def packer(self, hex_text: bool) -> Convert | None:
        return pack_float

    def unpack_sql(self, array: str, at: int, hex_text: bool = True) -> str:
        return f"({array}->>'$[{at}][0]') * pow(2, {array}->>'$[{at}][1]')"

    def select_sql(self, value: str) -> str:
        return f"iif(abs({value}) = 9e999, CAST({value} AS TEXT), {value})"

    def parser(self) -> Convert | None:
        return float

    def item_sql(self, selected: str) -> str:
        # SQLite's JSON keeps 15 digits. This is m * 2^e in hex, scaled in two steps so that neither overflows.
        exponent = f"(CAST(log2(abs({selected})) AS INTEGER) - 55)"
        scaled = f"abs({selected}) * pow(2, -({exponent} / 2)) * pow(2, {exponent} / 2 - {exponent})"
        exact = f"printf('%s0x%llxp%d', iif({selected} < 0, '-', ''), CAST({scaled} AS INTEGER), {exponent})"
        other = f"iif(typeof({selected}) = 'blob' OR instr({selected}, '0x'), {_MISFIT}, {selected})"
        return f"iif(typeof({selected}) = 'real' AND {selected} != 0, {exact}, {other})"

    def item_parser(self) -> Convert | None:
        return lambda item: float.fromhex(item) if isinstance(item, str) and "0x" in item else item

    def result_sql(self, value: str) -> str:
        return _if_number(value, f"iif({value} IN (9e999, -9e999), CAST({value} AS TEXT), {value})")

    def parse_result(self, cell: Any) -> object:
        return finite(float(cell))


class _Bytes(Kind):
    """Bytes, which travel as hex."""

    name: ColumnType = "bytes"
    annotation = bytes
    spelling, sql, syncular, typescript, zero = "bytes", "BLOB", "BLOB", "Uint8Array", "x''"
    is_long = True

    def holds(self, value: object) -> bool:
        return isinstance(value, bytes)

    def fits_sql(self, value: str) -> str:
        return f"typeof({value}) = 'blob'"

    def packer(self, hex_text: bool) -> Convert | None:
        return bytes.hex

    def unpack_sql(self, array: str, at: int, hex_text: bool = True) -> str:
        return f"unhex({array}->>{at})"

    def select_sql(self, value: str) -> str:
        return f"iif({value} IS NULL, NULL, hex({value}))"

    def parser(self) -> Convert | None:
        return bytes.fromhex

    def result_sql(self, value: str) -> str:
        return f"iif(typeof({value}) = 'blob', hex({value}), length({value}))"

    def parse_result(self, cell: Any) -> object:
        return self.from_sqlite(bytes.fromhex(cell) if isinstance(cell, str) else cell)


class _Crdt(_Bytes):
    """Bytes that the server merges. The mark `Crdt` tells its annotation from that of bytes."""

    name, syncular = "crdt", "CRDT"


KINDS: dict[str, Kind] = {
    kind.name: kind
    for kind in (StringKind(), IntegerKind(), _Float(), _Boolean(), JsonKind(), _Bytes(), _BlobRef(), _Crdt())
}


def finite(value: float) -> float:
    """JSON has no infinity. The largest float of that sign stands for it."""
    return math.copysign(sys.float_info.max, value) if math.isinf(value) else value


def pack_float(value: float) -> list[int]:
    # SQLite does not promise to parse decimal text to the nearest double, but m * 2^e is exact.
    if math.isinf(value):
        return [1 if value > 0 else -1, 2000]
    exponent = max(math.frexp(value)[1] - 53, -1074)
    return [int(math.ldexp(value, -exponent)), exponent]


def _is_safe(value: str) -> str:
    return f"{value} BETWEEN -{MAX_SAFE_INTEGER} AND {MAX_SAFE_INTEGER}"


def _if_number(value: str, exact: str) -> str:
    return f"iif(typeof({value}) IN ('text', 'blob'), '', {exact})"
