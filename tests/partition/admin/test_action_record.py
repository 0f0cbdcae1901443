"""The secret that only reads, and the record of what the other one has changed."""

import json

from durable.partition.admin import action_record
from durable.partition.admin.action_record import ActionRecord, Entry, OfActions
from durable.partition.admin.actions import ACTIONS
from durable.testing.fakes import MemoryHost
from support.admin import READ_SECRET, admin, operate
from support.rows import item


def test_the_second_secret_reads_everything_and_changes_nothing(operated, partition, monkeypatch, tmp_path):
    operated.device(partition).commit(item("a"))
    headers = {"authorization": f"Bearer {READ_SECRET}"}
    routes = [(action.method, name) for name, action in ACTIONS.items()] + [("PUT", "blob")]
    asked = {
        name: operated.http.request(method, f"/admin/{name}?partition={partition}", headers=headers)
        for method, name in routes
    }
    allowed = {name for name, answer in asked.items() if answer.status_code != 403}
    assert allowed == {name for method, name in routes if method == "GET" or name.startswith("export/")}
    assert [operated.http.get("/admin/access", headers=headers).json(), admin(operated, "access").json()] == [
        {"may_change": False},
        {"may_change": True},
    ]
    monkeypatch.delenv("SYNC_ADMIN_SECRET")
    monkeypatch.setenv("SYNC_ADMIN_READ_SECRET", READ_SECRET)
    operate("export", partition, tmp_path / "backup")
    assert "removed items a" in operate("undo", partition, "--commit", 1, "--dry-run")
    assert operate("actions", partition, "--json") == []


def test_each_change_is_recorded_with_its_outcome_and_outlasts_the_tenant(operated, partition, tmp_path):
    operated.device(partition).commit(item("private"))
    operate("export", partition, tmp_path / "backup")
    operate("suspend", partition, "--actor", "bob")
    admin(operated, "move", {"database": "NOPE"}, partition=partition)
    operate("undo", partition, "--commit", 1, "--yes")
    operate("import", partition, tmp_path / "backup")
    operate("delete", partition, "--yes")
    found = operate("actions", partition, "--json")[::-1]
    assert [each["action"] for each in found] == [
        "suspend",
        "move",
        "undo",
        "import/begin",
        "import/load",
        "import/finish",
        "delete",
    ]
    assert [json.loads(each["parameters"]) for each in found[:2]] == [{"actor": "bob"}, {"database": "NOPE"}]
    assert [each["outcome"] for each in found[:3]] == ["ok", "there is no database NOPE; the server has DB, MORE", "ok"]
    assert "private" not in json.dumps(found)


def test_steps_share_an_entry_and_the_oldest_entries_go(monkeypatch):
    monkeypatch.setattr(action_record, "KEPT_ACTIONS", 100)
    record = ActionRecord(host := MemoryHost("record"))
    for n in range(400):
        for _ in range(3):
            record.end(record.begin(Entry(f"tenant {n}", "prune", "{}", "", "", in_steps=True)), "ok")
    items = record.listing(OfActions(limit=500))["items"]
    assert ([each.number for each in items], {each.calls for each in items}) == (list(range(400, 299, -1)), {3})
    assert [each.number for each in record.listing(OfActions(search="TENANT 39", after="392"))["items"]] == [391]
    assert len(host.storage) == 4
