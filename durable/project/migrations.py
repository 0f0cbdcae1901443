"""The files in migrations/, and applying them to the local database."""

import sqlite3
from typing import TYPE_CHECKING

from durable.project.config import Project, read_text
from durable.schema import ddl
from durable.schema.schema import Schema
from durable.schema.system import STORAGE_FORMAT, SYSTEM_DDL

if TYPE_CHECKING:
    from durable.testing.workerd import Workerd

_TRACKING = """CREATE TABLE IF NOT EXISTS d1_migrations (
  id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, applied_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP NOT NULL)"""


def first_migration(schema: Schema) -> str:
    statements = list(SYSTEM_DDL)
    for table in schema.tables.values():
        statements += ddl.create_table(table), *(index.create() for index in ddl.stored_indexes(table))
    statements.append(f"INSERT INTO _sync_schema VALUES (1, {STORAGE_FORMAT}, {schema.version}, 1)")
    return "\n".join(f"{statement};\n" for statement in statements)


def split(text: str) -> list[str]:
    statements, pending = [], ""
    for piece in text.split(";"):
        pending += piece + ";"
        if sqlite3.complete_statement(pending):
            statements.append(pending.strip())
            pending = ""
    return [statement for statement in statements if statement != ";"]


def apply_locally(project: Project, workerd: "Workerd") -> None:
    for database in project.databases:
        _, done = workerd.batch(database.binding, [(_TRACKING, ()), ("SELECT name FROM d1_migrations", ())])
        for path in sorted(database.migrations.glob("*.sql")):
            if {"name": path.name} not in done:
                record = ("INSERT INTO d1_migrations (name) VALUES (?)", [path.name])
                workerd.batch(database.binding, [*((sql, ()) for sql in split(read_text(path))), record])
