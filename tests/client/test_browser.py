"""The clients under Pyodide in Chromium, on a page whose origin is not the server's."""

import io
import json
import zipfile
from pathlib import Path

import pyodide_http
import tenacity

from durable.project import bundle
from durable.project.source import Source
from durable.project.toolchain import node_modules
from support import ROOT
from support.clients import EVERY_PROJECT
from support.rows import fill, task
from support.servers import stored_ids

ORIGIN = "https://app.example"
BOOT = """async () => {
    const {loadPyodide} = await import("/pyodide/pyodide.mjs");
    window.python = await loadPyodide();
    python.unpackArchive(await (await fetch("/packages.zip")).arrayBuffer(), "zip");
}"""
ONLINE = """
import importlib.util
from durable import Put
from durable.client import Client, ClientError, Rejection, RemoteClient
from schema import Note, Task, notes, schema, tasks

assert not importlib.util.find_spec("httpx") and not importlib.util.find_spec("websockets")
every_byte = bytes(range(256)) * 4
remote = RemoteClient(URL, schema, token=lambda stale=["one that gets a 401"]: stale.pop() if stale else TOKEN)
file = remote.put_blob(every_byte)
receipt = remote.commit([Put(tasks, Task("remote", "q", "é😀", False)), Put(notes, Note("n", "p", "t", None, file))])
try:
    remote.commit([Put(tasks, Task("long", "q", "x" * 201, False))])
except Rejection as rejection:
    code = rejection.code

client = Client(URL, schema, "replica.db", token=TOKEN, retries=0)
client.subscribe(tasks, project_id="p")
client.sync()
seen = {
    "commit": receipt.commit_seq,
    "rejection": code,
    "query": [row["title"] for row in remote.query("open_tasks", {"project_id": "q"})],
    "command": remote.command("complete_task", {"id": "remote"}).commit_seq,
    "blob": remote.get_blob(file) == every_byte,
    "rows": len(client.rows(tasks)),
}
"""
OFFLINE = """
client.commit([Put(tasks, Task("offline", "p", "t", False))])
try:
    client.sync()
except ClientError as error:
    seen = [error.code, len(client.pending())]
"""
BACK = """
client.close()
client = Client(URL, schema, "replica.db", token=TOKEN)
seen = [client.sync(), client.pending(), client.version(tasks, "offline")]
"""


def packages():
    """The kit, the example's schema, two libraries, and the WebAssembly msgspec that the server was built with."""
    folders = [
        ROOT / "durable",
        bundle.modules(Source.read(ROOT / "wrangler.toml"))["msgspec/__init__.py"].parent,
        *(Path(each.__file__).parent for each in (pyodide_http, tenacity)),
    ]
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.write(ROOT / "worker/schema.py", "schema.py")
        for folder in folders:
            for path in (*folder.rglob("*.py"), *folder.rglob("*.so")):
                files.write(path, path.relative_to(folder.parent))
    return archive.getvalue()


def serve_page(route):
    path = route.request.url.removeprefix(f"{ORIGIN}/")
    if path.startswith("pyodide/"):
        route.fulfill(path=node_modules() / path)
    elif path == "packages.zip":
        route.fulfill(body=packages())
    else:
        route.fulfill(body="<!doctype html><title>Tasks</title>", content_type="text/html")


def test_a_page_syncs_across_origins(server, partition, page):
    def run(code):
        return json.loads(page.evaluate("code => python.runPython(code)", f"{code}\nimport json; json.dumps(seen)"))

    fill(server.device(partition), (task(str(n)) for n in range(1001)))
    page.context.grant_permissions(["local-network-access"])  # What a user is asked when a site calls 127.0.0.1.
    page.route(f"{ORIGIN}/**", serve_page)
    page.goto(ORIGIN)
    page.evaluate(BOOT)
    page.unroute_all()  # While it routes anything, Playwright answers preflights in the server's place.

    token = server.token("alice", partition, EVERY_PROJECT)
    assert run(f"URL, TOKEN = {server.url!r}, {token!r}\n{ONLINE}") == {
        "commit": 4,
        "rejection": "task.title_too_long",
        "query": ["é😀"],
        "command": 5,
        "blob": True,
        "rows": 1001,
    }
    page.context.set_offline(True)
    assert run(OFFLINE) == ["sync.transport_failed", 1]
    page.context.set_offline(False)
    assert run(BACK) == [True, [], 1]
    assert {"remote", "offline"} < set(stored_ids(server, partition, "tasks"))
