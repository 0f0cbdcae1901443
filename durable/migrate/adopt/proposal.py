"""The declarations for existing plain tables, and what such declarations cannot say."""

from collections.abc import Callable, Mapping, Sequence

from durable.migrate.adopt import constraints
from durable.migrate.adopt.column_types import profile
from durable.migrate.adopt.source_table import Source
from durable.migrate.inventory import DatabaseObject, ForeignKey, Inventory
from durable.migrate.python_source import Reference
from durable.migrate.syncular import MAX_NAME_BYTES
from durable.schema.checks import Check, StoredCheck
from durable.schema.columns import Column, SchemaError
from durable.schema.shape import IndexShape, TableShape, identifiers
from durable.schema.sqltext import quote
from durable.schema.table import MAX_INDEX_COLUMNS, TENANT_WIDE

ROW_NUMBER = "source_rowid"
"""The key of a table that has none: each row's rowid in the source."""

_ON_DELETE = {"CASCADE": "cascade", "SET NULL": "set_null", "RESTRICT": "restrict", "NO ACTION": "restrict"}
_RESPELLED = ("datetime", "epoch_millis")


class ProposedTable:
    """Making one reads all of the table's rows. `key` stands in for its own primary key."""

    def __init__(
        self,
        source: Source,
        inventory: Inventory,
        found: DatabaseObject,
        name: str,
        advance: Callable[[int], None],
        key: str | None = None,
    ) -> None:
        self.found = found
        self.name = name
        self.notes: list[str] = []
        self.references: list[Reference] = []
        self.profiles = profile(source, found, advance)
        self._source = source
        self._inventory = inventory
        self._types = {column: each.type_name for column, each in self.profiles.items()}
        self._indexes: dict[tuple[str, ...], bool] = {}
        for index in constraints.attached(inventory, found, "index"):
            if None in index.key or index.partial or len(index.key) > MAX_INDEX_COLUMNS:
                kind = "unique index" if index.unique else "index"
                self.notes.append(f"{kind} {index.name} is partial, covers an expression or is very wide")
            else:
                self._index(tuple(filter(None, index.key)), index.unique)
        self._index(tuple(filter(None, found.key)), unique=True)
        if key is not None and not self._can_be_key([key]):
            raise SchemaError(f"table {found.name!r} has no column {key!r} of text or integers that is never null")
        unique = (columns for columns, is_unique in self._indexes.items() if is_unique)
        candidates = ((key,) if key else tuple(filter(None, found.key)), *unique)
        self.key = next(filter(self._can_be_key, candidates), (ROW_NUMBER,))
        self._indexes.pop(self.key, None)

    def _index(self, columns: tuple[str, ...], unique: bool) -> None:
        if columns:
            self._indexes[columns] = unique or self._indexes.get(columns, False)

    def _can_be_key(self, columns: Sequence[str]) -> bool:
        return bool(columns) and all(map(self.can_be_scope, columns))

    def can_be_scope(self, name: str) -> bool:
        each = self.profiles.get(name)
        return bool(each and not each.has_null and each.column(self._types[name], False).kind.is_key)

    def link(self, tables: Mapping[str, "ProposedTable"]) -> None:
        """Makes references of its foreign keys. Takes the proposed tables by their sources' names, in lower case."""
        for key in reversed(self.found.foreign_keys):
            if cause := self._refer(key, tables.get(key.parent.lower())):
                self.notes.append(f"the foreign key ({', '.join(key.columns)}) to {key.parent}: {cause}")
        for other in self._inventory.objects.values():
            if other.owner == "app" and other.name.lower() not in tables:
                for key in (key for key in other.foreign_keys if key.parent.lower() == self.found.name.lower()):
                    self.notes.append(f"the foreign key of {other.name} ({', '.join(key.columns)}) to this table")

    def _refer(self, key: ForeignKey, parent: "ProposedTable | None") -> str | None:
        """Returns why it is not kept as it is, if it is not."""
        if parent is None:
            return "that table is not proposed here; declare a reference once it is synced"
        targets = [
            (to or own or "").lower()
            for to, own in zip(key.parent_columns, [*parent.found.key, *[""] * 16], strict=False)
        ]
        if len(key.columns) > 1 or targets != [name.lower() for name in parent.key]:
            return "a reference names its parent by one column, its primary key; write a validator"
        column, wanted = key.columns[0], parent._types[parent.key[0]]
        held = self.profiles[column]
        if wanted != self._types[column] and (
            column in self.key or (held.classes and wanted not in ("string", *held.fitting))
        ):
            return "its values are of another type than that table's key"
        parents = f"SELECT CAST({quote(parent.key[0])} AS TEXT) FROM {quote(parent.found.name)}"
        is_orphan = f"{quote(column)} NOTNULL AND CAST({quote(column)} AS TEXT) COLLATE BINARY NOT IN ({parents})"
        sql = f"SELECT count(*) AS n FROM {quote(self.found.name)} WHERE {is_orphan}"
        if orphans := self._source.target.batch(self._source.binding, [sql])[0][0]["n"]:
            return f"{orphans} rows have no such parent; mend them, and propose again"
        self._types[column] = wanted
        action = _ON_DELETE.get(key.on_delete)
        if action == "set_null" and (held.info.not_null or column in self.key):
            action = "restrict"
        reference = Reference(
            f"{self.name}_{column}".replace(".", "_")[:128], self.name, column, parent.name, action or "restrict"
        )
        self.references.append(reference)
        is_text_key = self.key == (column,) and held.column(wanted, False).kind.sql == "TEXT"
        if not is_text_key and not any(columns[0] == column for columns in self._indexes):
            self._index((column,), unique=False)
        return None if action else f"ON DELETE {key.on_delete} becomes a restriction"

    def shape(self, scope: str | None) -> TableShape:
        """Call it once, after `link`. A `scope` that the source lacks is added as text. Raises SchemaError."""
        columns = [
            each.column(self._types[name], not each.info.not_null and name not in (*self.key, scope))
            for name, each in self.profiles.items()
        ]
        self.notes += (note for name, each in self.profiles.items() for note in each.notes(self._types[name]))
        self.notes += constraints.unenforced(self._inventory, self.found)
        if self.key == (ROW_NUMBER,):
            if not self.found.has_rowid:
                raise SchemaError(f"table {self.found.name!r} has no key of text or integers")
            columns.append(Column(ROW_NUMBER, "integer", False))
            self.notes.append(f"it has no usable key, so each row's rowid becomes {ROW_NUMBER}")
        if scope and scope not in self.profiles:
            columns.append(Column(scope, "string", False))
        for at, each in enumerate(self.references):
            if each.on_delete == "set_null" and each.column == scope:
                self.references[at] = each._replace(on_delete="restrict")
                self.notes.append(f"ON DELETE SET NULL of {scope} becomes a restriction, since that is the scope")
        wanted = (
            f"{self.name}_by_{'_'.join(each)}".encode()[: MAX_NAME_BYTES - 4].decode(errors="ignore")
            for each in self._indexes
        )
        names = identifiers(wanted)
        indexes = tuple(IndexShape(name, *pair) for name, pair in zip(names, self._indexes.items(), strict=True))
        if any(index.unique for index in indexes):
            self.notes.append("a unique index will hold within each partition, not across them")
        parts = self.key if len(self.key) > 1 else ()
        implicit = [Column("id", "string", False)] * bool(parts) + [Column(TENANT_WIDE, "string", False)] * (not scope)
        scopes = {f"{scope.removesuffix('_id')}:{{{scope}}}": scope} if scope else {}
        draft = TableShape(
            self.name,
            self.key[0],
            (*columns, *implicit),
            scopes,
            indexes,
            checks=self._checks(columns),
            key_parts=parts,
            tenant_wide=not scope,
        )
        return TableShape.of(draft.table())

    def _checks(self, columns: Sequence[Column]) -> dict[str, str]:
        kept: dict[str, str] = {}
        for sql in constraints.checks(self.found):
            check = Check(f"{self.name.replace('.', '_')}_check_{len(kept) + 1}", sql)
            try:
                read = StoredCheck(check, columns).fields
            except SchemaError:
                read = []
            if read and all(
                self._types[name] not in _RESPELLED and self.profiles[name].info.collation.upper() == "BINARY"
                for name in read
            ):
                kept[check.name] = sql
            else:
                self.notes.append(f"CHECK ({sql}); write a rule for it")
        return kept


def plain_tables(inventory: Inventory, prefix: str) -> dict[str, DatabaseObject]:
    """Those that hold an app's own rows, by the names that their synced tables get."""
    virtual = tuple(f"{each.name}_" for each in inventory.objects.values() if is_virtual(each))
    shadows = ("data", "idx", "content", "docsize", "config", "segments", "segdir", "stat", "node", "rowid", "parent")
    found = [
        each
        for each in inventory.objects.values()
        if each.kind == "table" and each.owner == "app" and not is_virtual(each)
        if not (each.name.startswith(virtual) and each.name.endswith(shadows))
    ]
    return dict(zip(identifiers(f"{prefix}{each.name}" for each in found), found, strict=True))


def is_virtual(found: DatabaseObject) -> bool:
    return (found.sql or "").upper().startswith("CREATE VIRTUAL")
