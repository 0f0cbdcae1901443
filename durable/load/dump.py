"""Writing one of a tenant's tables as CSV or JSON Lines."""

import csv
from collections.abc import Callable, Iterator
from typing import Any, TextIO

import msgspec

from durable.backup.api import AdminApi
from durable.load import cells
from durable.protocol.rows import Value
from durable.schema.columns import Column
from durable.schema.table import Table

Rows = Iterator[list[Value]]


def stored_rows(api: AdminApi, partition: str, table: Table[Any], advance: Callable[[int], None]) -> Rows:
    """In pages, each as it is when it is read."""
    mark, after = api.post("export/mark", partition), None
    while page := api.post("export/rows", partition, mark=mark, name=table.name, after=after):
        yield from (values for _, _, values in page)
        after = page[-1][0]
        advance(len(page))


def write_csv(file: TextIO, table: Table[Any], rows: Rows, separator: str) -> None:
    columns, writer = _declared(table), csv.writer(file, delimiter=separator)
    writer.writerow(cells.escaped(column.name) for column in columns)
    writer.writerows(map(_cell, columns, values) for values in rows)


def write_json_lines(file: TextIO, table: Table[Any], rows: Rows) -> None:
    columns = _declared(table)
    for values in rows:
        members = {column.name: _member(column, value) for column, value in zip(columns, values, strict=False)}
        file.write(f"{msgspec.json.encode(members).decode()}\n")


def _declared(table: Table[Any]) -> tuple[Column, ...]:
    return table.columns[: len(table.row.__struct_fields__)]


def _cell(column: Column, value: Value) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    shown = cells.plain(column, value)
    is_bare = not isinstance(shown, str) or column.mapped in ("decimal", "int64")
    return (
        shown
        if is_bare or (shown == "" and not column.nullable and cells.is_text(column))
        else cells.escaped(str(shown))
    )


def _member(column: Column, value: Value) -> object:
    if column.mapped == "document" and isinstance(value, str):
        return msgspec.Raw(msgspec.json.format(value, indent=-1))
    return cells.plain(column, value)
