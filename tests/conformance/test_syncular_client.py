"""Syncular's own client, unchanged, against the example app. It is not on npm, so these need a checkout."""

import json
import os
import shutil
import subprocess

import pytest

from durable.testing import Server
from operated import posts
from support import ROOT
from support.admin import ADMIN_SECRET
from support.projects import durable, make_project
from support.rows import tasks
from support.servers import stored_ids

CHECKOUT = os.environ.get("SYNCULAR_CHECKOUT")
pytestmark = pytest.mark.skipif(
    not CHECKOUT or not shutil.which("bun"),
    reason="needs bun on PATH, and SYNCULAR_CHECKOUT to name a checkout in which `bun install` has run",
)


def described(table):
    columns = [{"name": each.name, "type": each.type, "nullable": each.nullable} for each in table.columns]
    return {
        "name": table.name,
        "primaryKey": "id",
        "scopes": [each.pattern for each in table.scopes],
        "columns": columns,
    }


@pytest.fixture(params=["http", "socket"])
def trial(request, server, partition):
    settings = {
        "checkout": CHECKOUT,
        "url": server.url,
        "socket": request.param == "socket",
        "token": server.token("alice", partition, {"project_id": ["p"]}),
        "otherToken": server.token("alice", f"{partition}-other", {"project_id": ["p"]}),
        "schema": {"version": 1, "tables": [described(tasks)]},
    }

    return lambda name: run_trial(name, settings)


def run_trial(name, settings):
    command = ["bun", ROOT / "tests/conformance/syncular_client.ts", json.dumps({**settings, "trial": name})]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("socket", [False, True])
def test_it_keeps_its_outbox_through_a_suspension_an_undo_and_a_move(operated, partition, socket):
    settings = {
        "checkout": CHECKOUT,
        "url": operated.url,
        "socket": socket,
        "token": operated.token("alice", partition, {"project_id": ["p"]}),
        "schema": {"version": 1, "tables": [described(posts)]},
        "admin": {"partition": partition, "secret": ADMIN_SECRET},
    }
    assert run_trial("operated", settings) == {
        "meanwhile": {"error": ["sync.rate_limited", True], "pending": 1, "titles": ["spoilt", "pending"]},
        "titles": ["good", "good", "pending"],
        "pending": 0,
        "server": {"isMoved": True, "isSameEpoch": True, "seq": 4},
    }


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


def test_its_generator_and_client_take_the_whole_data_model(tmp_path):
    folder, generated = make_project(tmp_path, (ROOT / "tests/apps/depot.py").read_text()), tmp_path / "web"
    assert durable(folder, "migrate", "export", generated).exit_code == 0
    for command in (["migrations", "baseline"], ["generate"]):
        subprocess.run(
            ["bun", f"{CHECKOUT}/packages/typegen/src/cli.ts", *command, "--manifest-dir", generated], check=True
        )
    with Server(folder) as server:
        token = server.token("alice", "tenant", {"team": ["a", "b"]})
        settings = {"checkout": CHECKOUT, "url": server.url, "token": token, "generated": str(generated)}
        command = ["bun", ROOT / "tests/conformance/data_model.ts", json.dumps(settings)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    stored = {"title": "Old", "due": "2026-01-02T03:04:05.000Z", "day": "2026-02-28", "price": "12.50"}
    assert json.loads(done.stdout) == {
        "older": [{**stored, "views": str(2**63 - 1), "tags": '["x"]', "number": 1, "stamped": 1}],
        "rejections": [["sync.invalid_request", {"fieldPaths": ["day"], "reason": "invalid_value"}]],
        "newer": [{"summary": "Old", "rank": 3, "amount": "0.10"}],
        "bootstrapped": [[{"title": "Old"}], 5000, 5000],
        "moved": [0, 5001],
        "deleted": 0,
    }


@pytest.fixture(scope="module")
def waiting_clinic(tmp_path_factory):
    source = (ROOT / "tests/apps/clinic.py").read_text() + "\napp = make(expand_mine=True, wait_for_access=True)\n"
    with Server(make_project(tmp_path_factory.mktemp("clinic"), source)) as server:
        yield server


@pytest.mark.parametrize("socket", [False, True])
def test_it_follows_access_and_never_gets_a_hidden_column(waiting_clinic, partition, socket):
    server = waiting_clinic
    settings = {
        "checkout": CHECKOUT,
        "url": server.url,
        "socket": socket,
        "token": server.token("staff-ann", partition, {}),
        "doctorToken": server.token("doc", partition, {"ward": {"*": "doctor"}}),
        "schema": {"version": 1, "tables": [described(server.app.schema.tables[name]) for name in ("visits", "staff")]},
    }
    command = ["bun", ROOT / "tests/conformance/permissions.ts", json.dumps(settings)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "waiting": "",
        "invited": "a1:first: a2:first:",
        "gained": "a1:first: a2:first: b1:first:",
        "live": "a1:first: a2:first: b1:second:",
        "leaked": False,
        "promoted": "a1:patched:SECRET a2:first:SECRET b1:second:",
        "lost": "a1:patched:SECRET a2:pending:SECRET",
        "lostAll": "",
        "again": "b1:second:",
        "writeOnly": "",
        "rejections": ["sync.forbidden"],
    }


@pytest.fixture
def merge_trial(workshops, partition):
    def run(trial, seed=1, *, socket=False):
        settings = {
            "checkout": CHECKOUT,
            "url": workshops.url,
            "token": workshops.token("alice", partition, {"shop": {"s": "office"}}),
            "schema": {"version": 2, "tables": [described(workshops.app.schema.tables["parts"])]},
        }
        given = json.dumps(settings | {"trial": trial, "seed": seed, "socket": socket})
        command = ["bun", ROOT / "tests/conformance/merging.ts", given]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.mark.parametrize(
    ("trial", "row", "refused"),
    [
        ("differentColumns", ["nut", "b", 1000, None], []),
        ("twoEditsOffline", ["pin", "a", 993, None], ["stock.negative"]),
        ("editMeetsDelete", None, ["sync.row_missing"]),
    ],
)
def test_its_offline_edits_merge(merge_trial, trial, row, refused):
    assert merge_trial(trial) == {"rows": [row] * 3, "refused": refused, "edits": []}


@pytest.mark.parametrize("socket", [False, True])
@pytest.mark.parametrize("seed", range(1001, 1006))
def test_three_devices_random_edits_are_all_kept(merge_trial, seed, socket):
    found = merge_trial("random", seed, socket=socket)
    last = {each["column"]: each["value"] for each in found["edits"] if "column" in each}
    stock = 1000 - sum(each.get("taken", 0) for each in found["edits"])
    assert (found["refused"], found["rows"]) == ([], [[last["name"], last["bin"], stock, last["code"]]] * 3)
