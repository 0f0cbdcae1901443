"""The last number that each table of a partition has given out."""

from collections.abc import Mapping

from durable.schema.ddl import PARTITION
from durable.schema.sqltext import quote
from durable.schema.system import SEQUENCES
from durable.storage.database import Statement, fields, for_each
from durable.storage.lookups import indexed_by


def last(table: str, column: str, index: str) -> Statement:
    """A row may have a higher one: from before the table was numbered, say."""
    highest = f"SELECT max({quote(column)}) FROM {quote(table)}{indexed_by(index)} WHERE {PARTITION} = ?1"
    given = f"SELECT number FROM {SEQUENCES} WHERE {PARTITION} = ?1 AND table_name = ?2"
    return Statement(f"SELECT max(coalesce(({highest}), 0), coalesce(({given}), 0)) AS number", (table,))


def store(numbers: Mapping[str, int]) -> list[Statement]:
    return for_each(
        f"INSERT INTO {SEQUENCES} ({PARTITION}, table_name, number) SELECT ?1, {fields(2)} FROM json_each(?2) j "
        "WHERE true ON CONFLICT DO UPDATE SET number = excluded.number",
        numbers.items(),
    )
