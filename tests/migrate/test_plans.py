"""The migration planner, with its SQL run on SQLite."""

from typing import Annotated

import pytest

import lab
from durable import BlobRef, Index, Json, Named, Schema, Since
from durable.migrate import applying, migrations
from durable.migrate.survey import survey
from durable.project.errors import ProjectError, SqlError
from durable.project.migration_folder import MigrationFolder
from support import ROOT
from support.plans import BASE, World, assert_portable, breaking, table
from support.projects import first_migration
from support.rows import example_app


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


def test_the_examples_migrations_match_its_schema():
    assert applying.check_files(MigrationFolder(ROOT / "migrations"), example_app.schema) == []
    assert_portable(ROOT / "migrations")


def test_awkward_names_are_quoted(tmp_path):
    (tmp_path / "0001_schema.sql").write_text(first_migration(lab.schema))
    assert applying.check_files(MigrationFolder(tmp_path), lab.schema) == []
    assert_portable(tmp_path)


def test_an_additive_change_rewrites_no_row(world):
    odd = Annotated[int | None, Since(2), Named('it\'s "new"')]
    added = table(fields={"id": str, "late": odd, **BASE}, indexes=[Index("select", 'it\'s "new"')])
    before = world.connection.total_changes()
    file = world.write(Schema(version=2, tables=[added, table("a b", since=2)]))
    assert "UPDATE" not in file.text
    world.sent.clear()
    assert applying.apply(world, world.binding) == []
    (with_table,) = (batch for batch in world.sent if any('CREATE TABLE "a b"' in sql for sql in batch))
    assert any('"a b_by_title"' in sql for sql in with_table)
    assert ['CREATE INDEX IF NOT EXISTS "select" ON "things" ("_sync_partition", "it\'s ""new""")'] in world.sent
    assert world.connection.total_changes() - before == 5  # The kit's own records.
    assert world.sql("SELECT version, oldest_code FROM _sync_schema") == [(2, 1)]


@pytest.mark.parametrize(
    ("schema", "advice"),
    [
        (Schema(version=1, tables=[table(), table("others"), table("more")]), "a new table needs a new version"),
        (Schema(version=2, tables=[table(fields=BASE | {"new": int | None})]), "Since(2)"),
        (Schema(version=2, tables=[table(fields=dict(reversed(BASE.items())))]), "floor=2"),
        (Schema(version=2, tables=[table(scopes=["title:{title}"])]), "floor=2"),
        (breaking(size=None), "--preserve things.size, --drop things.size or --rename things.size=NEW"),
        (breaking(size=None, length=str | None), "column things.size is no longer declared"),
        (breaking(size=int | None), "--replace things.size[=SQL], --preserve things.size or --drop things.size"),
        (breaking(size=str), "is not nullable: pass --replace things.size"),
        (breaking(count=int), "pass --replace things.count=SQL"),
        (breaking(table("items")), "--preserve things or --drop things, or --rename things=NEW"),
        (breaking(id=int), "changes its primary key"),
        (breaking(table(payload_only=True, indexes=[])), "how its rows are stored"),
    ],
)
def test_nothing_is_guessed(world, schema, advice):
    assert advice in "\n".join(world.plan(schema).problems)


def test_a_choice_that_matches_nothing_is_a_mistake(world):
    assert world.plan(breaking(), drop=["things.title"]).problems == ["--drop things.title matches no change"]


@pytest.mark.parametrize(
    ("schema", "choices", "query", "rows"),
    [
        (
            breaking(size=None),
            {"drop": ["things.size"]},
            "* FROM things",
            [("t", "a", "p", "one", 1), ("t", "b", "p", "two", 5)],
        ),
        (breaking(size=None), {"preserve": ["things.size"]}, "size_v1 FROM things", [("12",), (None,)]),
        (
            breaking(size=None, length=str | None),
            {"renames": {"things.size": "length"}},
            "length FROM things",
            [("12",), (None,)],
        ),
        (breaking(size=int | None), {"replace": {"things.size": None}}, "size FROM things", [(12,), (None,)]),
        (breaking(size=int | None), {"drop": ["things.size"]}, "size FROM things", [(None,), (None,)]),
        (
            breaking(size=int | None),
            {"preserve": ["things.size"]},
            "size, size_v1 FROM things",
            [(None, "12"), (None, None)],
        ),
        (
            breaking(size=float),
            {"replace": {"things.size": "coalesce(size, 0) / 8.0"}},
            "size FROM things",
            [(1.5,), (0.0,)],
        ),
        (breaking(title=str | None), {}, "title FROM things", [("one",), ("two",)]),
        (
            breaking(title=Json),
            {"replace": {"things.title": "json_quote(title)"}},
            "title FROM things",
            [('"one"',), ('"two"',)],
        ),
        (
            breaking(size=None, known=bool),
            {"drop": ["things.size"], "replace": {"things.known": "size IS NOT NULL"}},
            "known FROM things",
            [(1,), (0,)],
        ),
        (
            breaking(table("items")),
            {"renames": {"things": "items"}},
            "id, _sync_version FROM items",
            [("a", 1), ("b", 5)],
        ),
        (breaking(table("Things")), {"renames": {"things": "Things"}}, "id FROM Things", [("a",), ("b",)]),
        (breaking(table("items")), {"preserve": ["things"]}, "id FROM things_v1", [("a",), ("b",)]),
        (breaking(table("items")), {"drop": ["things"]}, "name FROM sqlite_master WHERE name LIKE '%things%'", []),
        (
            breaking(id=int),
            {"replace": {"things": None, "things.id": "unicode(id)"}},
            "id, _sync_row_id, _sync_version FROM things",
            [(97, "97", 1), (98, "98", 5)],
        ),
        (
            breaking(id=int),
            {"preserve": ["things"]},
            "id, (SELECT count(*) FROM things) FROM things_v1",
            [("a", 0), ("b", 0)],
        ),
    ],
)
def test_each_disposition(world, schema, choices, query, rows):
    world.migrate(schema, **choices)
    assert world.sql(f"SELECT {query}") == rows
    assert world.sql("SELECT version, oldest_code FROM _sync_schema") == [(2, 2)]
    lowered = Schema(version=2, floor=1, tables=list(world.schema.tables.values()))
    assert world.plan(lowered).problems == ["the floor cannot be below 2, the last incompatible change"]


@pytest.mark.parametrize(
    ("fields", "expression", "cause"),
    [
        ({"title": int}, None, "values of things.title that are no integer: expected 0, found 2"),
        ({"title": Json}, None, "that are no json"),
        ({"title": bool}, "2", "that are no boolean"),
        ({"title": int}, "9007199254740992", "that are no integer"),
        ({"size": str}, None, "NOT NULL"),
        ({"size": float | None}, None, "that the new type would change: expected 0, found 1"),
        ({"title": BlobRef}, "'1'", "that are no blob_ref"),
    ],
)
def test_a_value_that_does_not_fit_aborts_the_whole_migration(world, fields, expression, cause):
    before = world.dump()
    world.write(breaking(**fields), replace={f"things.{name}": expression for name in fields})
    with pytest.raises(ProjectError, match=f"none of it was applied: .*{cause}"):
        applying.apply(world, world.binding)
    assert (world.dump(), list(survey(world, "DB").applied)) == (before, ["0001_step.sql"])


CHILD = """CREATE TABLE children (tenant, thing, FOREIGN KEY (tenant, thing) REFERENCES things ON DELETE CASCADE);
    INSERT INTO children VALUES ('t', 'a')"""


def test_the_apps_own_objects_survive(world):
    world.sql(f"""{CHILD}; CREATE INDEX mine ON things (project_id, id); CREATE VIEW ids AS SELECT id FROM things;
        CREATE TRIGGER noted AFTER DELETE ON things BEGIN DELETE FROM children; END;
        ALTER TABLE things ADD COLUMN own""")
    retyped = table("items", BASE | {"size": int | None})
    world.migrate(breaking(retyped), renames={"things": "items"}, replace={"items.size": None})
    inventory = survey(world, "DB")
    assert {found.name for found in inventory.objects.values() if found.owner == "app"} == {
        "children",
        "mine",
        "ids",
        "noted",
    }
    assert [column.name for column in inventory.find("items").columns if column.owner == "app"] == ["own"]
    assert inventory.find("children").foreign_keys[0].parent == "items"
    assert (world.sql("SELECT * FROM children"), world.sql("SELECT * FROM ids")) == ([("t", "a")], [("a",), ("b",)])


@pytest.mark.parametrize(
    "own", [CHILD, "CREATE INDEX mine ON things (size)", "CREATE VIEW mine AS SELECT id FROM things"]
)
def test_a_drop_takes_nothing_of_the_apps_along(world, own):
    world.sql(own)
    before = world.dump()
    file = world.write(breaking(table("items")), drop=["things"])
    with pytest.raises(ProjectError, match=r"that refer to things: expected NULL, found '(mine|children)'"):
        applying.apply(world, world.binding)
    with pytest.raises(SqlError, match="assertion failed"):  # As wrangler would run it.
        world.batch("DB", list(migrations.split(file.text)))
    assert world.dump() == before


FAMILY = "CREATE TABLE parents (id PRIMARY KEY); CREATE TABLE kids (parent REFERENCES parents ON DELETE SET NULL);"
ROWS = "INSERT INTO parents VALUES (1); INSERT INTO kids VALUES (1), (NULL);"
REBUILD = """PRAGMA foreign_keys=OFF;
CREATE TABLE new_parents (id PRIMARY KEY, name); INSERT INTO new_parents (id) SELECT id FROM parents;
DROP TABLE Parents; ALTER TABLE new_parents RENAME TO parents;"""
CASCADE = r"0003_rebuild.sql drops 'parents', which would cascade into 'kids'"


def test_a_rebuild_that_would_cascade_into_stored_rows_is_refused_before_anything_runs(world, tmp_path):
    world.sql(FAMILY + ROWS)
    (tmp_path / "0002_first.sql").write_text("CREATE TABLE first (id)")
    (tmp_path / "0003_rebuild.sql").write_text(REBUILD)
    with pytest.raises(ProjectError, match=CASCADE):
        applying.apply(world, world.binding)
    assert survey(world, "DB").find("first") is None


def test_a_rebuild_that_would_cascade_into_rows_that_an_earlier_file_adds_does_not_run(world, tmp_path):
    (tmp_path / "0002_own.sql").write_text(FAMILY + ROWS)
    (tmp_path / "0003_rebuild.sql").write_text(REBUILD)
    with pytest.raises(ProjectError, match=CASCADE):
        applying.apply(world, world.binding)
    assert world.batch("DB", ["SELECT parent FROM kids"]) == [[{"parent": 1}, {"parent": None}]]


@pytest.mark.parametrize("rows", ["", "INSERT INTO parents VALUES (1); INSERT INTO kids VALUES (NULL);"])
def test_a_history_that_rebuilt_a_parent_applies_where_no_row_refers_to_it(world, tmp_path, rows):
    (tmp_path / "0002_own.sql").write_text(FAMILY + rows)
    (tmp_path / "0003_rebuild.sql").write_text(REBUILD)
    (tmp_path / "0004_again.sql").write_text(REBUILD)
    assert applying.apply(world, world.binding) == []
    assert [column.name for column in survey(world, "DB").find("parents").columns] == ["id", "name"]


def test_the_apps_index_is_not_mistaken_for_a_declared_one(world):
    world.sql("CREATE TABLE users (email); CREATE UNIQUE INDEX by_email ON users (email)")
    file = world.write(Schema(version=1, tables=[table(indexes=[Index("by_email", "title")]), table("others")]))
    with pytest.raises(ProjectError, match="the application's own index"):
        applying.apply(world, world.binding)
    world.batch("DB", list(migrations.split(file.text)))  # Wrangler would not notice.
    undo = world.write(Schema(version=1, tables=[table(), table("others")]))
    with pytest.raises(SqlError, match="objects of the application called by_email"):
        world.batch("DB", list(migrations.split(undo.text)))
    assert survey(world, "DB").find("by_email").owner == "app"


def test_rewritten_values_need_a_new_floor(world):
    plan = world.plan(Schema(version=1, tables=[table(), table("others")]), replace={"things.title": "upper(title)"})
    assert plan.problems == ["clients hear of rewritten values only by bootstrapping: set version and floor to 2"]


def test_a_deleted_file_is_noticed(world):
    assert applying.vanished([], survey(world, "DB")) == [
        "0001_step.sql was applied, but is not in the folder; put it back"
    ]


def test_a_name_that_the_app_has_taken_is_not_reused(world, tmp_path):
    (tmp_path / "0002_own.sql").write_text("CREATE TABLE Items (id);")
    assert "the name 'items' is taken" in world.plan(Schema(version=2, tables=[table(), table("items")])).problems[0]


def test_a_payload_only_table_takes_added_columns_and_no_other_change(world):
    def schema(version, **fields):
        opaque = table("opaque", BASE | fields, payload_only=True, indexes=[])
        return Schema(version=version, floor=version, tables=[table(), opaque])

    world.migrate(schema(2))
    world.migrate(schema(3, late=Annotated[int | None, Since(3)]))
    assert "how its rows are stored" in world.plan(schema(4, late=int | None)).problems[0]


@pytest.mark.parametrize("tables", [1, 30])
def test_with_nothing_to_do_apply_only_reads_twice(world, tables):
    world.migrate(Schema(version=2, tables=[table(), *(table(f"t{n}") for n in range(tables))]))
    world.sent.clear()
    assert applying.apply(world, world.binding) == []
    assert [{sql.split()[0] for sql in batch} for batch in world.sent] == [{"SELECT"}] * 2


def test_an_index_of_the_same_name_but_another_key_is_reported_and_left(world):
    world.sql("DROP INDEX things_by_title; CREATE INDEX things_by_title ON things (title)")
    (report,) = applying.apply(world, world.binding)
    assert "exists with another definition" in report
    assert survey(world, "DB").find("things_by_title").key == ["title"]


def test_files_survive_editors_but_not_edits(world, tmp_path):
    path = tmp_path / "0001_step.sql"
    text = path.read_text()
    path.write_text(text.rstrip().replace(";\n", "; \n"), "utf-8-sig", newline="\r\n")
    assert applying.check_files(MigrationFolder(tmp_path), world.schema) == applying.apply(world, world.binding) == []
    path.write_text(text + "CREATE TABLE sneaked (id);\n")
    assert "0001_step.sql was edited" in applying.check_files(MigrationFolder(tmp_path), world.schema)[0]
    with pytest.raises(ProjectError, match="edited after it was applied"):
        applying.apply(world, world.binding)


def test_a_hand_written_change_to_a_synced_table_fails_the_check(world, tmp_path):
    (tmp_path / "0002_own.sql").write_text("ALTER TABLE things DROP COLUMN size")
    (problem,) = applying.check_files(MigrationFolder(tmp_path), world.schema)
    assert "column 'size' is missing" in problem


def test_splitting_understands_quotes_comments_and_triggers():
    text = """-- it's; a comment
        INSERT INTO t VALUES ('a;''--', "b;"); /* ; */;
        create trigger x after insert on t begin select case when 1 then 2 end; select 3; end; SELECT 4 - -1"""
    assert [sql.split()[0] for sql in migrations.split(text)] == ["INSERT", "create", "SELECT"]


def test_a_semicolon_in_an_expression_is_refused(world, tmp_path):
    with pytest.raises(ProjectError, match=r"char\(59\)"):
        migrations.compose(
            MigrationFolder(tmp_path), "", world.plan(breaking(note=str), replace={"things.note": "'a;b'"})
        )
