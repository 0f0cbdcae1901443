"""An app's search, and the counts of its facets, as queries."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import inspect

from durable.permissions.permit import Permits
from durable.protocol.operations import bad_request
from durable.schema import search, words
from durable.schema.columns import SchemaError, columns_of, unwrap
from durable.schema.ddl import key_column
from durable.schema.schema import Schema
from durable.schema.sqltext import quote
from durable.schema.table import Table
from durable.storage.app_query import MAX_ROWS, Query
from durable.storage.database import Param, to_json
from durable.storage.query_params import Binding

MAX_SEARCH_WORDS = 32
MAX_SEARCH_CHARACTERS = 10_000
MAX_OFFSET = 10_000
FACET_VALUES = 100


class Facet(msgspec.Struct):
    """How many of all the matches have one value in one column."""

    column: str
    value: str | None
    count: int


class Search(Query):
    """The best matches for the parameter `text`, from the parameter `offset` on. With `facets`, their counts instead.

    Any other parameter is named after a scope variable or a column, and narrows it.
    """

    def __init__(
        self,
        schema: Schema,
        permits: Permits,
        table: Table[Any],
        params: type[msgspec.Struct],
        row: type[msgspec.Struct],
        max_rows: int,
        fuzzy: bool = False,
        facets: Sequence[str] = (),
    ) -> None:
        fields = {field.name: field.type for field in msgspec.structs.fields(params)}
        if not table.search:
            raise SchemaError(f"table {table.name!r} declares no columns to search")
        text, offset = fields.pop("text", None), fields.pop("offset", None)
        others = sorted(fields.keys() - {*table.variables, *table.positions})
        if text is not str or offset not in (None, int) or others:
            raise SchemaError(
                "its parameters must be `text: str`, and otherwise only the table's scope variables, its columns, "
                f"and `offset: int`{f', not {others[0]!r}' if others else ''}"
            )
        if unknown := {*facets, *(column.name for column in columns_of(row))} - table.positions.keys():
            raise SchemaError(f"table {table.name!r} has no column {min(unknown)!r}")
        self.table = table
        self._is_fuzzy = fuzzy
        index, key = quote(search.name(table)), f"t.{quote(key_column(table).name)}"
        filters = [_filter(name, kind) for name, kind in fields.items() if name not in table.variables]
        where = " AND ".join([f"{index} MATCH :text ->> 0", f"{index}.tenant = :text ->> 1", *filters])
        source = f"FROM {index} CROSS JOIN {quote(table.name)} t ON {key} = {index}.id"
        if facets:
            super().__init__(
                schema, permits, _counts(table, facets, source, where), params, Facet, max_rows=MAX_ROWS, scoped=True
            )
            return
        order = f"{search.rank(table, ':text -> 2')}, {key}"
        sql = (
            f"SELECT t.* {source} WHERE {where} ORDER BY {order} LIMIT {max_rows}{' OFFSET :offset' if offset else ''}"
        )
        super().__init__(schema, permits, sql, params, row, max_rows=max_rows, scoped=True)

    def _find_tables(self, schema: Schema, *, within_limits: bool = False) -> list[Table[Any]]:
        return [self.table]

    def _value(self, partition: str, name: str, binding: Binding, value: Any) -> Param:
        if name == "offset" and not 0 <= value <= MAX_OFFSET:
            raise bad_request(f"a search's offset is from 0 to {MAX_OFFSET}")
        if name != "text":
            return super()._value(partition, name, binding, value)
        if (
            len(value) > MAX_SEARCH_CHARACTERS
            or max(len(words.split(value)), len(words.folded_words(value))) > MAX_SEARCH_WORDS
        ):
            raise bad_request(f"a search takes at most {MAX_SEARCH_WORDS} words and 10,000 characters")
        wanted = search.expression(self.table, partition, value, fuzzy=self._is_fuzzy)
        return to_json([wanted, partition.encode().hex().upper(), search.ranked_terms(partition, value)]).decode()


def _filter(name: str, annotation: Any) -> str:
    """None leaves it out, and a list takes any of its values."""
    kind = inspect.type_info(unwrap(annotation)[0])
    if (is_list := isinstance(kind, inspect.CollectionType)) and re.search("Bytes|Decimal", repr(kind)):
        raise SchemaError(f"the filter {name!r} can take one value of its type, but no list of them")
    test = f"IN (SELECT value FROM json_each(:{name}))" if is_list else f"= :{name}"
    return f"(:{name} IS NULL OR t.{quote(name)} {test})"


def _counts(table: Table[Any], facets: Sequence[str], source: str, where: str) -> str:
    cases = []
    for at, name in enumerate(facets):
        kind, column = table.columns[table.positions[name]].type_name, f"t.{quote(name)}"
        if kind not in ("string", "integer", "boolean", "int64", "uuid", "date"):
            raise SchemaError(f"the facet {name!r} must be text, an integer, a boolean, a UUID or a date")
        as_word = f"CASE {column} WHEN 1 THEN 'true' WHEN 0 THEN 'false' END"
        cases.append(f"WHEN {at} THEN {as_word if kind == 'boolean' else f'CAST({column} AS TEXT)'}")
    names = to_json(facets).decode().replace("'", "''")
    each = f"{source} CROSS JOIN json_each('{names}') j WHERE {where}"
    counted = f"SELECT j.key AS _at, j.value AS _name, CASE j.key {' '.join(cases)} END AS _text, count(*) AS _rows"
    ranked = "row_number() OVER (PARTITION BY _at ORDER BY _rows DESC, _text) AS _place"
    return (
        'SELECT _name AS "column", _text AS "value", _rows AS "count" '
        f"FROM (SELECT _at, _name, _text, _rows, {ranked} FROM ({counted} {each} GROUP BY _at, _text)) "
        f"WHERE _place <= {FACET_VALUES} ORDER BY _at, _place"
    )
