"""What a database holds, and where that differs from a schema."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

import msgspec

from durable.schema import ddl, search
from durable.schema.shape import TableShape
from durable.schema.system import KIT_OBJECTS, PASSING_PREFIXES, UPGRADES, KitObject
from durable.schema.table import Table
from durable.settings import DEFAULT_MIGRATIONS_TABLE

Owner = Literal["kit", "app", "platform"]


class ColumnInfo(msgspec.Struct):
    """A column as SQLite describes it."""

    name: str
    type: str
    not_null: bool
    default: str | None
    generated: bool
    collation: str
    owner: Owner = "app"


class ForeignKey(msgspec.Struct):
    """A foreign key as SQLite describes it."""

    columns: list[str]
    parent: str
    parent_columns: list[str | None]
    on_delete: str


class DatabaseObject(msgspec.Struct, omit_defaults=True):
    """A table, index, view or trigger."""

    kind: str
    """table, index, view or trigger."""
    name: str
    table: str
    sql: str | None
    owner: Owner
    columns: list[ColumnInfo] = []
    key: list[str | None] = []
    """A table's primary key, or an index's columns, where None is an expression."""
    unique: bool = False
    partial: bool = False
    has_rowid: bool = False
    foreign_keys: list[ForeignKey] = []


class Inventory(msgspec.Struct):
    """One database's objects, recorded declarations and applied migrations."""

    objects: dict[str, DatabaseObject] = {}
    """By name in lower case, as SQLite compares them."""
    shapes: dict[str, TableShape] = {}
    """The synced tables, as the last migration declared them."""
    version: int = 0
    oldest_code: int = 1
    applied: dict[str, str | None] = {}
    """The migration files that have run, each with its checksum if one was recorded."""
    unlisted: list[str] = []
    """Those of them that only the kit has recorded, and that wrangler would therefore run again."""

    def find(self, name: str) -> DatabaseObject | None:
        return self.objects.get(name.lower())

    def tables(self) -> list[Table[Any]]:
        return [shape.table() for shape in self.shapes.values()]

    def mark_owners(self, migrations_table: str) -> None:
        tables = self.tables()
        columns = {t.name: {ddl.PARTITION, ddl.VERSION, *(c.name for c in ddl.stored_columns(t))} for t in tables}
        for table in tables:
            columns[table.name].update(check.column for check in table.checks)
        indexes = (index for table in tables for index in ddl.stored_indexes(table))
        ours = {
            *(each.name for each in KIT_OBJECTS),
            *columns,
            *(each.name for each in indexes if self.has_index(each)),
        }
        for found in self.objects.values():
            if found.table.startswith(("_cf_", "sqlite_", DEFAULT_MIGRATIONS_TABLE)) or (
                found.table.lower() == migrations_table.lower()
            ):
                found.owner = "platform"
            elif (
                found.name in ours
                or found.table.startswith((search.PREFIX, *PASSING_PREFIXES))
                or found.name.startswith(PASSING_PREFIXES)
            ):
                found.owner = "kit"
            for column in found.columns:
                column.owner = found.owner if column.name in columns.get(found.name, [column.name]) else "app"

    def has_index(self, index: ddl.StoredIndex) -> bool:
        found = self.find(index.name)
        computed = index.columns[1:2] if index.of_blobs else index.decimals
        key = [None if name in computed else name for name in index.columns]
        wanted = ("index", index.table, key, index.unique, index.of_blobs)
        return found is not None and (found.kind, found.table, found.key, found.unique, found.partial) == wanted

    def missing_kit_objects(self) -> list[KitObject]:
        return [each for each in KIT_OBJECTS if not self.find(each.name)]

    def upgrades(self) -> list[str]:
        """What the upgrades that this database lacks would do. An empty one gets them with its first migration."""
        numbers = sorted({each.upgrade for each in self.missing_kit_objects() if each.upgrade and self.version})
        return [f"upgrade {number} of the kit's tables: {UPGRADES[number]}" for number in numbers]

    def drift(self, tables: Iterable[Table[Any]]) -> Iterator[str]:
        """Each way in which the database cannot serve these tables as declared."""
        yield from (f"the kit's {each.name} is missing" for each in self.missing_kit_objects() if not each.upgrade)
        for table in tables:
            found = self.find(table.name)
            if found is None or found.kind != "table":
                yield f"table {table.name!r} is missing"
                continue
            yield from (f"table {table.name!r}: {cause}" for cause in _table_drift(table, found))
            if table.search and not self.find(search.name(table)):
                yield f"table {table.name!r}: its search index is missing; run `durable migrate reindex`"
            for index in ddl.stored_indexes(table):
                if not self.has_index(index):
                    state = "differs from its declaration" if self.find(index.name) else "is missing"
                    yield f"table {table.name!r}: index {index.name!r} {state}"


def _table_drift(table: Table[Any], found: DatabaseObject) -> Iterator[str]:
    wanted = {column.name: (column.kind.sql, not column.nullable) for column in ddl.stored_columns(table)}
    wanted |= {ddl.PARTITION: ("TEXT", True), ddl.VERSION: ("INTEGER", True)}
    if found.key != [ddl.PARTITION, ddl.key_column(table).name]:
        yield f"its primary key is {found.key}"
    for column in found.columns:
        if column.name in wanted:
            if (column.type.upper(), column.not_null) != wanted.pop(
                column.name
            ) or column.collation.upper() != "BINARY":
                yield f"column {column.name!r} differs from its declaration"
        elif column.not_null and column.default is None and not column.generated:
            yield f"the undeclared column {column.name!r} is NOT NULL with no default, so no row can be inserted"
    yield from (f"column {name!r} is missing" for name in wanted)
    for check in table.checks:
        if check.definition not in (found.sql or ""):
            yield f"D1 does not enforce the check {check.name!r} as declared"
