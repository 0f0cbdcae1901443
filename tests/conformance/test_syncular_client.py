"""Syncular's own client, unchanged, against the example app. It is not on npm, so these need a checkout."""

import json
import os
import shutil
import subprocess

import pytest

from support import ROOT
from support.rows import tasks
from support.servers import stored_ids

CHECKOUT = os.environ.get("SYNCULAR_CHECKOUT")
pytestmark = pytest.mark.skipif(
    not CHECKOUT or not shutil.which("bun"),
    reason="needs bun on PATH, and SYNCULAR_CHECKOUT to name a checkout in which `bun install` has run",
)


@pytest.fixture(params=["http", "socket"])
def trial(request, server, partition):
    columns = [{"name": each.name, "type": each.type, "nullable": each.nullable} for each in tasks.columns]
    table = {"name": "tasks", "primaryKey": "id", "scopes": ["project:{project_id}"], "columns": columns}
    settings = {
        "checkout": CHECKOUT,
        "url": server.url,
        "socket": request.param == "socket",
        "token": server.token("alice", partition, {"project_id": ["p"]}),
        "otherToken": server.token("alice", f"{partition}-other", {"project_id": ["p"]}),
        "schema": {"version": 1, "tables": [table]},
    }

    def run(name):
        command = ["bun", ROOT / "tests/conformance/syncular_client.ts", json.dumps({**settings, "trial": name})]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def test_it_converges_after_a_refused_edit(trial):
    assert trial("refusedEdit") == {
        "titles": {"changed": "second", "new": "second"},
        "rejections": ["task.title_too_long"],
    }


def test_it_converges_after_a_refused_edit_during_a_bootstrap(trial):
    assert trial("refusedEditInBootstrap") == {
        "titles": dict.fromkeys("abc", "first"),
        "rejections": ["task.title_too_long"],
    }


def test_it_reports_a_refused_second_edit_and_then_has_the_first_one_s_version(trial):
    assert trial("refusedSecondEdit") == {"reported": 1, "rows": [{"title": "first", "version": 1}]}


def test_its_outbox_waits_for_its_own_tenant(trial, server, partition):
    found = trial("tenantSwitch")
    assert (found["error"]["code"], "another partition" in found["error"]["message"]) == ("sync.forbidden", True)
    assert (found["meanwhile"], found["pending"]) == ({"pending": 1, "titles": {"queued": "private"}}, 0)
    assert [stored_ids(server, name, "tasks") for name in (partition, f"{partition}-other")] == [["queued"], []]
