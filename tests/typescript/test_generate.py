"""`durable generate`, judged by TypeScript's compiler and by running the module against the app."""

import json
import sys

import pytest

from durable.testing import Server
from support import ROOT
from support.projects import dev_server, durable, make_project
from support.servers import eventually
from support.typescript import node, tsc

STRICT = "--strict", "--noUnusedLocals", "--target", "es2022", "--module", "es2022"
USE = """
import { commands, queries, query, tables, watch, type RejectionCode, type Remote } from "./sync.js";
declare const process: { argv: string[] };
const [url, token] = process.argv.slice(2);
const headers = { authorization: `Bearer ${token}`, "content-type": "application/vnd.syncular.operations.v1+json" };
const run = commands("client", async (request) => {
  const reply = await fetch(`${url}/operations`, { method: "POST", headers, body: request.slice() });
  return new Uint8Array(await reply.arrayBuffer());
})["delete'\\"\\\\"];
const [things, visits, at] = [tables["it's class"], tables.function, new Date("2026-01-02T03:04:05Z")];

const made = await run({ team: "a", data: new Uint8Array([255]), big: 2n ** 63n - 1n, names: { 1: "*/" } });
const refused = await run({ team: "a" });
const failed = await run({ team: 1 as any }).catch((error) => error.code);
const thing = made.status === "applied" ? made.result! : undefined;
const visit = visits.put({ day: "2026-01-02", at, room: 1 });
const puts = [things.put(thing!, 1), things.put({ id: "2", team: "a" }), visit];
const typed = [thing!.at, thing!.millis, thing!.big, thing!.done, thing!.data, thing!.tree];
const types = typed.map((each) => each!.constructor.name);
const shown = { types, refused, failed, puts, id: visits.id("2026-01-02", at, 1) };
console.log(JSON.stringify(shown, (_, each) => (each instanceof Uint8Array ? [...each] : each)));

export async function mistakes(remote: Remote) {
  const codes: RejectionCode[] = ["thing.empty", "visit.room", "sync.forbidden"];
  const [row] = await query(remote, queries.new, { team: "a" });
  // @ts-expect-error
  codes.push("thing.emty");
  // @ts-expect-error
  await query(remote, queries.new, { team: 1 });
  // @ts-expect-error
  await query(remote, queries.new, {});
  // @ts-expect-error
  await watch(remote, queries.new, { team: "a", more: 1 }, { onSnapshot: ({ rows }) => rows[0].big + 1n });
  // @ts-expect-error
  await run({ tema: "a" });
  // @ts-expect-error
  things.put({ id: "1", team: "a", 'cl"ass': "c" });
  // @ts-expect-error
  things.changes({ id: "2" });
  // @ts-expect-error
  things.changes({ team: "b" });
  // @ts-expect-error
  visits.delete("2026-01-02", 1);
  // @ts-expect-error
  row.tree!.under![0].label = "c";
}
"""


@pytest.fixture
def folder(tmp_path):
    return make_project(tmp_path, (ROOT / "tests/apps/awkward.py").read_text())


@pytest.mark.workerd
def test_it_compiles_strictly_refuses_mistakes_and_converts_every_type(folder):
    web = folder / "web"
    assert durable(folder, "generate", web / "sync.ts").exit_code == 0
    (web / "use.ts").write_text(USE)
    (web / "package.json").write_text('{"type": "module"}')
    assert tsc(web, *STRICT, "use.ts") == ""
    with Server(folder) as server:
        done = node(web, "use.js", server.url, server.token("ann", "tenant", {"team": ["a"]}))
    assert done.returncode == 0, done.stderr
    defaults = {"team": "a", 'cl"ass': "a", "__proto__": "\u2028", "big": str(2**63 - 1), "price": "1.50"}
    at, key = "2026-01-02T03:04:05.000Z", '["2026-01-02","2026-01-02T03:04:05.000Z",1]'
    whole = {
        "id": "1",
        "at": at,
        "millis": 1767323045000,
        "done": True,
        "data": [255],
        "tree": '{"label":"*/","under":[]}',
    }
    empty = {"id": "2", "done": False} | dict.fromkeys(["at", "millis", "data", "tree"])
    found = json.loads(done.stdout)
    assert [each["values"] for each in found.pop("puts")] == [
        defaults | whole,
        defaults | empty,
        {"day": "2026-01-02", "at": at, "room": 1, "id": key, "tenant_wide": "all"},
    ]
    assert (found.pop("refused")["code"], found) == (
        "thing.empty",
        {
            "types": ["Date", "Date", "BigInt", "Boolean", "Uint8Array", "Object"],
            "failed": "operation.invalid_request",
            "id": key,
        },
    )


@pytest.mark.workerd
def test_check_fails_for_a_stale_file_and_no_other_file_is_overwritten(folder):
    file, app = folder / "sync.ts", folder / "worker/app.py"
    assert "is out of date" in durable(folder, "generate", file, "--check").output and not file.exists()
    durable(folder, "generate", file)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))  # As git may check it out.
    assert durable(folder, "generate", file, "--check").exit_code == 0
    app.write_text(app.read_text().replace("thing.empty", "thing.blank"))
    assert durable(folder, "generate", file, "--check").exit_code == 1
    assert "was not written by this command" in durable(folder, "generate", app).output


@pytest.mark.workerd
def test_the_dev_server_keeps_it_current(folder):
    file, app = folder / "sync.ts", folder / "worker/app.py"
    with dev_server([sys.executable, "-m", "durable", "dev", "--port=0", f"--generate={file}"], folder):
        assert "thing.empty" in file.read_text()
        app.write_text(app.read_text().replace("thing.empty", "thing.blank"))
        eventually(lambda: "thing.blank" in file.read_text())


@pytest.mark.workerd
def test_the_examples_module_is_current():
    example = ROOT / "docs/field_service"
    assert durable(example, "generate", example / "web/src/sync.ts", "--check").exit_code == 0
