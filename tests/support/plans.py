"""A small database that tests migrate, on SQLite."""

import sqlite3
from contextlib import closing

import apsw
import msgspec

from durable import Index, Row, Schema, Table
from durable.migrate import applying, migrations
from durable.migrate.choices import Choices
from durable.migrate.plan import Plan
from durable.migrate.survey import replay, survey
from durable.project.config import DatabaseBinding
from durable.project.errors import SqlError
from durable.project.migration_folder import MigrationFolder

SCOPE = ["project:{project_id}"]
BASE = {"id": str, "project_id": str, "title": str, "size": str | None}


def table(name="things", fields=BASE, **options):
    row = msgspec.defstruct("Thing", [(key, kind) for key, kind in fields.items() if kind], bases=(Row,))
    return Table(name, row, **{"scopes": SCOPE, "indexes": [Index(f"{name}_by_title", "title")], **options})


def breaking(*tables, **fields):
    return Schema(version=2, floor=2, tables=tables or [table(fields=BASE | fields)])


class World:
    """A migrations folder, and a database at version 1 with two rows."""

    def __init__(self, folder):
        self.binding = DatabaseBinding("DB", "DB", MigrationFolder(folder))
        self.connection = apsw.Connection(":memory:")
        self.connection.pragma("foreign_keys", True)
        self.sent = []
        self.migrate(Schema(version=1, tables=[table(), table("others")]))
        self.sql("INSERT INTO things VALUES ('t', 'a', 'p', 'one', '12', 1), ('t', 'b', 'p', 'two', NULL, 5)")

    def batch(self, binding, statements):
        self.sent.append(statements)
        try:
            with self.connection:
                cursors = (self.connection.execute(sql) for sql in statements)
                return [
                    [dict(zip((c[0] for c in rows.get_description()), row, strict=True)) for row in rows]
                    for rows in cursors
                ]
        except apsw.Error as error:
            raise SqlError(f"{error}: SQLITE_ERROR") from None

    def sql(self, sql):
        return self.connection.execute(sql).fetchall()

    def plan(self, schema, **choices):
        if "others" not in schema.tables and schema.version > 1:
            schema = Schema(
                version=schema.version, floor=schema.floor, tables=[*schema.tables.values(), table("others")]
            )
        self.schema = schema
        return Plan(replay(migrations.read_folder(self.binding.migrations)), schema, Choices(**choices))

    def write(self, schema, **choices):
        plan = self.plan(schema, **choices)
        assert plan.problems == []
        file = migrations.compose(self.binding.migrations, "step", plan)
        file.path.write_text(file.text)
        assert applying.check_files(self.binding.migrations, self.schema) == []
        assert_portable(self.binding.migrations.path)
        return file

    def migrate(self, schema, **choices):
        self.write(schema, **choices)
        self.apply()

    def apply(self):
        assert applying.apply(self, self.binding) == []
        assert list(survey(self, "DB").drift(self.schema.tables.values())) == []

    def dump(self):
        return self.sql("SELECT * FROM sqlite_master"), self.sql("SELECT * FROM things")


def assert_portable(folder):
    """The files give one schema whether they run whole on this machine's SQLite, or are cut at every semicolon."""
    texts = [path.read_bytes().decode() for path in sorted(folder.glob("*.sql"))]
    with closing(sqlite3.connect(":memory:")) as whole, closing(sqlite3.connect(":memory:")) as cut:
        for text in texts:
            assert not any(
                word in text.upper() for word in ("\r", "BEGIN", "COMMIT;", "PRAGMA FOREIGN", "CREATE TRIGGER")
            )
            whole.executescript(text)
            for piece in text.split(";"):
                cut.execute(piece)
        objects = "SELECT name, sql FROM sqlite_master ORDER BY name"
        assert whole.execute(objects).fetchall() == cut.execute(objects).fetchall()
