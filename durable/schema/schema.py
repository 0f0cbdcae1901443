"""An app's whole schema."""

from collections.abc import Iterable
from typing import Any

from durable.schema.columns import SchemaError
from durable.schema.layout import versions_of
from durable.schema.table import TENANT_WIDE, Table, check_distinct, listed


class Schema:
    """The synced tables at one version. Clients from `floor` up to `version` are served."""

    def __init__(self, *, version: int, tables: Iterable[Table[Any]], floor: int = 1) -> None:
        if type(version) is not int or not 1 <= version < 2**31:
            raise SchemaError("the schema version must be an integer of 1 or more")
        if type(floor) is not int or not 1 <= floor <= version:
            raise SchemaError(f"the floor must be between 1 and the schema version, {version}")
        tables = listed("tables", tables, Table)
        if not tables:
            raise SchemaError("the schema has no tables")
        check_distinct("the table or index", [name for table in tables for name in (table.name, *table.indexes)])
        for table in tables:
            newest = max(table.since, *versions_of(table.columns))
            if newest > version:
                raise SchemaError(f"table {table.name!r}: it names version {newest}, but the schema is at {version}")
        if len({table.tenant_wide for table in tables if TENANT_WIDE in table.variables}) > 1:
            raise SchemaError(f"every actor holds the scope variable {TENANT_WIDE!r}, so only such tables can have it")
        self.version = version
        self.floor = floor
        self.tables = {table.name: table for table in tables}
        self.variables = frozenset(variable for table in tables for variable in table.variables)

    def serves(self, version: int) -> bool:
        return self.floor <= version <= self.version

    def table(self, name: str, version: int) -> Table[Any] | None:
        """The table of that name, if clients of that schema version have it."""
        table = self.tables.get(name)
        return table if table is not None and table.since <= version else None
