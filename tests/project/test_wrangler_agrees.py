"""For each way to set a project up, the kit sees what wrangler's own command line sees."""

import json
import os
import re
import subprocess
import sys

import httpx
import pytest

from durable.migrate import applying
from durable.migrate.targets import open_target
from durable.project import bundle, toolchain, upload, wrangler
from durable.project.config import Configuration, Project
from durable.project.errors import ProjectError
from durable.project.source import Source, nearest_config
from support import ROOT
from support.projects import durable, wrangler_dev, write

BASE = {"name": "a", "main": "src/a.py", "compatibility_date": "2026-10-01", "compatibility_flags": ["python_workers"]}
TOML = 'name = "t"\nmain = "t.py"\ncompatibility_flags = ["python_workers"]\n[[d1_databases]]\nbinding = "DB"\n'


def config(database=(), **more):
    return json.dumps({**BASE, "d1_databases": [{"binding": "DB", "database_name": "top", **dict(database)}], **more})


def sql(*names):
    return {name: f"CREATE TABLE IF NOT EXISTS ran (name); INSERT INTO ran VALUES ('{name}');" for name in names}


STAGING = {
    "main": "src/b.py",
    "vars": {"SYNC_DATABASES": "ONE"},
    "d1_databases": [
        {"binding": "DB", "database_id": "other"},
        {"binding": "ONE", "database_id": "1", "preview_database_id": "2", "migrations_dir": "./own\\sql/"},
    ],
}
NESTED = {"migrations_dir": "orm", "migrations_pattern": "orm/*/{migration,up}.sql", "migrations_table": "history"}
ODD = [
    "10_b.sql",
    "9_a.sql",
    "z.sql",
    "0009-c.sql",
    "Z.sql",
    ".hidden.sql",
    "upper.SQL",
    "deep/1.sql",
    "folder.sql/2.sql",
]
SETUPS = {
    "jsonc from Windows beside a toml": (
        {
            "wrangler.jsonc": "\ufeff// Ours\r\n" + config({"database_id": "j"})[:-1] + ",\r\n}",
            "wrangler.toml": TOML,
            **sql(*(f"migrations/{name}" for name in ODD)),
        },
        "src",
        None,
    ),
    "json below a toml, with an ORM's folders": (
        {
            "wrangler.toml": TOML,
            "inner/wrangler.json": config(NESTED),
            **sql("inner/orm/2_b/up.sql", "inner/orm/10_a/migration.sql", "inner/orm/2_b/down.sql", "inner/orm/1.sql"),
        },
        "inner",
        None,
    ),
    "an environment": ({"wrangler.json": config(env={"staging": STAGING}), **sql("own/sql/1.sql")}, ".", "staging"),
    "a toml below a jsonc, whose .env names an environment": (
        {
            "wrangler.jsonc": config(env={"staging": STAGING}),
            "inner/wrangler.toml": TOML,
            "inner/.env": "CLOUDFLARE_ENV=staging",
            **sql("own/sql/1.sql", "inner/migrations/1.sql"),
        },
        "inner",
        None,
    ),
}


@pytest.mark.parametrize(("files", "cwd", "env"), SETUPS.values(), ids=SETUPS)
def test_the_same_database_files_and_record(tmp_path, files, cwd, env):
    write(tmp_path, {"src/a.py": "", **files})
    project = Project(Configuration(tmp_path / cwd, env))
    (database,) = project.databases
    command = ["d1", "migrations", "apply", database.binding, "--local", *(["--env", env] if env else [])]
    wrangler.Command(command, tmp_path / cwd).check("apply")
    with open_target(project, remote=False, state=None) as target:
        ours, held = applying.status(target, database)
        (ran,) = target.batch(database.binding, ["SELECT name FROM ran ORDER BY rowid"])
    assert [tmp_path / row["name"] for row in ran] == [file.path for file in ours]
    assert list(held.applied) == [file.name for file in ours]
    without_node = Source.read(project.config.path, project.config.env)
    assert (without_node.main, without_node.migrations) == (project.main, project.migrations)
    assert bool(project.config.warnings) == (nearest_config(tmp_path / cwd) != project.config.path)


def test_a_command_names_the_database_of_its_environment(tmp_path, monkeypatch):
    write(tmp_path, {"wrangler.json": config(env={"staging": STAGING, "bare": {}}), **sql("own/sql/1.sql")})
    monkeypatch.setenv("CLOUDFLARE_ENV", "staging")
    done = durable(tmp_path, "migrate", "apply")
    assert "the local database ONE (2) of the environment staging of wrangler.json" in done.stderr
    assert done.stdout == "Applied 1.sql to ONE\nNo migration is pending.\n"
    for env, cause in (("bare", "an environment inherits no bindings"), ("stage", 'with name "stage"')):
        done = durable(tmp_path, "migrate", "apply", "--env", env)
        assert (done.exit_code, cause in done.stderr) == (1, True), done.output


def test_with_config_the_environment_still_comes_from_the_current_folder(tmp_path):
    write(tmp_path, {"api/wrangler.json": config(env={"staging": STAGING}), ".env": "CLOUDFLARE_ENV=staging"})
    assert "staging" in durable(tmp_path, "migrate", "reindex", "--config", tmp_path / "api/wrangler.json").stderr


def test_a_new_migration_is_one_that_the_pattern_selects(tmp_path):
    app = (ROOT / "durable/join/template/schema.py.txt").read_text() + "from durable import App\napp = App(schema)"
    write(tmp_path, {"wrangler.json": config(NESTED), "src/app.py": app, **sql("orm/20260101_a/up.sql")})
    assert "20260102_sync/migration.sql" in durable(tmp_path, "migrate", "new", "sync").stdout
    assert durable(tmp_path, "migrate", "check").exit_code == 0


SHOW = "export default { fetch: (_, env) => Response.json(env) }"
VARIABLES = {
    ".env alone": (
        {".env": "\ufeffA=a\r\nB=${A}b\r\nC=1", ".env.staging": "export C='é' # no", ".env.other": "D=d"},
        {},
        ".env.local",
    ),
    ".dev.vars, and required secrets": (
        {".dev.vars": "A=plain", ".dev.vars.staging": 'A="${a}\\n"\r\nV=over\r\nB=b', ".env": "C=c"},
        {"secrets": {"required": ["A", "C", "SYNC_JWT_SECRET"]}},
        ".dev.vars.staging",
    ),
}


@pytest.mark.parametrize(("files", "more", "secrets"), VARIABLES.values(), ids=VARIABLES)
def test_the_same_variables(tmp_path, files, more, secrets):
    staging = {"vars": {"V": "v", "LIST": [1]}, "d1_databases": [{"binding": "DB"}], **more}
    write(tmp_path, {"wrangler.json": config(vars={"TOP": "t"}, env={"staging": staging}), "show.js": SHOW, **files})
    project = Project(Configuration(tmp_path, "staging"))
    before = project.variables()
    project.ensure_secret()
    assert "SYNC_JWT_SECRET" in (tmp_path / secrets).read_text()
    write(tmp_path, {"wrangler.json": config(main="show.js", compatibility_flags=[], env={"staging": staging})})
    with wrangler_dev(tmp_path, "--env=staging") as url:
        theirs = httpx.get(url, trust_env=False, timeout=60).json()
    del theirs["DB"]
    assert theirs == project.variables() == {**before, "SYNC_JWT_SECRET": theirs["SYNC_JWT_SECRET"]}


def test_the_same_upload_under_rules_and_exclusions(tmp_path):
    rules = [{"type": "Data", "globs": ["**/*.json"], "fallthrough": True}, {"type": "Text", "globs": ["**/*.md"]}]
    files = ["src/a.py", "src/deep/b.py", "src/c.json", "src/d.md", "src/e.txt", "src/f.bin", "src/g.csv", "h.py"]
    write(tmp_path, dict.fromkeys(files, "") | {"src/app.py": (ROOT / "tests/apps/brief.py").read_text()})
    write(tmp_path, {"wrangler.json": config(rules=rules, python_modules={"exclude": ["**/*.pyi", "jwt/**"]})})
    bundle.build(project := Project(tmp_path))
    wrangler.Command(["deploy", "--dry-run", "--outdir=out"], tmp_path).check("deploy", offline=True)
    uploaded = {
        path.relative_to(tmp_path / "out").as_posix() for path in (tmp_path / "out").rglob("*") if path.is_file()
    }
    assert uploaded - {"README.md"} == upload.files(project).keys() > {"c.json", "d.md", "f.bin"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (config().encode("utf-16"), "UTF-16"),
        (config()[:-1], r"wrangler.json, line 1: CloseBraceExpected"),
        (config(compatibility_flags=[]), "python_workers"),
        (config(migrations=[{"tag": "v1"}], exports={"A": {"type": "durable-object", "storage": "sqlite"}}), "exports"),
        (config({"migrations_pattern": "migrations/*.sql"}), "must start with its migrations_dir"),
        (config(main="a.ts"), "not a Python Worker's"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_what_wrangler_refuses_is_refused_by_name(tmp_path, text, cause):
    write(tmp_path, {"wrangler.json": text})
    with pytest.raises(ProjectError, match=cause):
        Project(tmp_path)


def test_settings_that_lead_to_unknown_databases_are_named(tmp_path):
    previews = {"d1_databases": [{"binding": "DB", "database_id": "p"}]}
    files = {"wrangler.json": config(previews=previews, keep_vars=True), "dist/wrangler.json": "{}"}
    write(tmp_path, {**files, ".wrangler/deploy/config.json": '{"configPath": "../../dist/wrangler.json"}'})
    project = Project(tmp_path)
    assert [re.search("`(.*?)`", each)[1] for each in project.unreached()] == ["previews", "keep_vars"]
    assert "deploy with --config" in project.config.warnings[0]


@pytest.mark.workerd
def test_the_manual_accounts_for_every_key_of_wranglers_schema():
    schema = json.loads((toolchain.node_modules() / "wrangler/config-schema.json").read_text())
    keys = schema["definitions"]["RawConfig"]["properties"]
    listed = set(re.findall("`([^`\n]+)`", (ROOT / "docs/configuration.md").read_text()))
    assert {*keys, *keys["d1_databases"]["items"]["properties"]} - listed == set()


def test_output_is_utf8_and_arguments_are_taken_as_typed_on_windows(tmp_path):
    """Windows gives a pipe its own code page, and click expands arguments where os.name says so."""
    script = "import os, types, click.core, durable.cli as cli\n"
    script += "click.core.os = types.SimpleNamespace(**{**vars(os), 'name': 'nt'})\ncli.main()"
    (tmp_path / "other").touch()
    command = [sys.executable, "-c", script, "init", "*"]
    done = subprocess.run(
        [*command[:-1], "ō*"], cwd=tmp_path, env={**os.environ, "PYTHONIOENCODING": "cp1252"}, capture_output=True
    )
    assert "ō*" in done.stdout.decode()
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0
    assert (tmp_path / "*/wrangler.toml").exists()
