"""A JavaScript Worker joins, and commits through its service binding. Its code is the manual's."""

import re
import sys

import httpx
import pytest

from durable.project.config import Configuration, Project
from durable.testing import Device, Server
from support import ROOT
from support.projects import contents, dev_server, durable, wrangler_dev, write
from support.servers import eventually

CONFIG = """\ufeff# The site.
name = "site"
main = "index.js"
compatibility_date = "2025-01-01"
account_id = "0123"

[assets]
directory = "public"

# Where we try things.
[env.staging]
name = "site-test"
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (script,) = re.findall(r"^```js\n(.*?)^```", (ROOT / "docs/joining.md").read_text(), re.DOTALL | re.MULTILINE)
    write(folder, {"wrangler.toml": CONFIG.replace("\n", "\r\n"), "index.js": script, "public/index.html": "Home"})
    done = durable(folder, "join", "--yes")
    assert done.exit_code == 0, done.output
    return folder


def test_each_environment_is_bound_to_its_own_sync_worker(site):
    text = (site / "wrangler.toml").read_bytes().decode()
    assert text.startswith(CONFIG.replace("\n", "\r\n")) and text.count("\n") == text.count("\r\n")
    before = contents(site)
    assert "Nothing to change" in durable(site, "join").stdout and contents(site) == before
    (site / "wrangler.toml").write_bytes(f"{text}[env.later]\r\n".encode())
    assert "site-sync-later" in durable(site, "join", "--dry-run").stdout
    (site / "wrangler.toml").write_bytes(text.encode())
    for env, name in (("", "site-sync"), ("staging", "site-sync-staging")):
        project = Project(Configuration(site / "sync", env))
        assert Configuration(site, env).settings["services"] == [{"binding": "SYNC", "service": name}]
        assert (project.wrangler["name"], project.databases[0].name, project.wrangler["account_id"]) == (
            name,
            name,
            "0123",
        )


def test_it_commits_and_passes_the_routes_on(site):
    with (
        Server(site / "sync", workers=[site], env="staging") as server,
        httpx.Client(base_url=server.url_of("site-test"), trust_env=False, timeout=60) as own,
        httpx.Client(base_url=f"{own.base_url}/api/sync", trust_env=False, timeout=60) as http,
    ):
        notes, device = (
            server.app.schema.tables["synced_notes"],
            Device(http, server.app.schema, server.device("acme").headers),
        )
        device.subscribe(notes, team_id="support")
        with device.connect() as socket:
            socket.sync()
            results = [own.post("/notes", json={"id": id_, "text": text}) for id_, text in ("aé", "ab", "b ")]
            socket.receive()
        assert [each.json() for each in results] == [
            {"status": "applied", "commitSeq": 1, "replayed": False},
            {"status": "applied", "commitSeq": 1, "replayed": True},
            {"status": "rejected", "code": "note.empty", "message": "a note needs some text", "index": 0},
        ]
        assert device.rows(notes) == {"a": notes.row("a", "support", "é")}
        refusal = own.post("/notes", json={"id": "c", "text": 1}).text
        assert eventually(lambda: "synced_notes.text is no string" in refusal + server.log())
        assert own.get("/").text == "Home"


def test_the_two_dev_servers_find_each_other(site):
    with dev_server([sys.executable, "-m", "durable", "dev", "--port=0"], site / "sync"), wrangler_dev(site) as url:

        def commit():
            answer = httpx.post(f"{url}/notes", json={"id": "d", "text": "Hello"}, trust_env=False, timeout=60)
            return answer.is_success and answer.json()

        assert eventually(commit)["status"] == "applied"
