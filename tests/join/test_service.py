"""A JavaScript Worker reads, queries and commands through its service binding."""

import httpx

from durable.project.config import Configuration
from durable.testing import Server
from support import ROOT
from support.projects import make_project, write

ENTRY = """
from app import app
from durable.runtime import Edge, PartitionObject, Service, hs256

class Partition(PartitionObject):
    app = app

class Default(Service):
    edge = Edge(app, authenticate=hs256())
"""
SCRIPT = """
export default {
  async fetch(request, env) {
    const [method, ...given] = await request.json();
    const plain = (key, value) => (value instanceof Uint8Array ? [...value] : (value ?? null));
    const answer = await env.SYNC[method](...given).catch((error) => ({ thrown: error.message }));
    return new Response(JSON.stringify(answer ?? null, plain));
  },
};
"""


def test_it_has_all_that_python_has(tmp_path):
    folder = make_project(tmp_path / "sync", (ROOT / "tests/apps/library.py").read_text())
    service = f'{{binding = "SYNC", service = "{Configuration(folder).settings["name"]}"}}'
    config = f'name = "site"\nmain = "index.js"\ncompatibility_date = "2025-01-01"\nservices = [{service}]\n'
    write(tmp_path, {"sync/worker/entry.py": ENTRY, "site/wrangler.toml": config, "site/index.js": SCRIPT})
    with (
        Server(folder, workers=[tmp_path / "site"]) as server,
        httpx.Client(base_url=server.url_of("site"), trust_env=False, timeout=60) as site,
    ):

        def call(*given):
            return site.post("/", json=given).json()

        lent = {"id": "1", "branch": "north", "reader": "ann", "fine": "0.00", "due": "2030-01-02T00:00:00.000Z"}
        lent |= {"cover": [255], "note": "secret", "number": 1}
        done = {"status": "applied", "commitSeq": 1, "replayed": False}
        assert call("command", "a", "k", "lend", {"id": "1"}) == done | {"result": lent}
        fined = lent | {"fine": "200.50"}
        patch = {"patch": "loans", "id": "1", "values": {"fine": "200.50"}}
        assert call("commit", "a", "k", [patch], "clerk", {"returning": True}) == done | {
            "commitSeq": 2,
            "rows": [fined],
        }
        assert call("commit", "b", "k", [patch])["code"] == "sync.row_missing"

        by_reader = {"index": "by_reader", "key": ["ann"]}
        assert [call("get", "a", "loans", key) for key in "12"] == [fined, None]
        assert (
            call("scan", "a", "loans", by_reader)
            == call("scan", "a", "loans", {"scopes": {"branch": "north"}})
            == [fined]
        )
        assert (call("count", "a", "loans", by_reader), call("sum", "a", "loans", "fine", by_reader)) == (1, "200.50")
        assert "no table 'lones'" in call("get", "a", "lones", "1")["thrown"]

        owed = [{"reader": "ann", "total": "200.50"}]
        assert call("query", "a", "fines", {"reader": "ann"}) == owed
        first = {"results": [{"partition": "a", "value": owed}], "failures": [], "next": "a"}
        assert call("queryEach", "fines", {"reader": "ann"}, {"limit": 1}) == first
        assert [each["code"] for each in call("queryEach", "fines", {})["failures"]] == [
            "operation.invalid_request"
        ] * 2
        forgiven = call("commandEach", "k", "forgive", {"reader": "ann"})["results"]
        assert [each["value"].get("code", "applied") for each in forgiven] == ["fine.too_large", "applied"]
