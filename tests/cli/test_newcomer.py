"""The kit outside its checkout: installed, a new app, its dev server, its test and its deploy."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager

import httpx
import jwt
import pytest
from uv import find_uv_bin

from durable.project import toolchain
from durable.project.config import Project
from durable.testing import Device
from support import ROOT
from support.installing import environment, run
from support.projects import durable, examples
from support.rows import example_app, task
from support.servers import eventually


def install(folder, requirement):
    run(folder, find_uv_bin(), "venv", "--python", sys.executable, "env")
    run(
        folder,
        find_uv_bin(),
        "pip",
        "install",
        "--python",
        "env",
        "-c",
        ROOT / "constraints.txt",
        requirement,
        "pytest",
    )
    run(folder, folder / "env/bin/durable", "init", "My App")
    return folder / "env/bin", folder / "My App"


@contextmanager
def dev(programs, app):
    """Yields a client, and a function that gives all that the server has printed."""
    with (
        (app / "output").open("w") as output,
        subprocess.Popen(
            [programs / "durable", "dev", "--port", "0"], cwd=app, env=environment(), stdout=output, stderr=output
        ) as server,
    ):
        try:
            printed = (app / "output").read_text
            eventually(lambda: "Ready on" in printed() or server.poll() is not None, 120)
            assert "Ready on" in printed(), printed()
            url = printed().partition("Ready on ")[2].split()[0]
            headers = {
                "authorization": f"Bearer {run(app, programs / 'durable', 'token').strip()}",
                "connection": "close",
            }
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
                yield Device(http, example_app.schema, headers), printed
        finally:
            server.terminate()


def deploy(app):
    run(app, *toolchain.wrangler(), "deploy", "--dry-run", "--outdir", "out")
    shipped = [
        "entry.py",
        "python_modules/durable/runtime/edge.py",
        "python_modules/durable/runtime/console/index.html",
    ]
    assert [name for name in shipped if not (app / "out" / name).is_file()] == []
    assert not (app / "out/python_modules/durable/template").exists()


@pytest.mark.install
def test_from_a_wheel(kit_source, tmp_path):
    run(kit_source, find_uv_bin(), "build", "--wheel", "--out-dir", tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    programs, app = install(tmp_path, wheel)
    assert wheel.as_uri() in (app / "pyproject.toml").read_text()
    assert "VIRTUAL" not in (app / "migrations/0001_initial.sql").read_text()
    rules = app / "worker/app.py"
    original = rules.read_text()
    with dev(programs, app) as (device, printed):
        assert device.push([task("a")], [task("b", title="x" * 201)]).outcomes == ["applied", "task.title_too_long"]
        rules.write_text(original + "def (")
        eventually(lambda: f"{rules}, line {original.count(chr(10)) + 1}: SyntaxError" in printed())
        assert device.commit(task("c")) == "applied"
        rules.write_text(original + "\napp.validate_row(tasks)(lambda op: 1 / 0)\n")
        eventually(lambda: printed().count("Ready on") == 2, 120)
        assert device.commit(task("d")) == "sync.constraint_violation"
        eventually(lambda: f'File "{rules}", line {original.count(chr(10)) + 2}, in <lambda>\n' in printed())
        assert len(device.query("open_tasks", project_id="p")) == 2
    rules.write_text(original)
    assert "FIX" not in run(app, programs / "durable", "doctor")
    without_node = {**environment(), "PATH": "", "DURABLE_TOOLS": str(tmp_path / "unused")}
    assert "1 passed" in toolchain.run("run the app's test", [programs / "pytest"], app, without_node)
    deploy(app)


@pytest.mark.install
def test_from_a_git_url(kit_source, tmp_path):
    programs, app = install(tmp_path, f"git+{kit_source.as_uri()}")
    assert (
        f"git+file://localhost{kit_source}@{run(kit_source, 'git', 'rev-parse', 'HEAD').strip()} ;"
        in (app / "pyproject.toml").read_text()
    )
    with dev(programs, app) as (device, _):
        assert device.commit(task("a")) == "applied"
    (app / "worker/auth.py").write_text("authenticate = lambda request, env: None")
    (app / "tests/test_faults.py").write_text(FAULT_TEST)
    for flags in ([], ["--workerd"]):
        assert "2 passed" in run(app, programs / "pytest", *flags)
    shutil.rmtree(tmp_path / "env")  # As on a colleague's machine, where the build must install the kit.
    deploy(app)


FAULT_TEST = """
import pytest
from durable.testing import SyncError, upsert
from schema import Note, notes

def test_a_lost_reply(sync_partition):
    alice = sync_partition.device()
    note = upsert(notes, Note("n", "p", "title", attachment=alice.upload(b"file")))
    sync_partition.inject("after", match="INSERT INTO _sync_results")
    with pytest.raises(SyncError, match="send it again"):
        alice.commit(note, commit_id="once")
    sync_partition.evict()
    assert alice.commit(note, commit_id="once") == "cached"
    alice.subscribe(notes, project_id="p")
    alice.sync()
    assert alice.rows(notes) == sync_partition.rows(notes) != {}
"""


@pytest.fixture
def app(tmp_path):
    assert durable(tmp_path, "init", "app").exit_code == 0
    return tmp_path / "app"


def test_init_overwrites_nothing(app):
    done = durable(app.parent, "init", "app")
    assert (done.exit_code, done.output) == (1, f"Error: {app} exists, and is no empty folder\n")
    assert durable(app, "init", "wrangler.toml/inside").output.count("\n") == 1


def test_a_new_app_has_the_settings_of_the_example(app):
    ours, new = (Project(folder).config.written for folder in (ROOT, app))
    assert {key for key in ours | new if ours.get(key) != new.get(key)} == {
        "name",
        "build",
        "d1_databases",
        "r2_buckets",
    }
    assert ".dev.vars" in (app / ".gitignore").read_text().split()


@pytest.mark.slow
def test_a_new_app_is_tidy_and_well_typed(app, tmp_path):
    ruff = ["ruff", "check", "--no-cache", "--config", ROOT / "pyproject.toml", "--ignore", "I", "worker", "tests"]
    mypy = ["mypy", "--strict", "--cache-dir", tmp_path, "."]
    for command in (ruff, mypy):
        done = subprocess.run([sys.executable, "-m", *command], cwd=app, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout


@pytest.mark.workerd
def test_the_example_can_be_replaced(app):
    (app / "worker/schema.py").unlink()
    (app / "worker/app.py").write_text(examples("README.md")[0])
    (app / "migrations/0001_initial.sql").unlink()
    assert durable(app, "migrate", "new", "initial").exit_code == 0
    lines = durable(app, "doctor").stdout.splitlines()
    assert {"ok   Worker: starts", "ok   deploy: wrangler's dry run passes", "ok   advice: none"} <= set(lines)


EXPORT = '[exports.Partition]\ntype = "durable-object"\nstorage = "sqlite"'
OLDER_STYLE = '[[migrations]]\ntag = "v1"\nnew_classes = ["Counter"]'


@pytest.mark.parametrize(
    ("file", "old", "new", "check", "fix"),
    [
        ("worker/entry.py", "runtime.Edge", "runtime.Egde", "Worker", "worker/entry.py, line 11: AttributeError"),
        ("worker/auth.py", '("SYNC_JWT_SECRET")', '(secret_variable="MINE")', "secret", "MINE is not set"),
        ("wrangler.toml", "2026-10-01", "2025-01-01", "compatibility date", "from 2026-09-08"),
        ("wrangler.toml", "2026-10-01", "2099-01-01", "compatibility date", "from 2026-09-08"),
        ("wrangler.toml", "[[r2_buckets]]", "[[other]]", "bindings", "[[r2_buckets]]"),
        ("wrangler.toml", '"PARTITION"', '"TENANT"', "bindings", "nothing is bound as PARTITION"),
        ("wrangler.toml", "[exports.Partition]", "[exports.Other]", "bindings", "[exports.Partition]"),
        (
            "wrangler.toml",
            EXPORT,
            OLDER_STYLE,
            "bindings",
            '[[migrations]] tag = "v2" new_sqlite_classes = ["Partition"]',
        ),
        ("wrangler.toml", "[vars]", "[secrets]\n[vars]", "secret", "add it to secrets.required"),
        ("wrangler.toml", "[vars]", '[assets]\ndirectory = "absent"\n[vars]', "deploy", "absent"),
        (".dev.vars", "SYNC_JWT_SECRET", "OTHER", "secret", "durable dev"),
        (".dev.vars", "=", "=short\n#", "secret", "32 characters"),
        ("worker/auth.py", 'hs256("SYNC_JWT_SECRET")', 'jwks("https://id.example")', "secret", "SYNC_JWT_ISSUER"),
        ("worker/schema.py", '"project_id", "priority"', '"priority"', "app", "durable migrate new"),
    ],
)
@pytest.mark.workerd
def test_doctor_says_how_to_fix_it(app, file, old, new, check, fix):
    (app / file).write_text((app / file).read_text().replace(old, new))
    done = durable(app, "doctor", "--json")
    faults = {each["check"]: each["detail"] for each in json.loads(done.stdout) if not each["ok"]}
    assert (done.exit_code, set(faults), fix in faults[check]) == (1, {check, "migrations"}, True)
    assert "durable migrate apply" in faults["migrations"]


def test_doctor_reports_what_wrangler_refuses_in_its_usual_form(app):
    (app / "wrangler.toml").write_text((app / "wrangler.toml").read_text().replace('"python_workers"', ""))
    done = durable(app, "doctor", "--json")
    found = {each["check"]: each["ok"] for each in json.loads(done.stdout)}
    assert (done.exit_code, found) == (1, {"Node": True, "compatibility date": False})


def test_token(app):
    printed = durable(app, "token", "--actor", "é", "--scope", "project_id=a=b", "--scope", "project_id=c").output
    claims = jwt.decode(printed.strip(), Project(app).variables()["SYNC_JWT_SECRET"], ["HS256"])
    assert (claims["sub"], claims["partition"], claims["scopes"]) == ("é", "demo", {"project_id": ["a=b", "c"]})
    for arguments in (["--scope", "nope=1"], ["--scope", "project_id"], ["--actor", ""]):
        done = durable(app, "token", *arguments)
        assert (done.exit_code, done.output.count("\n")) == (1, 1)
