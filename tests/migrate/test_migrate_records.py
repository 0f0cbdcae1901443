"""No migration file runs twice, whichever tool applied it, and under whatever name."""

import json
import shutil

import pytest

from durable.migrate import applying
from durable.migrate.survey import survey
from durable.migrate.targets import open_target
from durable.project import toolchain
from durable.project.config import Project
from durable.project.errors import ProjectError
from durable.testing import Server
from support.projects import durable, make_project

from test_migrate import V1, V2, declare, run

REBUILD = "DROP TABLE IF EXISTS own;\nCREATE TABLE own (id INTEGER PRIMARY KEY);\n"
FILL, COUNT = "INSERT INTO own VALUES (1), (2), (3)", "SELECT count(*) AS n FROM own"


@pytest.fixture
def folder(tmp_path):
    folder = make_project(tmp_path, V1)
    (folder / "migrations/0002_own.sql").write_text(REBUILD)
    return folder


def configure(folder, **settings):
    path, anchor = folder / "wrangler.toml", 'migrations_dir = "migrations"\n'
    lines = "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
    path.write_text(path.read_text().replace(anchor, anchor + lines))


def wrangler_applies(folder):
    command = [*toolchain.wrangler(), "d1", "migrations", "apply", "DB", "--local"]
    return toolchain.run("apply with wrangler", command, folder, toolchain.environment())


def sql(folder, *statements):
    with open_target(Project(folder), remote=False, state=None, create=True) as target:
        return target.batch("DB", statements)[-1]


def diagnosis(folder):
    return json.loads(durable(folder, "doctor", "--json").stdout)[-1]


@pytest.mark.workerd
def test_wrangler_and_the_kit_share_the_configured_table(folder):
    configure(folder, migrations_table='it\'s "schema" history')
    wrangler_applies(folder)
    sql(folder, FILL)
    assert run(folder, "apply") == "No migration is pending.\n"
    (folder / "migrations/0003_more.sql").write_text("INSERT INTO own VALUES (NULL);")
    with Server(folder, state=folder / ".wrangler/state") as server:
        assert server.sql(COUNT) == [{"n": 4}]
        assert server.sql("SELECT name FROM sqlite_master WHERE name = 'd1_migrations'") == []
    assert "No migrations to apply" in wrangler_applies(folder)


@pytest.mark.workerd
def test_files_applied_without_the_setting_are_added_to_its_table(folder):
    run(folder, "apply")
    sql(folder, FILL)
    configure(folder, migrations_table="schema_history")
    assert "record 0002_own.sql in schema_history" in run(folder, "plan")
    assert "wrangler would run 0001_schema.sql, 0002_own.sql again" in diagnosis(folder)["detail"]
    assert "Applied" not in run(folder, "apply")
    assert "No migrations to apply" in wrangler_applies(folder)
    assert sql(folder, COUNT) == [{"n": 3}]


@pytest.mark.workerd
def test_each_database_has_its_own_table_and_another_workers_record_is_not_ours(folder):
    path = folder / "wrangler.toml"
    second = '[[d1_databases]]\nbinding = "MORE"\nmigrations_table = "More"\n'
    path.write_text(path.read_text().replace('SYNC_DATABASES = "DB"', 'SYNC_DATABASES = "DB,MORE"') + second)
    project = Project(folder)
    with open_target(project, remote=False, state=None, create=True) as target:
        theirs = ["CREATE TABLE d1_migrations (id, name)", "INSERT INTO d1_migrations VALUES (1, '0002_own.sql')"]
        target.batch("MORE", theirs)
        for database, table in zip(project.databases, ("d1_migrations", "more"), strict=True):
            assert applying.apply(target, database) == []
            assert target.batch(database.binding, [f"SELECT count(*) AS n FROM {table}", COUNT]) == [
                [{"n": 2}],
                [{"n": 0}],
            ]
        assert survey(target, "MORE", "more").find("more").owner == "platform"
        with pytest.raises(ProjectError, match="'own' is no record of migrations"):
            survey(target, "DB", "own")


@pytest.mark.workerd
def test_a_history_that_was_rewritten_in_wranglers_table_is_accepted(folder):
    run(folder, "apply")
    (folder / "migrations/0002_own.sql").rename(folder / "migrations/0002_mine.sql")
    sql(folder, FILL, "UPDATE d1_migrations SET name = '0002_mine.sql' WHERE name = '0002_own.sql'")
    assert run(folder, "apply") == "No migration is pending.\n"
    run(folder, "check")


@pytest.mark.parametrize("pattern", ["./migrations/*.sql", "migrations/**/*.sql"])
def test_a_pattern_that_selects_the_same_files_is_accepted(folder, pattern):
    configure(folder, migrations_pattern=pattern)
    run(folder, "check")


@pytest.mark.parametrize("setting", ["migrations_table", "migrations_pattern"])
def test_a_setting_that_is_not_text_is_refused(folder, setting):
    configure(folder, **{setting: 7})
    assert f'a string "{setting}" field' in run(folder, "apply", status=1)


def test_a_file_that_was_applied_is_not_sealed(folder):
    state, path = folder / "elsewhere", folder / "migrations/0003_schema.sql"
    with Server(folder, state=state) as server:
        declare(folder, V2)
        run(folder, "new")
        server.migrate()
        text = "CREATE TABLE late (id);\n" + path.read_text()
        path.write_text(text)
        output = run(folder, "seal", "--state", state, status=1)
        assert "0003_schema.sql was edited after it was applied" in output and f"delete {state}" in output
        path = path.rename(path.with_name("0004_stars.sql"))
        for command in ("seal", "apply"):
            assert "0004_stars.sql was applied as 0003_schema.sql" in run(folder, command, "--state", state, status=1)
        assert path.read_text() == text
    shutil.rmtree(state)
    assert run(folder, "seal", "--state", state) == "Sealed 0004_stars.sql\n"
    assert not state.exists()


@pytest.mark.workerd
def test_a_file_that_was_applied_with_its_edit_and_a_copy_of_it_are_sealed(folder):
    path = folder / "migrations/0001_schema.sql"
    path.write_text("-- An edit\n" + path.read_text())
    run(folder, "apply")
    path.with_name("0003_copy.sql").write_text("SELECT 1;\n" + path.read_text().splitlines()[-1])
    assert run(folder, "seal") == "Sealed 0001_schema.sql\nSealed 0003_copy.sql\n"
    run(folder, "check")


@pytest.mark.workerd
def test_a_renamed_file_does_not_run_again(folder):
    run(folder, "apply")
    sql(folder, FILL)
    (folder / "migrations/0002_own.sql").rename(folder / "migrations/0002_mine.sql")
    assert "0002_mine.sql was applied as 0002_own.sql" in run(folder, "apply", status=1)
    assert sql(folder, COUNT) == [{"n": 3}]


@pytest.mark.workerd
def test_the_tables_of_an_import_upset_nothing(folder):
    run(folder, "apply")
    sql(
        folder,
        'CREATE TABLE "_sync_import:1:new:docs" (id TEXT UNIQUE REFERENCES own ON DELETE CASCADE)',
        'CREATE INDEX "_sync_import:1:by_id" ON "_sync_import:1:new:docs" (id)',
    )
    (folder / "migrations/0003_again.sql").write_text("-- Again\n" + REBUILD)
    assert "Applied 0003_again.sql" in run(folder, "apply")
    run(folder, "check")
    assert diagnosis(folder)["ok"]
    report = json.loads(run(folder, "inspect", "--json"))["DB"]
    assert {found["owner"] for found in report["objects"] if "_sync_import:" in found["name"]} == {"kit"}
    assert report["drift"] == []
    assert "no plain table" in run(folder, "adopt", "_sync_import:1:new:docs", "--scope", "id", status=1)
    assert "_sync_import" not in run(folder, "adopt", "own", "--scope", "team")


def test_nothing_is_applied_while_an_import_has_set_rows_aside(folder):
    set_aside, drop = 'CREATE TABLE "_sync_import:1:old:docs" (id)', 'DROP TABLE "_sync_import:1:old:docs"'
    run(folder, "apply")
    sql(folder, set_aside)
    assert "run that import again" in run(folder, "apply", status=1)
    run(folder, "check")
    with Server(folder, state=folder / ".wrangler/state") as server:  # It takes a server to finish the import.
        (folder / "migrations/0003_more.sql").write_text(FILL)
        with pytest.raises(ProjectError, match="an import is under way"):
            server.migrate()
        server.sql(drop)

    class Overtaken:
        def batch(self, binding, statements):
            if FILL in statements:
                target.batch(binding, [set_aside])
            return target.batch(binding, statements)

    project = Project(folder)
    with open_target(project, remote=False, state=None) as target:
        with pytest.raises(ProjectError, match="imports under way"):
            applying.apply(Overtaken(), project.databases[0])
        assert target.batch("DB", [drop, COUNT])[-1] == [{"n": 0}]
        applying.apply(target, project.databases[0])
        assert target.batch("DB", [COUNT]) == [[{"n": 3}]]
