"""A partition's size as a recount finds it, to hold against the one that commits keep up."""

from durable.storage import sizes
from durable.storage.rows import RowSql


def measured_size(schema, partition, sql, merges=False):
    """`sql` runs a statement with its parameters, and gives rows as tuples or dicts."""
    total = 0
    for each in sizes.measured(
        {name: RowSql(table, schema.version) for name, table in schema.tables.items()}, merges=merges
    ).values():
        page = each.page(None, 10**9)
        (row,) = sql(page.sql, partition, *page.params)
        total += row["size"] if isinstance(row, dict) else row[1]
    return total
