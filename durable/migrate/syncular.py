"""The inputs of Syncular's generator."""

from typing import Any

from durable.schema.columns import SchemaError
from durable.schema.schema import Schema
from durable.schema.table import EVERYONE, TENANT_WIDE, Table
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


def key_rules(schema: Schema) -> str | None:
    """TypeScript for the columns that the kit has added to tables, if it has."""
    blocks = []
    if any(table.tenant_wide for table in schema.tables.values()):
        blocks.append(
            "/** The scopes to subscribe to a table that the whole tenant reads. */\n"
            f'export const TENANT_WIDE = {{ {TENANT_WIDE}: ["{EVERYONE}"] }};'
        )
    for table in (table for table in schema.tables.values() if table.key_parts):
        parts = [table.columns[at] for at in table.key_parts]
        typed = ", ".join(f"{part.name}_: {part.kind.typescript}" for part in parts)
        names = ", ".join(f"{part.name}_" for part in parts)
        blocks.append(
            f"/** The `{table.primary_key}` of a row of {table.name}. */\n"
            f"export const {table.name}Id = ({typed}): string => JSON.stringify([{names}]);"
        )
    return "\n\n".join(["// Written by `durable migrate export`.", *blocks]) + "\n" if blocks else None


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
