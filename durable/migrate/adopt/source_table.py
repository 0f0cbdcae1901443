"""Reading a plain table exactly, in pages, and turning its values into a synced table's."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import accumulate
from typing import Any, NamedTuple

from durable.limits import MAX_PARTITION_BYTES, MAX_ROW_BYTES
from durable.migrate.inventory import DatabaseObject
from durable.migrate.targets import Target
from durable.protocol.rows import Value
from durable.schema import decimals
from durable.schema.columns import Column, render_key
from durable.schema.mapped_types import MAPPED_KINDS
from durable.schema.sqltext import quote, sum_of

PAGE_ROWS = 2000
PAGE_BYTES = 4_000_000


_TIME = re.compile(
    r"([0-9]{4}-[0-9]{2}-[0-9]{2})(?:[T ]([0-9]{2}:[0-9]{2})(:[0-9]{2}(?:\.[0-9]+)?)?(Z|[+-][0-9:]{5})?)?"
)
_SCALE = re.compile(r"\(\s*[0-9]+\s*,\s*([0-9]{1,2})\s*\)")


class Source(NamedTuple):
    """The database that holds plain tables."""

    target: Target
    binding: str


class Unfit(ValueError):
    """A value that would not survive."""


class Page(NamedTuple):
    """Some rows, and where the next page starts."""

    rows: list[dict[str, Any]]
    """Cells by column name, for `value_of`."""
    end: str
    """The position of the last row, as SQL."""


def _exact(column: str) -> str:
    """D1 answers in JSON, which rounds large integers and repairs bad text. So each value is tagged with its type."""
    return (
        f"iif(octet_length({column}) > {MAX_ROW_BYTES}, 'l', iif(typeof({column}) = 'integer', 'i' || {column}, "
        f"iif(typeof({column}) = 'text', 't' || hex({column}), iif(typeof({column}) = 'blob', 'b' || hex({column}), "
        f"iif(abs({column}) = 9e999, 'f' || {column}, {column})))))"
    )


def _literal(cell: Any) -> str:
    if not isinstance(cell, str):
        return repr(float(cell))
    text = cell[1:]
    return {"i": text, "t": f"+CAST(x'{text}' AS TEXT)", "b": f"x'{text}'", "f": text.replace("Inf", "9e999")}[cell[0]]


def natural(cell: Any) -> Value:
    if not isinstance(cell, str):
        return None if cell is None else float(cell)
    tag, text = cell[0], cell[1:]
    if tag == "l":
        raise Unfit(f"it is longer than {MAX_ROW_BYTES} bytes")
    try:
        return int(text) if tag == "i" else float(text) if tag == "f" else _bytes_or_text(tag, text)
    except UnicodeDecodeError:
        raise Unfit("the text is not valid UTF-8") from None


def _bytes_or_text(tag: str, digits: str) -> bytes | str:
    data = bytes.fromhex(digits)
    return data.decode() if tag == "t" else data


def is_local_time(text: str) -> bool:
    return bool((found := _TIME.fullmatch(text)) and not found[4])


def is_finer_than_milliseconds(text: str) -> bool:
    return bool((found := _TIME.fullmatch(text)) and (found[3] or "")[7:].strip("0"))


def value_of(column: Column, cell: Any, declared_type: str = "") -> Value:
    """Raises Unfit."""
    value = natural(cell)
    if value is None:
        if not column.nullable:
            raise Unfit("it is null, and the column is not nullable")
        return None
    if isinstance(value, int) and abs(value) >= 2**53 and column.type in ("integer", "float"):
        raise Unfit(f"the integer {value} is outside ±(2^53-1)")
    try:
        stored = column.kind.from_sqlite(_converted(column, value, declared_type))
        return column.field.checked(stored) if column.field else stored
    except ValueError as error:
        raise Unfit(str(error)) from None


def _converted(column: Column, value: Any, declared_type: str) -> object:
    """From the ways in which SQLite's users keep such values, where nothing is lost."""
    match column.type_name, value:
        case "datetime" | "epoch_millis", str() if found := _TIME.fullmatch(value):
            text = f"{found[1]}T{found[2] or '00:00'}{found[3] or ':00'}{found[4] or 'Z'}"
            return column.kind.to_wire(datetime.fromisoformat(text))
        case "datetime", int() if MAPPED_KINDS["epoch_millis"].holds(value):
            return column.kind.to_wire(MAPPED_KINDS["epoch_millis"].to_python(value))
        case "decimal", int() | float():
            whole, _, fraction = decimals.canonical(repr(value)).partition(".")
            scale = int(found[1]) if (found := _SCALE.search(declared_type)) else 0
            return f"{whole}.{fraction.rstrip('0').ljust(scale, '0')}".removesuffix(".")
        case "string", int() | float():
            return repr(value)
        case "bytes", str() | int() | float():
            return str(value).encode()
    return value


def partition_of(row: Mapping[str, Any], column: str) -> str:
    """Raises Unfit."""
    value = natural(row[column])
    if not isinstance(value, str | int) or not 0 < len(render_key(value).encode()) <= MAX_PARTITION_BYTES:
        raise Unfit(f"column {column}: it cannot name a partition")
    return render_key(value)


def describe(source: DatabaseObject, row: Mapping[str, Any]) -> str:
    try:
        return f"row {', '.join(repr(natural(row[name]))[:200] for name in identifying(source))}"
    except Unfit:
        return "row with an unreadable key"


def count(target: Target, binding: str, source: DatabaseObject, after: str | None = None) -> int:
    sql = f"SELECT count(*) AS n FROM {quote(source.name)} WHERE {_past(source, after)}"
    return int(target.batch(binding, [sql])[0][0]["n"])


def identifying(source: DatabaseObject) -> list[str]:
    return [name or "" for name in source.key] or ["_rowid_"]


def _order(source: DatabaseObject) -> list[str]:
    return ["_rowid_"] if source.has_rowid else [quote(name or "") for name in source.key]


def _past(source: DatabaseObject, after: str | None) -> str:
    return f"({', '.join(_order(source))}) > ({after})" if after else "true"


def pages(
    target: Target, binding: str, source: DatabaseObject, names: Sequence[str], after: str | None
) -> Iterator[Page]:
    """Two reads a page: the rows' positions and sizes, then as many rows as fit."""
    order, table = _order(source), quote(source.name)
    size = sum_of([f"coalesce(octet_length({quote(name)}), 0)" for name in names])
    positions = ", ".join(f"{_exact(column)} AS k{at}" for at, column in enumerate(order))
    # The key tells a row apart from run to run.
    names = list(dict.fromkeys([*names, *identifying(source)]))
    cells = ", ".join(f"{_exact(quote(name))} AS c{at}" for at, name in enumerate(names))
    while True:
        rest, ordered = f"FROM {table} WHERE {_past(source, after)}", f"ORDER BY {', '.join(order)} LIMIT {PAGE_ROWS}"
        (found,) = target.batch(binding, [f"SELECT {positions}, {size} AS size {rest} {ordered}"])
        if not found:
            return
        fitting = sum(total <= PAGE_BYTES for total in accumulate(row["size"] for row in found))
        after = ", ".join(_literal(found[max(fitting, 1) - 1][f"k{at}"]) for at in range(len(order)))
        (rows,) = target.batch(
            binding, [f"SELECT {cells} {rest} AND ({', '.join(order)}) <= ({after}) ORDER BY {', '.join(order)}"]
        )
        yield Page([{name: row[f"c{at}"] for at, name in enumerate(names)} for row in rows], after)
