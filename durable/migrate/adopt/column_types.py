"""Choosing a plain table's column types, from what its columns declare and what they hold."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from durable.migrate.adopt import source_table
from durable.migrate.adopt.source_table import Source, Unfit, natural, value_of
from durable.migrate.inventory import ColumnInfo, DatabaseObject
from durable.schema.columns import Column, column_of
from durable.schema.mapped_types import MAPPED_KINDS
from durable.schema.types import KINDS

# The first match decides, as in SQLite's own affinity rules. Then the first type that takes every value.
_CANDIDATES = (
    ("BOOL", ("boolean", "integer")),
    ("JSON", ("json",)),
    ("TIME", ("datetime", "epoch_millis", "integer", "float")),
    ("DATE", ("date", "datetime", "epoch_millis", "integer", "float")),
    ("INT", ("integer", "int64", "float")),
    ("UUID", ("uuid",)),
    ("CHAR|CLOB|TEXT", ()),
    ("BLOB", ("bytes",)),
    ("REAL|FLOA|DOUB", ("float",)),
    ("DEC|NUM|MONEY", ("decimal", "float")),
    ("", ("integer", "int64", "float")),
)
_LEAST_MILLISECONDS = 10**11
"""A number of seconds would lie thousands of years away."""
_COLUMNS = {name: column_of("value", kind.annotation) for name, kind in (KINDS | MAPPED_KINDS).items()}


@dataclass
class Profile:
    """What one column's values have in common."""

    info: ColumnInfo
    fitting: list[str]
    """The types that take them all, the best first."""
    classes: set[type] = field(default_factory=set)
    has_null: bool = False
    has_empty: bool = False
    has_milliseconds: bool = False
    has_local_time: bool = False
    has_fine_time: bool = False

    def see(self, cell: Any) -> None:
        with suppress(Unfit):  # No type would take it, and the copy names its row.
            if (value := natural(cell)) is None:
                self.has_null = True
                return
            self.classes.add(type(value))
            self.has_empty |= value == ""
            self.has_milliseconds |= isinstance(value, int) and abs(value) >= _LEAST_MILLISECONDS
            self.has_local_time |= isinstance(value, str) and source_table.is_local_time(value)
            self.has_fine_time |= isinstance(value, str) and source_table.is_finer_than_milliseconds(value)
            self.fitting = [name for name in self.fitting if _takes(name, cell, value)]

    @property
    def type_name(self) -> str:
        times = {"datetime", "epoch_millis"}
        unlikely = times if self.has_fine_time or (int in self.classes and not self.has_milliseconds) else set()
        unlikely |= {"datetime"} if self.classes == {int} else set()
        unlikely |= {"integer", "int64", "float"} if not self.classes and not self.info.type else set()
        return next(
            (name for name in self.fitting if name not in unlikely), "bytes" if bytes in self.classes else "string"
        )

    def column(self, type_name: str, nullable: bool) -> Column:
        model = _COLUMNS[type_name]
        return Column(self.info.name, model.type, nullable, mapped=model.mapped)

    def notes(self, type_name: str) -> list[str]:
        about, usual = f"column {self.info.name}", _candidates(self.info)[:1] or ["string"]
        found = []
        if type_name in ("datetime", "epoch_millis"):
            found += [f"{about} has times with no offset, which are taken for UTC"] * self.has_local_time
            found += [f"{about} has numbers, which are taken for milliseconds since 1970"] * (int in self.classes)
        elif self.has_fine_time and "datetime" in self.fitting:
            found.append(f"{about} has times finer than milliseconds; declare it a datetime to have the copy cut them")
        elif type_name not in (*usual, "int64") or not any(
            re.search(each, self.info.type.upper()) for each, _ in _CANDIDATES[:-1]
        ):
            found.append(f"{about} has the type {self.info.type or 'none'}; {type_name} is judged from its values")
        return found


def _candidates(info: ColumnInfo) -> list[str]:
    return next(list(names) for pattern, names in _CANDIDATES if re.search(pattern, info.type.upper()))


def _takes(type_name: str, cell: Any, value: object) -> bool:
    try:
        stored = value_of(_COLUMNS[type_name], cell)
    except Unfit:
        return False
    return type_name != "uuid" or stored == value


def profile(source: Source, table: DatabaseObject, advance: Callable[[int], None]) -> dict[str, Profile]:
    """Reads every row."""
    profiles = {column.name: Profile(column, _candidates(column)) for column in table.columns}
    for page in source_table.pages(*source, table, list(profiles), None):
        for name, each in profiles.items():
            for cell in {row[name] for row in page.rows}:
                each.see(cell)
        advance(len(page.rows))
    return profiles
