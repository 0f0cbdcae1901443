"""Building a search index from its table's rows, a few at a time."""

from typing import Any

from durable.migrate.targets import Target
from durable.schema import search
from durable.schema.ddl import PARTITION, key_column
from durable.schema.sqltext import quote
from durable.schema.table import Table

ROWS_PER_STEP = 10_000


def rebuild(target: Target, binding: str, table: Table[Any]) -> None:
    """Each step replaces its rows' entries in one transaction, as a commit does."""
    name, key = quote(table.name), quote(key_column(table).name)
    both, after = f"{PARTITION}, {key}", "true"
    target.batch(binding, [search.drop(table), search.create(table)])
    while True:
        rest = f"FROM {name} WHERE {after} ORDER BY {both}"
        source = f"(SELECT * {rest} LIMIT {ROWS_PER_STEP}) t"
        ending = f"SELECT hex({PARTITION}) AS tenant, hex({key}) AS row_id {rest} LIMIT 1 OFFSET {ROWS_PER_STEP - 1}"
        replacing = [search.remove(table, source, f"t.{PARTITION}", f"t.{key}"), search.add(table, source)]
        if not (last := target.batch(binding, [*replacing, ending])[-1]):
            return
        # With the affinity of a cast, SQLite would seek by the partition alone. The plus sign takes it away.
        end = ", ".join(f"+CAST(x'{last[0][part]}' AS TEXT)" for part in ("tenant", "row_id"))
        after = f"({both}) > ({end})"
