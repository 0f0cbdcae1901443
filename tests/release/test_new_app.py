"""An app as a release's `durable init` wrote it, under today's kit."""

import shutil
import subprocess
import sys

import pytest

from durable.project.config import Project
from durable.testing import Server
from release.deployment import durable
from support.rows import note, task, tasks


def run(app, *arguments):
    return subprocess.check_output([sys.executable, *arguments], cwd=app, text=True)


@pytest.mark.parametrize("migrated", [False, True], ids=["as it is", "after migrate new"])
def test_it_builds_passes_its_checks_and_syncs(record, tmp_path, migrated):
    app = shutil.copytree(record / "myapp", tmp_path / "myapp")
    (app / ".dev.vars").write_text(f"SYNC_JWT_SECRET={'s' * 40}")
    with Server(app, state=app / ".wrangler/state") as server:
        device = server.device("acme")
        assert device.commit(task("a"), note("n", attachment=device.upload(b"file"))) == "applied"
        if migrated:
            assert "0002_upgrade.sql" in durable(app, "migrate", "new", "upgrade")
            assert server.migrate() == []
        assert device.command("complete_task", id="a")["status"] == "applied"
        device.subscribe(tasks, project_id="p")
        device.sync()
        assert [row.done for row in device.rows(tasks).values()] == [True]
    durable(app, "migrate", "check")
    released = (record / "myapp/migrations").iterdir()
    assert all((app / "migrations" / file.name).read_bytes() == file.read_bytes() for file in released)
    report = durable(app, "doctor")
    assert all(setting in report for setting in ("code_update_strategy", "redact_query_string", "invocation_logs"))
    checks = [line.partition(":")[0] for line in report.splitlines()]
    wanted = [line.partition(":")[0] for line in (record / "doctor.txt").read_text().splitlines()]
    assert [check for check in checks if check in wanted] == wanted
    assert "1 passed" in run(app, "-m", "pytest", "-p", "no:cacheprovider")
    run(app, "build.py")
    assert (Project(app).modules / "durable/runtime/edge.py").exists()
