"""Reading any table's rows just as SQLite holds them, whatever their columns declare, and writing them again."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from durable.schema.ddl import PARTITION
from durable.schema.sqltext import quote
from durable.schema.types import pack_float
from durable.storage.database import MAX_LIST_BYTES, Param, Statement, json_lists, to_json

Cell = str | int | float | bytes | None


def select(value: str) -> str:
    """JSON would spoil bytes, large integers and infinities, and take a whole float for an integer."""
    return (
        f"CASE typeof({value}) WHEN 'text' THEN 't' || {value} WHEN 'integer' THEN 'i' || {value} "
        f"WHEN 'blob' THEN 'b' || hex({value}) ELSE iif(abs({value}) = 9e999, 'f' || {value}, {value}) END"
    )


def parse(selected: str | float | None) -> Cell:
    if not isinstance(selected, str):
        return None if selected is None else float(selected)
    kind, text = selected[0], selected[1:]
    return text if kind == "t" else int(text) if kind == "i" else bytes.fromhex(text) if kind == "b" else float(text)


def pack(cells: Iterable[Cell]) -> list[Any]:
    """As JSON for `unpack`."""
    return [
        [each.hex()] if type(each) is bytes else pack_float(each) if type(each) is float else each for each in cells
    ]


def unpack(array: str, at: int) -> str:
    first, second = f"{array}->>'$[{at}][0]'", f"{array}->>'$[{at}][1]'"
    return (
        f"CASE json_array_length({array}, '$[{at}]') WHEN 1 THEN unhex({first}) "
        f"WHEN 2 THEN ({first}) * pow(2, {second}) ELSE {array}->>{at} END"
    )


def insert(table: str, columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Iterator[Statement]:
    """`columns` are all but the partition's."""
    into, short = f"INSERT INTO {quote(table)} ({', '.join([PARTITION, *map(quote, columns)])})", []
    for row in rows:
        if len(item := to_json(pack(row))) <= MAX_LIST_BYTES:
            short.append(item)
        else:
            yield _insert_long(into, row)
    values = ", ".join(["?1", *(unpack("j.value", at) for at in range(len(columns)))])
    yield from (Statement(f"{into} SELECT {values} FROM json_each(?2) j", (items,)) for items in json_lists(short))


def _insert_long(into: str, row: Sequence[Cell]) -> Statement:
    """As JSON, it may be more than one value can hold."""
    params: list[Param] = []
    values = ["?1"]
    for number, cell in enumerate(row, 2):
        is_long = isinstance(cell, str | bytes)
        params.append(memoryview(cell) if isinstance(cell, bytes) else cell if is_long else to_json(pack([cell])))
        values.append(
            f"unhex(?{number})" if isinstance(cell, bytes) else f"?{number}" if is_long else unpack(f"?{number}", 0)
        )
    return Statement(f"{into} VALUES ({', '.join(values)})", tuple(params))
