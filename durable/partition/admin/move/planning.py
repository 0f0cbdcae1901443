"""Finding what a move has to copy, and whether the target can take it."""

from durable.partition.admin.databases import PartitionDatabases
from durable.partition.admin.move.copier import CannotMove
from durable.schema import search
from durable.schema.schema import Schema
from durable.storage import moves
from durable.storage.partition_tables import PartitionTable

_MIGRATE = "run `durable migrate apply`, and deploy the code of that schema"


async def tables_to_copy(
    schema: Schema, databases: PartitionDatabases, source: str, target: str
) -> list[PartitionTable]:
    """The synced tables and the kit's, and any other keyed by the partition that both have alike. Raises CannotMove."""
    for name in (source, target):
        if await databases.stores[name].check_schema() != schema.version:
            raise CannotMove(f"{name} is migrated for newer code; deploy that first")
    theirs = {table.name: _shape(table) for table in await databases.tables(target, "live", "undeclared", "set aside")}
    tables = []
    for table in await databases.tables(source, "live", "undeclared", "set aside"):
        if theirs.get(table.name) == _shape(table):
            tables += [] if table.name.startswith(search.PREFIX) else [table._replace(has_triggers=False)]
        elif table.kind == "live":
            raise CannotMove(f"{target} lacks the table {table.name!r}, or has other columns in it; {_MIGRATE}")
    return sorted(tables)


async def places_with_rows(databases: PartitionDatabases, source: str, tables: list[PartitionTable]) -> list[int]:
    store, loose = databases.stores[source], [table for table in tables if table.has_rowid]
    results = await store.run([*map(moves.any_null_key, loose), *(table.count_rows(1) for table in tables)])
    for table, found in zip(loose, results, strict=False):
        if found:
            raise CannotMove(f"rows of your own table {table.name!r} have a null in their primary key")
    return [place for place, ((count,),) in enumerate(results[len(loose) :]) if count]


def _shape(table: PartitionTable) -> object:
    return sorted(table.columns), table.primary_key
