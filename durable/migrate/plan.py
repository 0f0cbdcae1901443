"""The migration from what a database holds to a declared schema. It is the same for local and remote D1."""

from typing import Any

import msgspec
from msgspec.structs import replace

from durable.migrate import alter
from durable.migrate.choices import Choices
from durable.migrate.derived import Derived
from durable.migrate.inventory import Inventory
from durable.migrate.matching import needs_new_table, new_names
from durable.migrate.value_checks import ValueCheck, needs_check
from durable.migrate.versions import lowest_floor, oldest_code, stored_type, version_problems
from durable.schema import ddl
from durable.schema.columns import Column
from durable.schema.schema import Schema
from durable.schema.shape import TableShape
from durable.schema.sqltext import constant, literal, quote
from durable.schema.system import STORAGE_FORMAT
from durable.schema.table import Table

_SPARE = "_sync_spare"


class Plan:
    """The statements of one migration, or the problems that keep it from being written."""

    def __init__(self, before: Inventory, schema: Schema, choices: Choices | None = None) -> None:
        self.changes: list[str] = []
        """For people."""
        self.upgrades = before.upgrades()
        """For people too. Unlike the changes, the app runs without them."""
        self.statements: list[str] = []
        self.indexes: list[ddl.StoredIndex] = []
        """New on tables that already hold rows. They are built apart from the statements."""
        self.problems: list[str] = []
        """Why the plan cannot be written yet."""
        self._before = before
        self._schema = schema
        self._choices = choices or Choices()
        self._dropping_indexes: list[str] = []
        self._numbered: list[str] = []
        self._derived = Derived()
        self._rewrites = False
        self._freed: set[str] = set()
        self._plan()

    def _plan(self) -> None:
        before, schema = self._before, self._schema
        old_tables = {table.name: table for table in before.tables()}
        sources: dict[str, Table[Any]] = {}
        for name, old in old_tables.items():
            new_name = (None if name in schema.tables else self._choices.value("rename", name)) or name
            if (
                new_name in schema.tables
                and new_name not in sources
                and (new_name == name or new_name not in old_tables)
            ):
                sources[new_name] = old
            else:
                self._derived.change(old, None)
                self._retire(old, name, f"table {name!r} is no longer declared", f", or --rename {name}=NEW")
        for name, table in schema.tables.items():
            if name in sources:
                done = len(self.statements)
                self._change(sources[name], table)
                harmless = (f"ALTER TABLE {quote(name)} ADD COLUMN ", "SELECT ")
                if all(sql.startswith(harmless) for sql in self.statements[done:]):
                    self._derived.change(sources[name], table)
                else:
                    self._derived.change(sources[name], None)
                    self._derived.change(None, table)
                if table.search and table.search != sources[name].search:
                    self._derived.changes.append(
                        f"after the deploy, run `migrate reindex`: the old code does not index what it writes to {name}"
                    )
        for name, table in schema.tables.items():
            if name not in sources:
                self.changes.append(f"create table {name}")
                self._create(table)
                self._derived.change(None, table)
        for index in self.indexes:
            self._claim(index.name)
        self.statements[:0] = [*self._dropping_indexes, *self._derived.removals]
        self.statements += self._derived.additions + self._numbered
        self.changes += self._derived.changes
        self._record(old_tables)
        missing = before.missing_kit_objects()
        if not all(each.upgrade for each in missing):
            self.changes.insert(0, "create the kit's own tables")
        self.statements[:0] = [each.sql for each in missing]
        self.problems += self._choices.unused()

    def _claim(self, name: str) -> None:
        if self._before.find(name) and name.lower() not in self._freed:
            self.problems.append(f"the name {name!r} is taken by an object that the kit did not create; choose another")

    def _create(self, table: Table[Any]) -> None:
        indexes = ddl.stored_indexes(table)
        for name in (table.name, *(index.name for index in indexes)):
            self._claim(name)
        self.statements += ddl.create_table(table), *(index.create() for index in indexes)

    def _drop_indexes(self, indexes: list[ddl.StoredIndex]) -> None:
        self._dropping_indexes += (sql for index in indexes for sql in alter.drop_index(index))
        self._freed.update(index.name.lower() for index in indexes)

    def _kept_name(self, name: str) -> str:
        return f"{name}_v{self._before.version}"

    def _retire(self, old: Table[Any], target: str, why: str, more: str) -> None:
        """Takes a table out of the schema, with its rows preserved or dropped."""
        self._drop_indexes(ddl.stored_indexes(old))
        self._freed.add(old.name.lower())
        if self._choices.has("preserve", target):
            kept = self._kept_name(old.name)
            self._claim(kept)
            self.changes.append(f"keep the rows of {old.name} in {kept}, which is not synced")
            self.statements.append(alter.rename_table(old.name, kept))
        elif self._choices.has("drop", target):
            self.changes.append(f"DROP table {old.name} with its rows")
            self.statements += alter.take_away(old.name)
        else:
            self.problems.append(f"{why}: pass --preserve {target} or --drop {target}{more}")

    def _change(self, old: Table[Any], new: Table[Any]) -> None:
        names = new_names(old, new, self._before.version, self._choices)
        if old.name != new.name:
            self._numbered.append(alter.rename_sequence(old.name, new.name))
        if needs_new_table(old, new, names, self._before.version, self._choices):
            return self._recreate(old, new, names)
        if old.name != new.name:
            self._freed.add(old.name.lower())
            self._claim(new.name)
            self.changes.append(f"rename table {old.name} to {new.name}")
            self.statements += alter.rename_table(old.name, _SPARE), alter.rename_table(_SPARE, new.name)
        rewritten = set() if new.payload_only else self._change_columns(old, new, names)
        if new.payload_only:  # A new blob_ref column is also stored on its own, for its index.
            stored = {names.get(column.name, column.name): column.name for column in ddl.stored_columns(old)}
            self._rename_columns(new.name, {was: now for now, was in stored.items() if was != now}, old)
            added = (column for column in ddl.stored_columns(new) if column.name not in stored)
            self.statements += (alter.add_column(new.name, column) for column in added)
        old_indexes, new_indexes = ddl.stored_indexes(old), ddl.stored_indexes(new)
        kept = [index for index in old_indexes if index in new_indexes and rewritten.isdisjoint(index.columns)]
        self._drop_indexes([index for index in old_indexes if index not in kept])
        self.indexes += (index for index in new_indexes if index not in kept)
        self.changes += (f"drop index {index.name}" for index in old_indexes if index not in kept)
        self.changes += (f"create index {index.name} on {new.name}" for index in new_indexes if index not in kept)
        return None

    def _recreate(self, old: Table[Any], new: Table[Any], names: dict[str, str]) -> None:
        can_copy = not old.payload_only and not new.payload_only and len(names) == len(old.columns)
        if not (can_copy and self._choices.has("replace", new.name)):
            why = f"table {new.name!r} changes its primary key or how its rows are stored"
            self._retire(old, new.name, why, f", or --replace {new.name} to copy its rows" if can_copy else "")
            self.changes.append(f"create table {new.name}, empty")
            return self._create(new)
        self.changes.append(f"copy the rows of {old.name} into a new table {new.name}")
        self._drop_indexes(ddl.stored_indexes(old))
        self._freed.add(old.name.lower())
        found = self._before.find(old.name)
        if (
            found
            and any(column.owner == "app" for column in found.columns)
            and not self._choices.has("preserve", new.name)
        ):
            self.problems.append(f"table {old.name!r} has columns that are not synced: also pass --preserve {new.name}")
        sources = {name: quote(old_name) for old_name, name in names.items()}
        values = {
            c.name: self._choices.value("replace", f"{new.name}.{c.name}") or sources.get(c.name, constant(c.default))
            for c in new.columns
        }
        for old_name, name in names.items():
            retyped = old.columns[old.positions[old_name]].kind is not new.columns[new.positions[name]].kind
            target, kind = f"{new.name}.{name}", new.columns[new.positions[name]].kind
            if retyped and not self._choices.value("replace", target):
                if self._choices.has("replace", target) and kind.convert_sql(sources[name]) != sources[name]:
                    values[name] = kind.convert_sql(sources[name])
                else:
                    self.problems.append(f"column {target} changes type: pass --replace {target}=SQL")
        if new.key_parts:
            parts = [new.columns[at] for at in new.key_parts]
            values[new.primary_key] = alter.composite_id_sql((part, values[part.name]) for part in parts)
        if ddl.key_column(new) is ddl.ROW_ID:
            values[ddl.ROW_ID.name] = new.columns[new.key_position].kind.key_sql(values[new.primary_key])
        values |= {name: quote(name) for name in (ddl.PARTITION, ddl.VERSION)}
        self.statements += [
            ddl.create_table(new, _SPARE),
            f"INSERT INTO {_SPARE} ({', '.join(map(quote, values))})\n"
            f"SELECT {', '.join(values.values())} FROM {quote(old.name)}",
        ]
        if self._choices.has("preserve", new.name):
            self._claim(self._kept_name(old.name))
            self.changes.append(f"keep the old rows in {self._kept_name(old.name)}, which is not synced")
            self.statements += alter.take_away(old.name, self._kept_name(old.name))
        else:
            self.statements += alter.take_away(old.name)
        self._claim(new.name)
        self.statements.append(alter.rename_table(_SPARE, new.name))
        self.statements += (alter.values_fit(new.name, column, column.name) for column in new.columns)
        self.indexes += ddl.stored_indexes(new)
        return None

    def _change_columns(self, old: Table[Any], new: Table[Any], names: dict[str, str]) -> set[str]:
        """Returns the columns that are dropped or renamed along the way, which no index may cover meanwhile.

        Every new value is computed before any old column goes, so an expression can read them all.
        """
        table, choices = new.name, self._choices
        last: list[str] = []
        renamed = {before: after for before, after in names.items() if before != after}
        rewritten = set(renamed)
        self._rename_columns(table, renamed, old)
        sources = {names[column.name]: column for column in old.columns if column.name in names}
        for column in old.columns:
            if column.name not in names:
                rewritten.add(column.name)
                last.append(alter.drop_column(table, column.name))
                if not self._dispose(table, column, column.name):
                    target = f"{table}.{column.name}"
                    options = f"--preserve {target}, --drop {target} or --rename {target}=NEW"
                    self.problems.append(f"column {target} is no longer declared: pass {options}")
        for at, column in enumerate(new.columns):
            source, target = sources.get(column.name), f"{table}.{column.name}"
            expression = choices.value("replace", target)
            if source is None:
                self.changes.append(f"add column {target}")
                self.statements.append(alter.add_column(table, column))
                if expression:
                    self.statements += alter.fill_column(table, column, column.name, expression)
                elif not column.nullable and column.default is None:
                    self.problems.append(
                        f"the new column {target} is not nullable: mark it Since and give it a default, "
                        f"or pass --replace {target}=SQL to fill it"
                    )
            elif stored_type(source) != stored_type(column) or (
                at != new.key_position
                and (expression or (source.mapped != column.mapped and choices.has("replace", target)))
            ):
                rewritten.add(column.name)
                spare = f"{_SPARE}_{at}"
                self._retype(table, source, column, spare)
                last += alter.drop_column(table, column.name), alter.rename_column(table, spare, column.name)
            elif choices.has("replace", target):
                self.problems.append(f"--replace {target} changes nothing, or names the primary key")
            elif needs_check(source, column.recorded()):
                self._check_values(table, column)
        self.statements += last
        return rewritten

    def _rename_columns(self, table: str, names: dict[str, str], old: Table[Any]) -> None:
        self.changes += (f"rename column {table}.{before} to {after}" for before, after in names.items())
        if taken := [name for name in names.values() if name in old.positions and name not in names]:
            self.problems.append(f"column {table}.{taken[0]} exists: drop it in one migration, and rename in the next")
        spares = {before: f"{_SPARE}_{at}" for at, before in enumerate(names) if before in names.values()}
        self.statements += (alter.rename_column(table, before, spare) for before, spare in spares.items())
        self.statements += (alter.rename_column(table, spares.get(was, was), now) for was, now in names.items())

    def _check_values(self, table: str, column: Column) -> None:
        target, unchecked = f"{table}.{column.name}", ValueCheck(column.recorded(), "").unchecked
        notes = [f"SQL cannot check their {', '.join(sorted(unchecked))}"] if unchecked else []
        if column.kind.convert_sql("value") != "value":
            notes.append(f"to convert other spellings instead, pass --replace {target}")
        self.changes.append("; ".join([f"check the values of {target}", *notes]))
        self.statements.append(alter.values_fit(table, column, column.name))

    def _dispose(self, table: str, column: Column, name: str) -> bool:
        """Whether the user said what becomes of a column's values. Preserved ones are copied here."""
        target = f"{table}.{name}"
        if self._choices.has("preserve", target):
            kept = self._kept_name(name)
            self.changes.append(f"keep the values of {target} in column {kept}, which is not synced")
            self.statements.append(alter.add_column(table, replace(column, nullable=True), kept))
            self.statements.append(f"UPDATE {quote(table)} SET {quote(kept)} = {quote(name)}")
        elif self._choices.has("drop", target):
            self.changes.append(f"DROP the values of {target}")
        else:
            return False
        return True

    def _retype(self, table: str, old: Column, new: Column, spare: str) -> None:
        target = f"{table}.{new.name}"
        only_loosened = stored_type(replace(old, nullable=True)) == stored_type(new) and not old.nullable
        disposed, self._rewrites = self._dispose(table, old, new.name), True
        self.changes.append(f"rewrite column {target} as {new.type_name}{'' if new.nullable else ', not null'}")
        self.statements.append(alter.add_column(table, new, spare))
        if self._choices.has("replace", target) or (only_loosened and not disposed):
            expression = self._choices.value("replace", target)
            filled = expression or new.kind.convert_sql(quote(new.name))
            self.statements += alter.fill_column(table, new, spare, filled)
            if not expression and filled == quote(new.name):
                self.statements.append(alter.values_kept(table, new.name, spare))
        elif not new.nullable:
            self.problems.append(f"column {target} changes type and is not nullable: pass --replace {target}[=SQL]")
        elif not disposed:
            options = f"--replace {target}[=SQL], --preserve {target} or --drop {target}"
            self.problems.append(f"column {target} changes type: pass {options}")

    def _record(self, old_tables: dict[str, Table[Any]]) -> None:
        """Checks the version numbers, and stores the new declarations."""
        before, schema = self._before, self._schema
        wrong_versions = list(version_problems(before, schema))
        if self._rewrites and not wrong_versions and schema.floor <= before.version:
            following = max(schema.version, before.version + 1)
            wrong_versions.append(
                f"clients hear of rewritten values only by bootstrapping: set version and floor to {following}"
            )
        self.problems += wrong_versions
        code, floor = oldest_code(before, schema), lowest_floor(before, schema)
        for name in sorted(old_tables.keys() - schema.tables.keys()):
            self.statements.append(f"DELETE FROM _sync_tables WHERE name = {literal(name)}")
        for name, table in schema.tables.items():
            declaration = msgspec.json.encode(
                replace(TableShape.of(table), lowest_floor=floor if floor < code else None)
            )
            if declaration != msgspec.json.encode(before.shapes.get(name)):
                text = declaration.decode().replace(";", "\\u003b")
                self.statements.append(f"INSERT OR REPLACE INTO _sync_tables VALUES ({literal(name)}, {literal(text)})")
        if schema.version != before.version:
            self.changes.append(f"move to schema version {schema.version}")
            values = f"1, {STORAGE_FORMAT}, {schema.version}, {code}"
            self.statements.append(
                f"INSERT OR REPLACE INTO _sync_schema (id, format, version, oldest_code) VALUES ({values})"
            )
        if self.statements and not self.changes:
            self.changes.append("record the changed declarations")
