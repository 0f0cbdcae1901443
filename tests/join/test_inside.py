"""A Python Worker joins, and is then served whole."""

import json
import shutil

import httpx
import pytest

from durable.project.config import Project
from durable.testing import Device, Server, upsert
from support import ROOT
from support.admin import ADMIN_SECRET
from support.projects import contents, durable, write
from support.servers import eventually

SHOP = ROOT / "tests/apps/shop"


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    folder = shutil.copytree(SHOP, tmp_path_factory.mktemp("joined") / "shop")
    (folder / ".env").write_text("SHOP_KEY=secret")
    done = durable(folder, "join", "--yes", "--database", "DB")
    assert done.exit_code == 0, done.output
    return folder, done.stdout


@pytest.fixture(scope="module")
def shop(joined):
    folder = joined[0]
    with Server(folder, state=folder / ".wrangler/state", variables={"SYNC_ADMIN_SECRET": ADMIN_SECRET}) as server:
        assert server.migrate("DB") == []
        yield server


def test_it_shows_what_it_adds_and_changes_only_the_configuration(joined):
    folder, shown = joined
    before, after = contents(SHOP), contents(folder)
    assert [name for name in before if before[name] != after[name]] == ["wrangler.jsonc"]
    assert all(comment in after["wrangler.jsonc"] for comment in (b"// A Python", b", // Its own", b"}, // The ORM's"))
    assert all(line in shown for line in ("sync_entry.py", '+  "main": "src/sync_entry.py"', "runs on Python 3.14"))
    project = Project(folder)
    assert project.wrangler["migrations"][1:] == [{"tag": "v2", "new_sqlite_classes": ["SyncPartition"]}]
    assert project.variables().keys() >= {"SHOP_KEY", "SYNC_JWT_SECRET"} and after[".env"] == b"SHOP_KEY=secret"
    again = durable(folder, "join")
    assert (again.exit_code, "Nothing to change" in again.stdout, contents(folder)) == (0, True, after)


def test_sync_lies_beside_its_routes_and_in_its_database(shop):
    notes = shop.app.schema.tables["synced_notes"]
    with httpx.Client(base_url=f"{shop.url}/api/sync", trust_env=False) as http:
        device = Device(http, shop.app.schema, shop.device("acme").headers)
        assert device.commit(upsert(notes, notes.row("n1", "t", "Hello"))) == "applied"
        shop.evict("acme")
        assert device.commit(upsert(notes, notes.row("n2", "t", " "))) == "note.empty"
        device.upload(b"photo")
    assert len(shop.r2_objects("acme")) == 1
    both = "SELECT text, name, (SELECT group_concat(name) FROM d1_migrations) AS theirs FROM synced_notes, products"
    assert shop.sql(both, database="DB") == [{"text": "Hello", "name": "tea", "theirs": "0000_products.sql"}]


def test_the_rest_of_the_worker_is_served(shop):
    def get(path):
        return shop.http.get(path).text.removeprefix("hello ")

    paths = ["/", "/product/", "/session/", "/count/a", "/count/a", "/price/coffee"]
    assert list(map(get, paths)) == ["<h1>Shop</h1>\n", "tea", "tea", "1", "2", "6"]
    get("/job/pack"), get("/flow/"), shop.scheduled("0 3 * * *")
    eventually(lambda: [get(f"/cache/{key}") for key in ("job", "flow", "cron")] == ["pack", "ran", "0 3 * * *"])
    assert shop.http.get("/__dev/d1", headers={"sec-fetch-mode": "navigate"}).json()["calls"] > 0


def test_a_fetch_that_takes_no_request_goes_on_working(joined, tmp_path):
    folder = shutil.copytree(joined[0], tmp_path / "shop", ignore=shutil.ignore_patterns(".wrangler", "python_modules"))
    with (folder / "src/shop.py").open("a") as source:
        source.write("Default.fetch = lambda self: Response('bare')")
    with Server(folder) as server:
        assert (server.http.post("/any").text, server.http.post("/api/sync/sync").status_code) == ("bare", 401)


def test_what_cannot_run_here_is_named(shop):
    notes = [line for line in shop.log().splitlines() if line.startswith("Note: ")]
    assert {line.split()[1] for line in notes} == {"AI", "BROWSER", "POSTGRES", "MAIL"}
    assert [shop.http.get(path).status_code for path in ("/ai/model", "/mail/")] == [500, 503]


def test_native_code_gets_no_entropy_at_import(shop):
    assert "Entropy call failed" in shop.log() and 'shop.py", line 6' in shop.log()


def test_the_smoke_test_passes_and_leaves_nothing(shop, monkeypatch, tmp_path):
    def smoke(*more):
        done = durable(tmp_path, "smoke", "--url", f"{shop.url}/api/sync", *more)
        return done.exit_code, [line.partition(":")[0] for line in done.stdout.splitlines()], done.output

    def partitions():
        return shop.sql("SELECT _sync_partition FROM _sync_partitions")

    monkeypatch.setenv("SYNC_ADMIN_SECRET", ADMIN_SECRET)
    monkeypatch.setenv("SYNC_JWT_SECRET", shop._variables["SYNC_JWT_SECRET"])
    token = shop.token("ann", "acme", {"team_id": ["*"]})
    assert "is not for the partition" in smoke("--token", token, "--partition", "scratch")[2]
    assert "would delete it" in smoke("--token", token, "--partition", "acme")[2]
    before = partitions()
    steps = ["sign-in", "blob", "commit and socket", "replay", "rejection", "timings", "clean-up"]
    assert smoke("--partition", "scratch")[:2] == (0, [f"ok   {step}" for step in steps])
    status, lines, output = smoke("--table", "synced_notes", "--row", '{"text": ""}')
    assert (status, lines[-2:], "note.empty" in output) == (1, ["FIX  commit and socket", "ok   clean-up"], True)
    assert (partitions(), shop.r2_objects("scratch")) == (before, {})


WORKER = {
    "name": "a",
    "main": "src/a.py",
    "compatibility_date": "2026-10-01",
    "compatibility_flags": ["python_workers"],
}
DEFAULT = "from workers import WorkerEntrypoint\nclass Default(WorkerEntrypoint): pass\n"


@pytest.mark.parametrize(
    ("settings", "files", "flags", "cause"),
    [
        ({}, {"src/a.py": "async def on_fetch(request): pass"}, [], "no class Default"),
        ({"env": {"b": {"main": "src/b.py"}}}, {}, [], "different modules as main"),
        ({}, {"python_modules/copied.py": ""}, [], "a build would replace them"),
        ({}, {"src/sync.py": ""}, [], "choose another with --into"),
        ({}, {"pyproject.toml": "[tool.poetry]"}, [], "does not list its dependencies"),
        ({}, {}, ["--database", "DB"], "binds no D1 database as DB"),
        ({"d1_databases": [{"binding": "DB"}]}, {}, ["--database", "DB"], "no database_name or database_id"),
        ({"kv_namespaces": [{"binding": "SYNC_DB"}]}, {}, [], "SYNC_DB assigned to"),
        (
            {"d1_databases": [{"binding": "DB", "migrations_dir": ".", "migrations_pattern": "**/*.sql"}]},
            {},
            [],
            "would take the kit's files",
        ),
        ({}, {"src/a.py": "import absent\n" + DEFAULT}, [], "no module 'absent'"),
        (
            {"assets": {"directory": "unbuilt"}},
            {"python_modules/.synced": "", "python_modules/own/a.py": ""},
            [],
            "unbuilt",
        ),
        ({"main": "a.js", "assets": {"directory": "."}}, {}, [], "published as static assets"),
        ({"main": "a.js", "services": [{"binding": "SYNC", "service": "b"}]}, {}, [], "bound to b already"),
        ({"main": None, "pages_build_output_dir": "dist"}, {}, [], "Pages project"),
        ({"usage": {"model": 1}, "legacy_env": False}, {}, [], "legacy_env"),
    ],
)
def test_a_project_that_cannot_join_is_told_why_and_left_as_it_was(tmp_path, settings, files, flags, cause):
    config = {key: value for key, value in (WORKER | settings).items() if value is not None}
    write(tmp_path, {"wrangler.json": json.dumps(config), "src/a.py": DEFAULT, **files})
    before = contents(tmp_path), sorted(tmp_path.glob("[!.]*/**"))
    done = durable(tmp_path, "join", "--yes", *flags)
    assert (done.exit_code, cause in done.stderr) == (1, True), done.output
    assert (contents(tmp_path), sorted(tmp_path.glob("[!.]*/**"))) == before


@pytest.mark.parametrize(("flags", "status"), [(["--dry-run"], 0), ([], 1)])
def test_nothing_is_written_without_consent(tmp_path, flags, status):
    write(tmp_path, {"wrangler.json": json.dumps(WORKER | {"build": {"command": "make"}}), "src/a.py": DEFAULT})
    before = contents(tmp_path)
    done = durable(tmp_path, "join", *flags)
    assert (done.exit_code, "make && (python3 sync_build.py" in done.stdout, contents(tmp_path)) == (
        status,
        True,
        before,
    )
