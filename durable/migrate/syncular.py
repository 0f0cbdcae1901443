"""The inputs of Syncular's generator."""

from typing import Any

from durable.schema.columns import SchemaError
from durable.schema.schema import Schema
from durable.schema.table import Table
from durable.schema.types import KINDS

MIGRATION = "0001_schema"
MAX_NAME_BYTES = 63


def manifest(schema: Schema) -> dict[str, object]:
    """The members of `syncular.json` that follow from the schema."""
    return {
        "manifestVersion": 1,
        "migrations": "./migrations",
        "schemaVersions": [{"version": schema.version, "through": MIGRATION}],
        "tables": [_manifest_table(table) for table in schema.tables.values()],
    }


def _manifest_table(table: Table[Any]) -> dict[str, object]:
    scopes = [{"pattern": scope.pattern, "column": scope.column} for scope in table.scopes]
    encrypted = [column.name for column in table.columns if column.encrypted]
    return {"name": table.name, "scopes": scopes, **({"encryptedColumns": encrypted} if encrypted else {})}


def generator_sql(schema: Schema) -> str:
    """The schema in the generator's subset of SQL. Raises SchemaError for what that cannot express."""
    statements = []
    for table in schema.tables.values():
        for name in (table.name, *table.positions, *table.indexes):
            if not name.isidentifier() or len(name.encode()) > MAX_NAME_BYTES or name.lower().startswith("sync_"):
                rule = f"unquoted names of at most {MAX_NAME_BYTES} bytes that do not start with sync_"
                raise SchemaError(f"table {table.name!r}: Syncular's generator takes only {rule}, not {name!r}")
        if any(column.merger not in (None, "yjs-doc") for column in table.columns):
            raise SchemaError(f"table {table.name!r}: Syncular's generator knows no CRDT type but yjs-doc")
        columns = ",\n".join(
            f"  {column.name} {KINDS[column.encrypted or column.type].syncular}"
            + (" PRIMARY KEY" if column.name == table.primary_key else "" if column.nullable else " NOT NULL")
            for column in table.columns
        )
        statements.append(f"CREATE TABLE {table.name} (\n{columns}\n);")
        statements += (
            f"CREATE {'UNIQUE ' if index.unique else ''}INDEX {index.name} "
            f"ON {table.name} ({', '.join(index.columns)});"
            for index in table.indexes.values()
        )
    return "\n\n".join(statements) + "\n"
