"""The app for some table declarations. This file also runs inside the Worker."""

from fractions import Fraction

import msgspec

from durable import App, Limits, Reject, Retention, Schema
from durable.schema.shape import TableShape


class Words(msgspec.Struct):
    text: str


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def is_queried(table):
    return not {"true", "false"} & set(map(str.lower, table.positions))


def build(declarations):
    shapes, links, sequences = msgspec.json.decode(declarations, type=tuple[list[TableShape], list, list])
    tables = [shape.table() for shape in shapes]
    app = App(
        Schema(version=1, tables=tables),
        limits=Limits(inline_bytes=200),
        retention=Retention(min_commits=1, blob_grace_ms=1000),
        mergers={"last": lambda stored, pushed: pushed},
    )
    for number, column, on_delete in links:
        app.reference("link", tables[number], column, tables[number], on_delete=on_delete)
    for number, column in sequences:
        app.fill(tables[number], sequence=column)
    for number, table in enumerate(tables):
        if not is_queried(table):
            continue
        if table.search:
            app.search(f"search {number}", table, params=Words, row=table.row)
        for at, column in enumerate(() if table.payload_only else table.columns[:3]):
            annotation = str if column.type in ("json", "blob_ref") else column.kind.annotation
            params = msgspec.defstruct("Wanted", [("wanted", annotation | None)])
            sql = f"SELECT * FROM {quoted(table.name)} WHERE {quoted(column.name)} IS :wanted"
            app.query(f"query {number} {at}", sql, params=params, row=table.row, strict=False)
    app.validate_commit(reads_find_the_row)
    return app


async def reads_find_the_row(commit):
    for op in (op for op in commit.operations if op.row):
        table, values = op.table, op.table.to_values(op.row)
        by_scope = [{variable: value} for variable, value in table.scopes_of(values).items()]
        by_index = [
            (index.name, *(values[table.positions[name]] for name in index.columns)) for index in table.indexes.values()
        ]
        found = [
            *[(await commit.scan(table, each), await commit.count(table, each)) for each in by_scope],
            *[
                (await commit.scan_by_index(table, *each), await commit.count_by_index(table, *each))
                for each in by_index
            ],
        ]
        if await commit.before.get(table, op.row_id) != op.stored:
            raise Reject("read.stale")
        if any(op.row not in rows or len(rows) != count for rows, count in found):
            raise Reject("read.incomplete")
        for at, column in enumerate(() if table.payload_only else table.columns):
            if column.type_name in ("integer", "int64", "decimal"):
                total = sum(Fraction(table.to_values(row)[at] or 0) for row in found[0][0])
                if total != Fraction(await commit.sum(table, column.name, by_scope[0])):
                    raise Reject("read.wrong_sum")
