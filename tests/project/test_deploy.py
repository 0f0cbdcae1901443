"""What wrangler would upload, and the commands that a newcomer runs first."""

import shutil
import subprocess
import sys
import tomllib

import httpx
import pytest

from durable.project import toolchain, upload
from durable.project.config import Project
from durable.project.errors import ProjectError
from support import ROOT


@pytest.mark.workerd
def test_the_upload_holds_the_kit_and_no_tests(tmp_path):
    stray = ROOT / "python_modules/tests/left_by_another_tool.py"
    stray.parent.mkdir(parents=True, exist_ok=True)
    stray.write_text("")
    command = [*toolchain.wrangler(), "deploy", "--dry-run", "--outdir", tmp_path]
    toolchain.run("run wrangler", command, ROOT, toolchain.environment())
    uploaded = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file()} - {"README.md"}
    assert uploaded == upload.files(Project(ROOT)).keys()  # So the harness runs what is deployed.
    modules = {name.removeprefix("python_modules/") for name in uploaded}
    assert {"entry.py", "app.py", "durable/runtime/edge.py", "workers/__init__.py", "msgspec/__init__.py"} <= modules
    assert not [name for name in modules if "test" in name or "bench" in name or name.startswith("httpx")]
    packages = {name.split("/")[1] for name in modules if name.startswith("durable/") and name.count("/") > 1}
    assert packages == {"app", "auth", "partition", "permissions", "protocol", "runtime", "schema", "storage"}


def test_the_sdk_is_pinned():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert any(line.startswith("workers-runtime-sdk==") for line in dependencies)


def test_only_the_runtime_imports_the_platform():
    script = "import sys, durable.partition.partition; print(*{'js', 'workers', 'httpx', 'click'} & {*sys.modules})"
    assert toolchain.run("import the kit", [sys.executable, "-c", script]).strip() == ""


@pytest.fixture
def checkout(tmp_path):
    for name in ("worker", "migrations"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "wrangler.toml", tmp_path)
    return tmp_path


@pytest.mark.workerd
def test_dev_serves_and_its_demo_plays(checkout):
    durable = [sys.executable, "-m", "durable"]
    (checkout / ".dev.vars").write_text("SYNC_CORS_ORIGINS=https://file.example")
    (first_releases := checkout / "data/v3/do/app-Partition").mkdir(parents=True)
    options = ["--port", "0", "--state", "data", "--var", "SYNC_CORS_ORIGINS=https://flag.example", "--d1-latency", "1"]
    with subprocess.Popen([*durable, "dev", *options], cwd=checkout, stdout=subprocess.PIPE, text=True) as dev:
        try:
            url = dev.stdout.readline().strip().removeprefix("Ready on ")
            dev.stdout.readline()
            name, *pasted = dev.stdout.readline().split()
            played = toolchain.run("play the demo", [*durable, *pasted], checkout)
            with httpx.Client(base_url=url, trust_env=False) as http:
                totals = http.get("/__dev/d1").json()
                preflight = http.options("/sync", headers={"origin": "https://flag.example"})
            busy = subprocess.run(
                [*durable, "dev", "--port", url.rpartition(":")[2]], cwd=checkout, capture_output=True
            )
        finally:
            dev.terminate()
    assert (dev.returncode, name, url.startswith("http://127.0.0.1:")) == (0, "durable", True)
    outcomes = [line.rpartition("  ")[2] for line in played.splitlines()]
    assert outcomes[:5] == ["applied", "['Buy milk']", "applied", "sync.version_conflict", "task.event_required"]
    assert outcomes[5:] == ["['Buy oat milk']"] * 2
    assert list(totals) == ["calls", "statements", "rows_read", "rows_written"] and all(totals.values())
    assert preflight.headers["access-control-allow-origin"] == "https://flag.example"
    assert busy.returncode == 1 and busy.stderr.startswith(b"Error: cannot listen on port")
    assert len(Project(checkout).variables()["SYNC_JWT_SECRET"]) >= 40
    assert any(len(path.stem) == 64 for path in first_releases.glob("*.sqlite"))
    with pytest.raises(httpx.ConnectError):
        httpx.get(url, trust_env=False)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-8", "\n")])
def test_settings_files_may_come_from_any_editor(checkout, encoding, newline):
    (checkout / ".dev.vars").write_text('SYNC_JWT_SECRET="a$b${c}"\nOTHER=é\n', encoding, newline=newline)
    (checkout / "wrangler.toml").write_text((ROOT / "wrangler.toml").read_text(), encoding, newline=newline)
    assert Project(checkout).variables() == {
        **Project(ROOT).wrangler["vars"],
        "SYNC_JWT_SECRET": "a$b${c}",
        "OTHER": "é",
    }


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_a_settings_file_in_another_encoding_is_named(checkout, encoding):
    (checkout / ".dev.vars").write_text("OTHER=é\n", encoding)
    with pytest.raises(ProjectError, match=r'"\.dev\.vars" is not UTF-8'):
        Project(checkout).variables()


def test_a_mistake_in_the_app_names_its_line(checkout):
    path = checkout / "worker/schema.py"
    path.write_text(path.read_text().replace('"project_id", "priority")', '"project_id", "urgency")'))
    with pytest.raises(
        ProjectError, match=r"schema.py, line \d+: SchemaError: table 'tasks': .* unknown column 'urgency'"
    ):
        Project(checkout).load_app()
