"""Taking the inventory of a real database, or of the one that migration files would make."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

import apsw
import msgspec

from durable.migrate.alter import ASSERTION, LEAVING
from durable.migrate.inventory import ColumnInfo, DatabaseObject, ForeignKey, Inventory
from durable.migrate.migrations import Migration
from durable.migrate.targets import Rows, Target, query
from durable.project.errors import ProjectError
from durable.schema.shape import TableShape
from durable.schema.sqltext import quote
from durable.schema.system import PASSING_PREFIXES, STORAGE_FORMAT
from durable.settings import DEFAULT_MIGRATIONS_TABLE

_OBJECTS = "SELECT type, name, tbl_name, sql FROM sqlite_master ORDER BY type != 'table', rowid"
_RECORDS = ("_sync_schema", "_sync_tables", "_sync_migrations")


def survey(target: Target, binding: str, migrations_table: str = DEFAULT_MIGRATIONS_TABLE) -> Inventory:
    """At most two round trips, which only read."""
    return _survey(lambda statements: target.batch(binding, statements), migrations_table)


def replay(migrations: Iterable[Migration], new: Migration | None = None) -> Inventory:
    """Runs the files on an empty SQLite database. Assertions are about real rows, so they are skipped.

    In a `new` file, an unknown name in double quotes is an error. D1 would take it for a string.
    """
    with closing(apsw.Connection(":memory:")) as connection:
        connection.pragma("foreign_keys", True)
        for migration in [*migrations, *filter(None, [new])]:
            connection.config(apsw.SQLITE_DBCONFIG_DQS_DML, int(migration is not new))
            statements, indexes = migration.sections()
            try:
                with connection:
                    for statement in statements + indexes:
                        if not (statement[:6].upper() == "SELECT" and ASSERTION in statement):
                            connection.execute(statement).fetchall()
            except apsw.Error as error:
                raise ProjectError(f"{migration.name} does not run on an empty database: {error}") from None
        return _survey(lambda statements: [query(connection, sql) for sql in statements], DEFAULT_MIGRATIONS_TABLE)


class Cascade(NamedTuple):
    """A DROP TABLE that would delete or change the rows of another table that refer to it."""

    migration: str
    statement: int
    parent: str
    child: str
    columns: list[str]

    def __str__(self) -> str:
        return f"{self.migration} drops {self.parent!r}, which would cascade into {self.child!r}"

    @property
    def any_row(self) -> str:
        """A query for whether there is such a row."""
        refers = " AND ".join(f"{quote(column)} IS NOT NULL" for column in self.columns)
        return f"SELECT EXISTS (SELECT 1 FROM {quote(self.child)} WHERE {refers})"


def cascades(before: Inventory, migrations: Iterable[Migration]) -> list[Cascade]:
    """Those of the files, whatever PRAGMA they set: D1 always enforces foreign keys."""
    found: list[Cascade] = []
    with closing(empty_copy(before)) as connection:
        dropped: list[str] = []

        def watch(action: int, name: str | None, *_: object) -> int:
            if action == apsw.SQLITE_DROP_TABLE and name and name != LEAVING:  # That one has its own assertion.
                dropped.append(name)
            return apsw.SQLITE_OK

        connection.authorizer = watch
        for migration in migrations:
            for at, statement in enumerate(migration.sections()[0]):
                with suppress(apsw.Error):  # The real database is the judge of everything else.
                    connection.execute(statement, can_cache=False).fetchall()
                while dropped:
                    parent = dropped.pop()
                    keys = connection.execute(
                        'SELECT m.name, json_group_array(f."from") FROM sqlite_master m, '
                        "pragma_foreign_key_list(m.name) f WHERE m.type = 'table' AND f.\"table\" = ? COLLATE NOCASE "
                        "AND f.on_delete NOT IN ('NO ACTION', 'RESTRICT') GROUP BY m.name, f.id",
                        (parent,),
                    )
                    found += (Cascade(migration.name, at, parent, child, json.loads(key)) for child, key in keys)
    return found


def empty_copy(database: Inventory) -> apsw.Connection:
    """Its definitions, with no rows, and without what an import, a move or a migration has made for a while."""
    passing = PASSING_PREFIXES
    found = database.objects.values()
    return _copy(each for each in found if not each.table.startswith(passing) and not each.name.startswith(passing))


def _survey(batch: Callable[[Sequence[str]], list[Rows]], migrations_table: str) -> Inventory:
    (rows,) = batch([_OBJECTS])
    objects = [DatabaseObject(row["type"], row["name"], row["tbl_name"], row["sql"], "app") for row in rows]
    inventory = Inventory({found.name.lower(): found for found in objects})
    # D1 allows few pragmas, and each would be a round trip. So a local copy of the definitions is asked instead.
    with closing(_copy(objects)) as connection:
        for found in objects:
            _describe(connection, found)
    if (table := inventory.find(migrations_table)) and "name" not in (column.name for column in table.columns):
        raise ProjectError(f"{migrations_table!r} is no record of migrations; set another migrations_table")
    present = [name for name in (*_RECORDS, migrations_table) if inventory.find(name)]
    queries = [f"SELECT * FROM {quote(name)}" for name in present]
    records = dict(zip(present, batch(queries) if queries else [], strict=True))
    for row in records.get("_sync_schema", ()):
        if row["format"] > STORAGE_FORMAT:
            raise ProjectError(f"the database has storage format {row['format']}; upgrade durable-edge-sync")
        inventory.version, inventory.oldest_code = row["version"], row["oldest_code"]
    try:
        shapes = [msgspec.json.decode(row["declaration"], type=TableShape) for row in records.get("_sync_tables", ())]
    except msgspec.DecodeError as error:
        raise ProjectError(f"a declaration in _sync_tables is damaged: {error}") from None
    inventory.shapes = {shape.name: shape for shape in shapes}
    checksums = {row["name"]: row["checksum"] for row in records.get("_sync_migrations", ())}
    listed = {row["name"]: None for row in records.get(migrations_table, ())}
    inventory.applied = listed | checksums
    inventory.unlisted = [name for name in checksums if name not in listed]
    inventory.mark_owners(migrations_table)
    return inventory


def _copy(objects: Iterable[DatabaseObject]) -> apsw.Connection:
    connection = apsw.Connection(":memory:")
    for found in objects:
        with suppress(apsw.Error):  # SQLite's own tables, and those that a virtual table has already made.
            connection.execute(found.sql or "")
    return connection


def _describe(connection: apsw.Connection, found: DatabaseObject) -> None:
    def pragma(name: str, subject: str = found.name) -> list[dict[str, Any]]:
        return query(connection, f"SELECT * FROM pragma_{name}(?)", subject)

    if found.kind == "index":
        found.key = [row["name"] for row in pragma("index_info")]
        for row in pragma("index_list", found.table):
            if row["name"] == found.name:
                found.unique, found.partial = bool(row["unique"]), bool(row["partial"])
    elif found.kind == "table":
        columns = [row for row in pragma("table_xinfo") if row["hidden"] != 1]
        found.columns = [
            ColumnInfo(
                row["name"],
                row["type"],
                bool(row["notnull"]),
                row["dflt_value"],
                bool(row["hidden"]),
                connection.column_metadata(None, found.name, row["name"])[1],
            )
            for row in columns
        ]
        found.key = [row["name"] for row in sorted(columns, key=lambda row: row["pk"]) if row["pk"]]
        found.has_rowid = any(not row["wr"] for row in pragma("table_list"))
        keys: dict[int, ForeignKey] = {}
        for row in pragma("foreign_key_list"):
            key = keys.setdefault(row["id"], ForeignKey([], row["table"], [], row["on_delete"]))
            key.columns.append(row["from"])
            key.parent_columns.append(row["to"])
        found.foreign_keys = list(keys.values())
