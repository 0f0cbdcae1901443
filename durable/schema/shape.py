"""A table's declaration as plain data. Migrations record it in D1, and the planner compares against it."""

import keyword
import re
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec

from durable.schema.checks import Check
from durable.schema.columns import Column, Crdt, Encrypted, Named, Recorded, RenamedFrom, Row, Since
from durable.schema.table import Index, Table


class IndexShape(msgspec.Struct, frozen=True, omit_defaults=True):
    """A declared index."""

    name: str
    columns: tuple[str, ...]
    unique: bool = False


class TableShape(msgspec.Struct, frozen=True, omit_defaults=True):
    """A declared table. Its fields are a format."""

    name: str
    primary_key: str
    columns: tuple[Column, ...]
    scopes: dict[str, str]
    """Pattern to column."""
    indexes: tuple[IndexShape, ...] = ()
    payload_only: bool = False
    since: int = 1
    checks: dict[str, str] = {}
    search: tuple[str, ...] = ()
    key_parts: tuple[str, ...] = ()
    tenant_wide: bool = False
    lowest_floor: int | None = None
    """The schema's, where that is below the oldest code that can serve the database, as it is after a rename."""

    @classmethod
    def of(cls, table: Table[Any]) -> "TableShape":
        scopes = {scope.pattern: scope.column for scope in table.scopes}
        indexes = tuple(IndexShape(index.name, index.columns, index.unique) for index in table.indexes.values())
        checks = {check.name: check.sql for check in table.checks}
        columns = table.primary_key, tuple(column.recorded() for column in table.columns)
        implicit = tuple(table.columns[at].name for at in table.key_parts), table.tenant_wide
        return cls(
            table.name, *columns, scopes, indexes, table.payload_only, table.since, checks, table.search, *implicit
        )

    def table(self) -> Table[Any]:
        fields = [(name, _annotation(column, name)) for name, column in self.fields()]
        return Table(
            self.name,
            msgspec.defstruct(class_name(self.name), fields, bases=(Row,)),
            scopes=() if self.tenant_wide else self.scopes,
            indexes=[Index(index.name, *index.columns, unique=index.unique) for index in self.indexes],
            primary_key=self.key_parts or self.primary_key,
            payload_only=self.payload_only,
            since=self.since,
            checks=[Check(*pair) for pair in self.checks.items()],
            search=self.search,
            tenant_wide=self.tenant_wide,
        )

    def fields(self) -> list[tuple[str, Column]]:
        """Each column that has a field in Python, with that field's name."""
        columns = self.columns[: len(self.columns) - bool(self.key_parts) - self.tenant_wide]
        return list(zip(identifiers(column.name for column in columns), columns, strict=True))


def identifiers(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """A distinct Python identifier for each name: the name itself where it is one."""
    names, used, found = list(names), set(taken), []
    for name in names:
        text = re.sub(r"\W", "_", name, flags=re.ASCII)
        text = text if text[0].isalpha() else f"x{text}"
        while keyword.iskeyword(text) or text in used or (text != name and text in names):
            text += "_"
        used.add(text)
        found.append(text)
    return found


def class_name(table: str) -> str:
    return "".join(word.capitalize() for word in identifiers([table])[0].split("_")) + "Row"


def marks(column: Column, field: str) -> list[Crdt | Encrypted | Since | Named]:
    possible = (
        column.merger and Crdt(column.merger),
        column.encrypted and Encrypted(column.encrypted),
        column.since > 1 and Since(column.since),
        field != column.name and Named(column.name),
    )
    return [mark for mark in possible if mark]


def _annotation(column: Column, field: str) -> Any:
    annotation = column.kind.annotation
    for mark in marks(column, field):
        annotation = Annotated[annotation, mark]
    if column.values or column.default is not None or column.renamed:
        renames = (RenamedFrom(name, version) for version, name in column.renamed)
        annotation = Annotated[annotation, Recorded(column.values, column.default), *renames]
    return annotation | None if column.nullable else annotation
