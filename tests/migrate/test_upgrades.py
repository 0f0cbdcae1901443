"""Upgrades of the kit's own tables. tests/release/ runs the released code over an upgraded database."""

import json
import shutil
from contextlib import closing

import apsw
import pytest

from durable.migrate import inventory, migrations
from durable.migrate.survey import replay
from durable.project.migration_folder import MigrationFolder
from durable.schema.system import KIT_OBJECTS, STORAGE_FORMAT, UPGRADES, KitObject
from durable.storage import head
from durable.testing import Server
from release import RECORDS
from support.projects import durable
from support.rows import task
from support.servers import d1_cost, refused

FIRST_RELEASE = RECORDS / "7a528f0/myapp"
UPGRADE = "upgrade 1 of the kit's tables: index the log epochs of the first release"
SECOND = "upgrade 2 of the kit's tables: count the bytes of blobs"
THIRD = "upgrade 3 of the kit's tables: keep the last numbers of sequences"
FOURTH = "upgrade 4 of the kit's tables: keep the earlier versions of rows that merge"


@pytest.fixture
def app(tmp_path):
    """As the first release's `durable init` wrote it."""
    folder = shutil.copytree(FIRST_RELEASE, tmp_path / "app")
    (folder / ".dev.vars").write_text(f"SYNC_JWT_SECRET={'s' * 40}")
    return folder


def run(app, *arguments):
    done = durable(app, *arguments)
    assert done.exit_code == 0, done.output
    return done


def test_an_upgrade_is_mentioned_and_is_no_fault(app):
    check = run(app, "migrate", "check")
    assert check.stdout == "The migration files match the schema.\n"
    assert check.stderr.endswith(
        f"Note: `migrate new` would write {UPGRADE}; {SECOND}; {THIRD}; {FOURTH}. The app runs without it.\n"
    )


def test_migrate_new_writes_it_once_and_leaves_the_schema_version(app):
    assert UPGRADE in run(app, "migrate", "new", "upgrade").stdout
    first, second = migrations.read_folder(MigrationFolder(app / "migrations"))
    assert first.text == (FIRST_RELEASE / "migrations/0001_initial.sql").read_text()
    assert second.sections() == ([each.sql for each in KIT_OBJECTS if each.upgrade], [])
    assert replay([first, second]).version == 1
    assert "Note" not in run(app, "migrate", "check").stderr
    run(app, "migrate", "new", "again")
    assert len(migrations.read_folder(MigrationFolder(app / "migrations"))) == 2


def test_it_goes_along_with_a_change_of_the_apps_own(app):
    schema = app / "worker/schema.py"
    changed = schema.read_text().replace("version=1, tables=[", "version=2, tables=[more, ")
    schema.write_text(changed.replace("schema = ", 'more = Table("more", Label, scopes=PROJECT, since=2)\nschema = '))
    assert UPGRADE in run(app, "migrate", "new", "more").stdout
    found = replay(migrations.read_folder(MigrationFolder(app / "migrations")))
    assert (found.version, found.upgrades(), bool(found.find("more"))) == (2, [], True)


def test_a_later_upgrade_is_one_entry(app, monkeypatch):
    run(app, "migrate", "new", "first")
    added = KitObject("CREATE TABLE _sync_marks (_sync_partition TEXT NOT NULL PRIMARY KEY) WITHOUT ROWID", upgrade=9)
    monkeypatch.setattr(inventory, "KIT_OBJECTS", (*KIT_OBJECTS, added))
    monkeypatch.setitem(UPGRADES, 9, "add marks")
    assert "upgrade 9 of the kit's tables: add marks" in run(app, "migrate", "check").stderr
    run(app, "migrate", "new", "second")
    assert migrations.read_folder(MigrationFolder(app / "migrations"))[-1].sections() == ([added.sql], [])


def test_upgrades_only_add_to_what_was_released():
    with closing(apsw.Connection(":memory:")) as released, closing(apsw.Connection(":memory:")) as today:
        released.execute((FIRST_RELEASE / "migrations/0001_initial.sql").read_text())
        for each in KIT_OBJECTS:
            each.upgrade or today.execute(each.sql)
        kits = "SELECT name, sql FROM sqlite_master WHERE tbl_name GLOB '_sync_*' ORDER BY name"
        assert today.execute(kits).fetchall() == released.execute(kits).fetchall()
    assert STORAGE_FORMAT == 1
    assert {each.upgrade for each in KIT_OBJECTS} == {0, *UPGRADES}
    assert all(each.sql.startswith("CREATE ") for each in KIT_OBJECTS)


def test_a_delete_finds_every_table_that_holds_a_partitions_data():
    """It goes by the column `_sync_partition`."""
    tables = [each for each in KIT_OBJECTS if each.sql.startswith("CREATE TABLE")]
    shared = [each.name for each in tables if "_sync_partition TEXT" not in each.sql]
    assert shared == ["_sync_migrations", "_sync_tables", "_sync_schema"]


def test_the_new_code_serves_before_and_after(app):
    def turn_away_a_stray(name):
        stray = server.device(name)
        stray.epoch = "old999"
        with d1_cost(server) as cost, refused("sync.forbidden", 403):
            stray.commit(task("queued"))
        return cost["rows_read"]

    def lone_commit(row_id):
        assert device.commit(task(f"wake up for {row_id}")) == "applied"
        with d1_cost(server) as cost:
            assert device.commit(task(row_id)) == "applied"
        return cost["rows_written"]

    with Server(app, state=app / ".wrangler/state") as server:
        for name in ("acme", "one", "two"):
            assert server.device(name).commit(task("a")) == "applied"
        # A thousand tenants from the first release, and this one.
        server.sql(
            "WITH RECURSIVE n(i) AS (VALUES (0) UNION ALL SELECT i + 1 FROM n WHERE i < 999) "
            "INSERT INTO _sync_partitions "
            "(_sync_partition, epoch, rotated, counter, seq, horizon, created_at, active_at) "
            "SELECT 't' || i, 'old' || i, 0, 1, 0, 0, 0, 0 FROM n"
        )
        device = server.device("t5")
        before = lone_commit("before")
        assert (device.epoch, turn_away_a_stray("one") > 1000) == ("old5", True)
        assert UPGRADE in run(app, "doctor").stdout
        assert f"write {UPGRADE}" in run(app, "migrate", "plan").stdout
        held = json.loads(run(app, "migrate", "inspect", "--json").stdout)["DB"]
        assert (held["drift"], held["upgrades"]) == ([], [UPGRADE, SECOND, THIRD, FOURTH])

        run(app, "migrate", "new", "upgrade")
        assert server.migrate() == []
        assert turn_away_a_stray("two") < 20
        assert lone_commit("after") == before
        (step,) = server.sql(f"EXPLAIN QUERY PLAN {head.owner_of('').sql}", "", "")
        assert "_sync_untagged_epochs (epoch=?)" in step["detail"]
        assert json.loads(run(app, "migrate", "inspect", "--json").stdout)["DB"]["upgrades"] == []
