"""Matching a table's old columns to its new ones, and telling whether it can be altered in place."""

from typing import Any

from durable.migrate.choices import Choices
from durable.migrate.value_checks import needs_check
from durable.migrate.versions import stored_layout, stored_type
from durable.schema import ddl
from durable.schema.columns import Column
from durable.schema.table import Table

Names = dict[str, str]
"""Each surviving column's new name, by its old one."""


def new_names(old: Table[Any], new: Table[Any], version: int, choices: Choices) -> Names:
    """`version` is that of `old`."""
    marked = {each.name_at(version): each.name for each in new.columns if each.name_at(version) != each.name}
    names: Names = {}
    for name in old.positions:
        renamed = None if name in new.positions else choices.value("rename", f"{new.name}.{name}")
        if name in marked:
            names[name] = marked[name]
        elif renamed in new.positions and renamed not in old.positions and renamed not in names.values():
            names[name] = renamed or ""
        elif name in new.positions and name not in marked.values():
            names[name] = name
    return names


def needs_new_table(old: Table[Any], new: Table[Any], names: Names, version: int, choices: Choices) -> bool:
    old_key, new_key = ([each.columns[at] for at in each.key_parts or [each.key_position]] for each in (old, new))
    if old.key_parts and not new.key_parts:  # Its ids can stay, as plain text.
        old_key = [old.columns[old.key_position]]
    if old.payload_only != new.payload_only or [names.get(each.name) for each in old_key] != [c.name for c in new_key]:
        return True
    for was, now in zip(old_key, new_key, strict=True):
        may_respell = new.key_parts or was.mapped != now.mapped
        if stored_type(was) != stored_type(now) or (may_respell and choices.has("replace", f"{new.name}.{now.name}")):
            return True
    return new.payload_only and not _keeps_payloads(old, new, names, version)


def _keeps_payloads(old: Table[Any], new: Table[Any], names: Names, version: int) -> bool:
    """Its rows stay encoded as they were written, so every past layout must still hold, and SQL cannot check them."""

    def kept_apart(columns: list[Column], names: Names) -> object:
        return [(names.get(each.name, each.name), stored_type(each)) for each in columns if each.since <= version]

    versions = {version, *(each.since for each in (*old.columns, *new.columns) if each.since <= version)}
    pairs = [(old.columns[old.positions[was]], new.columns[new.positions[now]]) for was, now in names.items()]
    return (
        all(stored_layout(old, each) == stored_layout(new, each) for each in versions)
        and not any(was.default != now.default or needs_check(was, now.recorded()) for was, now in pairs)
        and kept_apart(ddl.stored_columns(old), names) == kept_apart(ddl.stored_columns(new), {})
    )
