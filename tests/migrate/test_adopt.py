"""Existing apps: Syncular's IR, its generator's inputs, and plain D1 tables."""

import json
import sqlite3
from contextlib import closing

import pytest

import lab
from durable import SchemaError, load_ir
from durable.app.registry import Registry
from durable.migrate.adopt import copying as adoption
from durable.migrate.adopt import source_table
from durable.migrate.python_source import python_source
from durable.schema.shape import TableShape
from durable.testing import Server, delete, upsert
from support import ROOT
from support.projects import durable, first_migration, make_project
from support.rows import example_app
from support.servers import stored


def shapes(schema):
    return [TableShape.of(table) for table in schema.tables.values()]


def executed(source):
    names = {"__name__": "declarations"}
    exec(source, names)
    return names


@pytest.mark.parametrize("name", ["basic", "quickstart"])
def test_an_ir_loads_and_prints_as_python(fixtures, name):
    path = fixtures / f"schemas/{name}.ir.json"
    document, schema = json.loads(path.read_text()), load_ir(path.read_text())
    assert (schema.version, schema.floor) == (document["schemaVersion"],) * 2
    for given, table in zip(document["tables"], schema.tables.values(), strict=True):
        assert [(c["name"], c["type"], c["nullable"]) for c in given["columns"]] == [
            (c.name, c.type, c.nullable) for c in table.columns
        ]
        assert given["scopes"] == [
            {"pattern": s.pattern, "variable": s.variable, "column": s.column} for s in table.scopes
        ]
        assert [index["name"] for index in given.get("indexes", [])] == list(table.indexes)
    assert shapes(executed(durable(ROOT, "migrate", "import-ir", path).output)["schema"]) == shapes(schema)
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(first_migration(schema))


def test_awkward_declarations_survive_being_printed():
    typed = [shape for shape in shapes(lab.schema) if not shape.payload_only]
    assert shapes(executed(python_source(typed, 1))["schema"]) == typed


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "not a Syncular schema IR"), ('{"irVersion": 2, "schemaVersion": 1, "tables": []}', "irVersion 2")],
)
def test_a_bad_ir_is_named(text, cause):
    with pytest.raises(SchemaError, match=cause):
        load_ir(text)


def test_export_writes_the_generators_inputs_and_keeps_the_users_settings(tmp_path):
    (tmp_path / "syncular.json").write_text('{"output": {"dart": "./schema.dart"}}')
    assert durable(ROOT, "migrate", "export", tmp_path).exit_code == 0
    manifest = json.loads((tmp_path / "syncular.json").read_text())
    assert (manifest["output"], manifest["schemaVersions"]) == (
        {"dart": "./schema.dart"},
        [{"version": 1, "through": "0001_schema"}],
    )
    assert [table["name"] for table in manifest["tables"]] == list(example_app.schema.tables)
    assert "  body CRDT,\n  attachment BLOB_REF\n" in (tmp_path / "migrations/0001_schema/up.sql").read_text()
    assert "did not write" in durable(ROOT, "migrate", "export", ROOT).output


LEGACY = """CREATE TABLE "old todos" (
    id INTEGER PRIMARY KEY AUTOINCREMENT, tenant TEXT, list_id TEXT NOT NULL, "class" VARCHAR(20) COLLATE NOCASE,
    done BOOLEAN NOT NULL DEFAULT 0 CHECK (done >= 0), meta JSON, size INT, weight REAL, icon BLOB, due DATETIME,
    parent INTEGER REFERENCES "old todos"
)"""


@pytest.fixture(scope="module")
def adopting(tmp_path_factory):
    """A running app that has declared what `adopt` proposed for a table in another database."""
    folder = make_project(tmp_path_factory.mktemp("adopt"), (ROOT / "tests/apps/lab.py").read_text())
    with (folder / "wrangler.toml").open("a") as file:
        file.write('\n[[d1_databases]]\nbinding = "OLD"\ndatabase_name = "old"\n')
    (folder / "migrations/0001_schema.sql").unlink()
    with Server(folder, state=folder / ".wrangler/state") as server:
        indexes = [
            'CREATE UNIQUE INDEX u ON "old todos" (list_id, class)',
            'CREATE INDEX e ON "old todos" (lower(class))',
        ]
        server._workerd.batch("OLD", [(sql, ()) for sql in (LEGACY, *indexes)])
        proposal = durable(
            folder, "migrate", "adopt", "old todos", "--from", "OLD", "--scope", "list_id", "--as", "todos"
        ).stdout
    rules = """
from durable import App, Reject, Schema
app = App(Schema(version=1, tables=[todos]))
app.reference("todo.parent", todos, "parent", todos)

@app.validate_row(todos)
def no_spam(op):
    if op.row and op.row.class_ == "spam":
        raise Reject("todo.spam")
"""
    (folder / "worker/app.py").write_text(proposal + rules)
    assert durable(folder, "migrate", "new").exit_code == 0
    with Server(folder, state=folder / ".wrangler/state") as server:
        yield server, folder, proposal


def copy(adopting, *options):
    server, folder, _ = adopting
    secret = server._variables["SYNC_JWT_SECRET"]
    return durable(folder, "migrate", "adopt", *options, "--as", "todos", "--url", server.url, "--secret", secret)


def test_the_proposal_lists_what_it_cannot_represent(adopting):
    server, _, proposal = adopting
    assert [(column.name, column.type) for column in server.app.schema.tables["todos"].columns][3:10] == [
        ("class", "string"),
        ("done", "boolean"),
        ("meta", "json"),
        ("size", "integer"),
        ("weight", "float"),
        ("icon", "bytes"),
        ("due", "string"),
    ]
    for note in (
        "due: datetime",
        "default 0",
        "NOCASE",
        '"done >= 0")',
        "foreign key (parent)",
        "index e is",
        "own ids",
    ):
        assert note in proposal
    assert 'Index("todos_by_list_id_class", "list_id", "class", unique=True)' in proposal


def test_rows_are_copied_exactly_or_refused_by_row_and_column(adopting):
    server, todos = adopting[0], adopting[0].app.schema.tables["todos"]

    def old(sql):
        return server._workerd.batch("OLD", [(sql, ())])[0]

    old(
        """INSERT INTO "old todos" (id, tenant, list_id, class, done, meta, size, weight, icon) VALUES
        (1, 'acme', 'l', 'a' || char(0) || '😀', 1, '{ "a": 1.0 }', 9007199254740991, 0.1, x'00ff'),
        (2, 'zeta', 'l', NULL, 0, '7', NULL, 9e999, x''), (3, 'acme', 'l', NULL, 0, NULL, 9007199254740993, NULL, NULL),
        (4, 'acme', 'l', NULL, 0, '{bad', NULL, NULL, NULL),
        (5, 'acme', 'l', CAST(x'ff' AS TEXT), 0, NULL, NULL, NULL, NULL),
        (6, 'acme', 'l', NULL, 2, NULL, NULL, NULL, NULL), (7, NULL, 'l', NULL, 0, NULL, NULL, NULL, NULL),
        (8, 'acme', '', NULL, 0, NULL, NULL, NULL, NULL), (9, 'acme', 'l', 'spam', 0, NULL, NULL, NULL, NULL),
        (10, 'acme', 'l', NULL, 0, NULL, 'ten', NULL, NULL), (11, 'acme', 'l', NULL, 0, NULL, NULL, NULL,
        zeroblob(960000))"""
    )
    everything = 'SELECT id, hex(class), quote(meta), quote(size), length(icon) FROM "old todos"'
    before = old(everything)
    options = ["old todos", "--from", "OLD", "--partition-column", "tenant"]
    result = copy(adopting, *options)
    assert (result.exit_code, result.stdout) == (1, "2 rows copied, 0 already there, 9 refused.\n")
    for refusal in (
        "row 3: column size: the integer 9007199254740993",
        "row 4: column meta: it is not valid JSON",
        "row 5: column class: the text is not valid UTF-8",
        "row 6: column done",
        "row 7: column tenant",
        "row 8: column list_id: it is empty",
        "row '9': the server rejected it: todo.spam",
        "row 10: column size",
        "row 11: column icon",
    ):
        assert refusal in result.stderr
    assert old(everything) == before

    devices = {name: server.device(name) for name in ("acme", "zeta")}
    for device in devices.values():
        device.subscribe(todos, list_id="l")
        device.subscriptions["todos"].cursor = 0
        device.sync()
    first, second = devices["acme"].rows(todos)["1"], devices["zeta"].rows(todos)["2"]
    assert todos.to_values(first)[3:9] == ("a\0😀", True, '{ "a": 1.0 }', 2**53 - 1, 0.1, b"\0\xff")
    assert todos.to_values(second)[3:9] == (None, False, "7", None, float("inf"), b"")

    # A second run takes the mended row, and undoes nothing that users have done since.
    devices["acme"].commit(delete(todos, "1"))
    devices["zeta"].commit(upsert(todos, todos.to_row((2, "zeta", "l", "edited", True, *[None] * 6))))
    old("UPDATE \"old todos\" SET meta = '{}' WHERE id = 4")
    assert copy(adopting, *options).stdout == "1 rows copied, 2 already there, 8 refused.\n"
    assert [stored(server, name, "todos", "id, class") for name in devices] == [
        [{"id": 4, "class": None}],
        [{"id": 2, "class": "edited"}],
    ]
    old('UPDATE "old todos" SET class = NULL WHERE id = 9')
    assert copy(adopting, *options).stdout == "1 rows copied, 3 already there, 7 refused.\n"
    devices["acme"].commit(delete(todos, "9"))
    assert copy(adopting, *options).stdout == "0 rows copied, 4 already there, 7 refused.\n"


def test_rows_that_refer_to_later_rows_take_one_run(adopting):
    server = adopting[0]
    server.sql("CREATE TABLE chain (id INTEGER PRIMARY KEY, done INTEGER, parent INTEGER)")
    server.sql("INSERT INTO chain VALUES (1, 0, 2), (2, 0, 3), (3, 0, 4), (4, 0, NULL), (5, 0, 6), (6, 0, 5)")
    options = ["chain", "--partition", "chained", "--set", "list_id=l"]
    assert copy(adopting, *options).stdout == "6 rows copied, 0 already there, 0 refused.\n"
    assert copy(adopting, *options).stdout == "0 rows copied, 6 already there, 0 refused.\n"


def test_an_interrupted_copy_resumes(adopting, monkeypatch):
    server = adopting[0]
    server.sql("CREATE TABLE plain (k TEXT, id INTEGER, done INTEGER, PRIMARY KEY (k, id)) WITHOUT ROWID")
    server.sql("INSERT INTO plain SELECT 'a;''' || (key % 3), key, 0 FROM json_each(?)", json.dumps([0] * 250))
    monkeypatch.setattr(source_table, "PAGE_ROWS", 100)
    monkeypatch.setattr("durable.cli.adopt.hooks_of", lambda app: Registry())  # As for a table with no reference.
    monkeypatch.setattr(adoption, "ATTEMPTS", 1)
    options = ["plain", "--partition", "resumed", "--set", "list_id=l"]
    server.inject("after", match="INSERT INTO _sync_results", skip=1)
    assert "Run the same command again to resume" in copy(adopting, *options).stderr
    result = copy(adopting, *options)
    assert (result.exit_code, result.stdout) == (0, "50 rows copied, 200 already there, 0 refused.\n")
    assert "Resuming after 100 rows" in result.stderr and "250/250" in result.stderr
    assert stored(server, "resumed", "todos", "count(*) AS n, max(_sync_version) AS v") == [{"n": 250, "v": 1}]
    assert "--set list_id=VALUE" in copy(adopting, "plain", "--partition", "p").stderr
