"""One synced table: its columns, scopes and indexes, and its row layout under each schema version."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from durable.protocol.jsontext import blob_id
from durable.protocol.rows import Value, Values
from durable.schema.annotations import reveal_types
from durable.schema.checks import Check, StoredCheck
from durable.schema.columns import Column, Row, SchemaError, columns_of, render_key, with_default
from durable.schema.layout import Layout, versions_of

R = TypeVar("R", bound=Row)
T = TypeVar("T")

MAX_COLUMNS = 97
"""D1 takes 100, and a table may need three of the kit's own."""
MAX_INDEX_COLUMNS = 16
MAX_SCOPES = 8
MAX_NAME_LENGTH = 128
_RESERVED = ("_sync", "_cf_", "sqlite_", "d1_migrations")
TENANT_WIDE, EVERYONE = "tenant_wide", "all"
"""The column and scope variable of a table that the whole tenant reads, and their one value."""
_PATTERN = re.compile(r"([^{}]+):\{([^{}:]+)\}")


class Index:
    """An index over columns of one table. In D1 it starts with the partition, so `unique` holds per partition."""

    def __init__(self, name: str, *columns: str, unique: bool = False) -> None:
        self.name = name
        self.columns = columns
        self.unique = unique


class Scope(NamedTuple):
    """One scope pattern of a table, and the column that fills it."""

    prefix: str
    variable: str
    column: str
    position: int

    @property
    def pattern(self) -> str:
        return f"{self.prefix}:{{{self.variable}}}"


def composite_id(parts: Iterable[Value]) -> str:
    """The row id for a key of several columns: their values as a JSON array, spelled as JSON.stringify does."""
    return json.dumps(list(parts), ensure_ascii=False, separators=(",", ":"))


def with_implicit(table: "Table[Any]", declared: Values) -> Values:
    """A whole row, from the values of the columns that its type has fields for."""
    if len(declared) == len(table.columns):
        return declared
    key = [composite_id(declared[at] for at in table.key_parts)] if table.key_parts else []
    return *declared, *key, *([EVERYONE] if table.tenant_wide else [])


def _is_added(column: Column, since: int) -> bool:
    return type(column.since) is int and column.since > since


def check_name(kind: str, name: object) -> None:
    # D1's remote parser splits a migration on semicolons without regard for quoting.
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable() or ";" in name:
        raise SchemaError(f"{kind} {name!r} needs a name of 1 to {MAX_NAME_LENGTH} printable characters with no ';'")
    if name.lower().startswith(_RESERVED):
        raise SchemaError(f"{kind} {name!r} starts with a reserved prefix ({', '.join(_RESERVED)})")


def check_distinct(kind: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name.lower() in seen:
            raise SchemaError(f"{kind} {name!r} is declared twice (SQLite ignores letter case in names)")
        seen.add(name.lower())


def listed(argument: str, given: Iterable[T], kind: type[T]) -> tuple[T, ...]:
    """A declaration's list, read once so that a generator serves too."""
    if isinstance(given, Iterable):
        items = tuple(given)
        if all(isinstance(item, kind) for item in items):
            return items
    raise SchemaError(f"{argument} must be a list of {kind.__name__}")


class Table(Generic[R]):
    """A synced table.

    `scopes` lists patterns such as "project:{project_id}", or maps each pattern to its column when the
    variable has another name. With `payload_only`, D1 holds the encoded row instead of typed columns.
    `since` is the schema version that added the table. `search` lists the columns of its full-text index.

    A `primary_key` of several columns adds the column that joins them, and `tenant_wide` the one that is its scope.
    The row type has no fields for those.
    """

    def __init__(
        self,
        name: str,
        row: type[R],
        *,
        scopes: Iterable[str] | Mapping[str, str] = (),
        indexes: Iterable[Index] = (),
        primary_key: str | Sequence[str] = "id",
        payload_only: bool = False,
        since: int = 1,
        checks: Iterable[Check] = (),
        search: Iterable[str] = (),
        tenant_wide: bool = False,
    ) -> None:
        check_name("table", name)
        self.name = name
        self.row = row
        self.tenant_wide = tenant_wide
        self.payload_only = payload_only
        self.since = since
        try:
            if not isinstance(since, int):
                raise SchemaError("since must be a schema version")
            if not (isinstance(row, type) and issubclass(row, Row)):
                raise SchemaError("its row type must be a subclass of durable.Row")
            reveal_types(row)
            self._attributes = row.__struct_fields__
            self.columns = tuple(
                with_default(column, field) if _is_added(column, since) and not column.nullable else column
                for column, field in zip(columns_of(row), msgspec.structs.fields(row), strict=True)
            )
            parts = (primary_key,) if isinstance(primary_key, str) else listed("primary_key", primary_key, str)
            self.primary_key = parts[0] if len(parts) == 1 else self._add_key_column(parts)
            if tenant_wide:
                if scopes:
                    raise SchemaError("it is tenant_wide, so it takes no scopes")
                self.columns += (Column(TENANT_WIDE, "string", False, default=EVERYONE),)
                scopes = [f"tenant:{{{TENANT_WIDE}}}"]
            self._check_columns()
            self.positions = {column.name: at for at, column in enumerate(self.columns)}
            for part in parts:
                if self.columns[self._key_column(part, "the primary key")].nullable:
                    raise SchemaError(f"the primary key {part!r} cannot be nullable")
            self.key_position = self.positions[self.primary_key]
            self.key_parts = tuple(self.positions[part] for part in parts) if len(parts) > 1 else ()
            self.scopes = self._parse_scopes(scopes)
            self.indexes = self._parse_indexes(listed("indexes", indexes, Index))
            self.checks = [StoredCheck(check, self.columns) for check in listed("checks", checks, Check)]
            self.search = (search,) if isinstance(search, str) else listed("search", search, str)
            self._check_derived()
        except SchemaError as error:
            raise SchemaError(f"table {name!r}: {error}") from None
        self.variables = {scope.variable: scope for scope in self.scopes}
        self.blob_positions = [at for at, column in enumerate(self.columns) if column.type == "blob_ref"]
        self.crdt_positions = [at for at, column in enumerate(self.columns) if column.type == "crdt"]
        self.unique_indexes = [index for index in self.indexes.values() if index.unique]
        self.indexed_positions = {self.positions[name] for index in self.indexes.values() for name in index.columns}
        self.mapped_positions = [at for at, column in enumerate(self.columns) if column.field]
        self.decimal_positions = [at for at, column in enumerate(self.columns) if column.mapped == "decimal"]
        self._layouts = {version: Layout(self.columns, version) for version in versions_of(self.columns)}
        self._newest = max(self._layouts)
        self.codec = self._layouts[self._newest].codec

    def __repr__(self) -> str:
        return f"<Table {self.name}>"

    def row_id(self, row: R) -> str:
        """The id of a row: what `get` takes, and what a scan continues `after`."""
        if self.key_parts:
            return render_key(self.to_values(row)[self.key_position])
        return render_key(self.columns[self.key_position].to_wire(getattr(row, self._attributes[self.key_position])))

    def layout(self, version: int) -> Layout:
        if version >= self._newest:
            return self._layouts[self._newest]
        return self._layouts[max(since for since in self._layouts if since <= version)]

    def convert(self, payload: bytes | memoryview, source: int, target: int) -> bytes | memoryview:
        """An encoded row of one schema version as another version encodes it. It is released, so it stays."""
        old, new = self.layout(source), self.layout(target)
        return payload if old is new else new.codec.encode(new.narrow(old.widen(old.codec.decode(payload))))

    def to_row(self, values: Values) -> R:
        fields: dict[str, object] = dict(zip(self._attributes, values, strict=False))
        for at in self.mapped_positions:
            fields[self._attributes[at]] = self.columns[at].to_python(values[at])
        return self.row(**fields)

    def to_values(self, row: R) -> Values:
        fields = msgspec.structs.astuple(row)
        return with_implicit(
            self, tuple(map(Column.to_wire, self.columns, fields)) if self.mapped_positions else fields
        )

    def scopes_of(self, values: Values) -> dict[str, str]:
        return {scope.variable: render_key(values[scope.position]) for scope in self.scopes}

    def blobs_of(self, values: Values) -> Iterator[str]:
        references = (values[at] for at in self.blob_positions)
        return filter(None, (blob_id(reference) for reference in references if isinstance(reference, str)))

    def _add_key_column(self, parts: Sequence[str]) -> str:
        if not parts or len(parts) > MAX_INDEX_COLUMNS:
            raise SchemaError(f"the primary key needs 1 to {MAX_INDEX_COLUMNS} columns")
        check_distinct("in the primary key, column", parts)
        name = "row_id" if any(column.name.lower() == "id" for column in self.columns) else "id"
        self.columns += (Column(name, "string", False),)
        return name

    def _check_columns(self) -> None:
        if len(self.columns) > MAX_COLUMNS and not self.payload_only:
            raise SchemaError(
                f"it has {len(self.columns)} columns, and D1 has room for {MAX_COLUMNS}; "
                "split it, or declare it payload_only"
            )
        for column in self.columns:
            check_name("column", column.name)
            if type(column.since) is not int or column.since < 1:
                raise SchemaError(f"column {column.name!r} needs a schema version of 1 or more in Since")
            for version, name in column.renamed:
                check_name("column", name)
                if version <= max(column.since, self.since):
                    raise SchemaError(f"column {column.name!r} did not exist before its RenamedFrom version")
        for version in sorted(versions_of(self.columns), reverse=True):
            check_distinct("column", (column.name_at(version) for column in self.columns if column.since <= version))

    def _position(self, name: str, role: str) -> int:
        if not isinstance(name, str):
            raise SchemaError(f"{role} takes each column's name as text, not {name!r}")
        if name not in self.positions:
            raise SchemaError(f"{role} names the unknown column {name!r}")
        return self.positions[name]

    def _key_column(self, name: str, role: str) -> int:
        at = self._position(name, role)
        if not self.columns[at].kind.is_key:
            raise SchemaError(f"{role} needs a str, int or bool column, and {name!r} is {self.columns[at].type_name}")
        if self.columns[at].since != 1:
            raise SchemaError(f"{role} needs a column that every client knows, and {name!r} is marked Since")
        return at

    def _parse_scopes(self, given: Iterable[str] | Mapping[str, str]) -> tuple[Scope, ...]:
        patterns = listed("scopes", given or (), str)
        if not patterns or isinstance(given, str):
            raise SchemaError(
                'it has no scope; declare a list such as scopes=["project:{project_id}"], or tenant_wide=True'
            )
        if len(patterns) > MAX_SCOPES:
            raise SchemaError(f"it has more than {MAX_SCOPES} scopes")
        scopes = []
        for pattern in patterns:
            match = _PATTERN.fullmatch(pattern)
            if match is None:
                raise SchemaError(f"the scope {pattern!r} does not have the form 'prefix:{{variable}}'")
            column = given[pattern] if isinstance(given, Mapping) else match[2]
            scopes.append(Scope(match[1], match[2], column, self._key_column(column, f"the scope {pattern!r}")))
            if self.columns[scopes[-1].position].mapped == "int64":
                raise SchemaError(f"the scope {pattern!r} cannot have an Int64 column; make {column!r} a str")
        check_distinct("the scope variable", (scope.variable for scope in scopes))
        return tuple(scopes)

    def _check_derived(self) -> None:
        if self.payload_only and (self.checks or self.search):
            raise SchemaError("D1 can neither check nor search it, because it is payload_only")
        if self.checks and len(self.columns) + len(self.checks) > MAX_COLUMNS:
            raise SchemaError(f"D1 has room for {MAX_COLUMNS} columns, and each check takes one")
        for check in self.checks:
            check_name("check", check.name)
        check_distinct("check", (check.name for check in self.checks))
        check_distinct("in search, column", self.search)
        if len(self.search) > MAX_INDEX_COLUMNS:
            raise SchemaError(f"search has more than {MAX_INDEX_COLUMNS} columns")
        for name in self.search:
            if self.columns[self._position(name, "search")].type_name != "string":
                raise SchemaError(f"search needs str columns, and {name!r} is not one")

    def _parse_indexes(self, indexes: Sequence[Index]) -> dict[str, Index]:
        for index in indexes:
            check_name("index", index.name)
            if self.payload_only:
                raise SchemaError(f"index {index.name!r} has no columns to cover, because the table is payload_only")
            if not index.columns:
                raise SchemaError(f"index {index.name!r} is empty; give it at least one column")
            if len(index.columns) > MAX_INDEX_COLUMNS:
                raise SchemaError(f"index {index.name!r} has more than {MAX_INDEX_COLUMNS} columns")
            for name in index.columns:
                if self.columns[self._position(name, f"index {index.name!r}")].mapped == "document":
                    raise SchemaError(f"index {index.name!r} cannot cover {name!r}: documents have no order by value")
            check_distinct(f"in index {index.name!r}, column", index.columns)
        check_distinct("index", (index.name for index in indexes))
        return {index.name: index for index in indexes}
