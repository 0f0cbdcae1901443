"""CRDT columns: the built-in Yjs merger, and an app's own."""

import json
from typing import Annotated

import pytest

import brief
import lab
from durable import App, Crdt, Row, Schema, SchemaError, Table
from durable.project import bundle, toolchain, upload
from durable.testing import upsert
from support import ROOT
from support.rows import doc, note, notes
from support.servers import past_the_deadline, retryable


def yjs(body):
    """Runs a function's body under Node, with the npm package as Y."""
    package = json.dumps(str(toolchain.node_modules() / "yjs"))
    script = f"const Y = require({package}); console.log(JSON.stringify((() => {{ {body} }})()))"
    return json.loads(toolchain.run("run Yjs", [toolchain.node(), "-e", script]))


def pulled(device, table):
    device.subscribe(table, project_id="p")
    device.sync()
    return device.rows(table)


def test_concurrent_yjs_edits_merge(server, partition):
    base, left, right = map(
        bytes.fromhex,
        yjs("""
        const edit = (id, from, change) => {
          const doc = new Y.Doc();
          doc.clientID = id;
          if (from) Y.applyUpdate(doc, from);
          const before = Y.encodeStateVector(doc);
          change(doc.getText());
          return Y.encodeStateAsUpdate(doc, before);
        };
        const base = edit(1, null, (text) => text.insert(0, "b-c"));
        const left = edit(2, base, (text) => text.insert(0, "a😀"));
        const right = edit(3, base, (text) => (text.delete(1, 1), text.insert(2, "d")));
        return [base, left, right].map((update) => Buffer.from(update).toString("hex"));
        """),
    )
    device = server.device(partition)
    for row_id, updates in {"1": [base, left, right], "2": [right, left, left, base]}.items():
        assert device.push(*([note(row_id, body=update)] for update in updates)).outcomes == ["applied"] * len(updates)
    assert device.commit(note("1", body=b"\xff" * 9)) == "sync.crdt_merge_failed"
    assert device.commit(note("1", body=None)) == "applied"
    states = [row.body.hex() for row in pulled(device, notes).values()]
    read = """.map((hex) => {
      const doc = new Y.Doc();
      Y.applyUpdate(doc, Buffer.from(hex, "hex"));
      return doc.getText().toString();
    })"""
    assert yjs(f"return {json.dumps(states)}{read}") == ["a😀bcd"] * 2


STORED, MALFORMED, VALID = map(
    bytes.fromhex,
    ["01020100040101740b68656c6c6f20776f726c642701016d016b0000", "01010200c403000205017800", "0101030084010a012100"],
)


def test_a_malformed_update_cannot_make_a_later_one_fail(server, partition):
    device = server.device(partition)
    outcomes = device.push(*([note("1", body=update)] for update in (STORED, MALFORMED, VALID))).outcomes
    assert outcomes == ["applied", "sync.crdt_merge_failed", "applied"]
    state = pulled(device, notes)["1"].body.hex()
    read = f'const doc = new Y.Doc(); Y.applyUpdate(doc, Buffer.from("{state}", "hex"));'
    assert yjs(f'{read} return doc.getText("t").toString()') == "hello world!"


@pytest.mark.workerd
def test_every_valid_update_merges_whatever_came_before():
    """Also over states that the first release let in. Without damaged updates, the result must be Yjs's own."""
    command = [
        toolchain.node(),
        ROOT / "tests/partition/commit/yjs_fuzz.cjs",
        toolchain.node_modules(),
        bundle._bundle_yjs(),
        "0",
        "200",
    ]
    tally = json.loads(toolchain.run("fuzz the merger", command).splitlines()[-1])
    assert (tally["failures"], min(tally["accepted"], tally["refused"]) > 1000) == ([], True)


def updates(body):
    """The updates in the object that `body` returns. `edit` makes one, over those that it is given."""
    found = yjs(f"""
        const times = (count, make) => Array.from({{ length: count }}, (_, at) => make(at));
        const edit = (id, change, ...over) => {{
          const doc = new Y.Doc();
          doc.clientID = id;
          for (const update of over) Y.applyUpdate(doc, update);
          let made;
          doc.on("update", (update) => (made = update));
          doc.transact(() => change(doc));
          return made;
        }};
        const list = (count, make) => edit(9, (doc) => doc.getArray("a").insert(0, times(count, make)));
        const made = Object.entries((() => {{ {body} }})());
        return made.map(([name, update]) => [name, Buffer.from(update).toString("hex")]);
    """)
    return {name: bytes.fromhex(update) for name, update in found}


def test_an_update_that_would_take_too_much_memory_is_rejected(server, partition):
    large = updates("""
        const numbers = (...all) => all.flatMap((n) => (n < 128 ? [n] : [n % 128 + 128, ...numbers(n >> 7)]));
        const [text, pairs] = ["x".repeat(70000), "😀".repeat(50000)].map((letters) =>
          edit(9, (doc) => doc.getText("t").insert(0, letters)).slice(0, -1));
        const cut = (update, clocks) =>
          [...update, ...numbers(1, 9, clocks.length), ...clocks.flatMap((at) => numbers(at, 1))];
        return {
          maps: list(130000, () => new Y.Map()),
          subdocuments: [...numbers(1, 14000, 9, 0), ...times(14000, () => [9, 1, 1, 97, 0, 118, 0]).flat(), 0],
          options: [...numbers(1, 1, 9, 0, 9, 1, 1, 97, 0, 119, 300000), ...times(300000, () => 120), 0],
          values: list(1, () => times(200000, () => [null])),
          sparse: list(3000, () => ({ 1000: 0 })),
          embed: edit(9, (doc) => doc.getText("t").insertEmbed(0, { e: times(200000, () => [0]) })),
          clients: [...numbers(0, 50000), ...times(50000, (client) => numbers(client, 1, 0, 1)).flat()],
          splits: cut(text, times(35000, (at) => 2 * at)),
          pairs: cut(pairs, times(500, (at) => 99901 - 40 * at)),
        };
    """)
    device = server.device(partition)
    assert device.commit(note("1", body=STORED)) == "applied"
    before = pulled(device, notes)["1"].body
    assert device.commit(note("1", body=bytes.fromhex("01c094de0f0100"))) == "sync.crdt_merge_failed"
    outcomes = {name: device.commit(note("1", body=update)) for name, update in large.items()}
    assert outcomes == dict.fromkeys(large, "sync.crdt_merge_failed")
    assert sum(partition in line and "Limits.crdt_bytes" in line for line in server.log().splitlines()) == len(large)
    assert pulled(device, notes)["1"].body == before
    assert device.commit(note("1", body=VALID)) == "applied"


def test_a_large_text_takes_edits_from_a_client_that_sends_its_whole_state(server, partition):
    made = updates("""
        const first = edit(1, (doc) => times(45000, () => doc.getText("t").insert(0, "some words ")));
        return { first, whole: Y.mergeUpdates([first, edit(2, (doc) => doc.getText("t").insert(3, "!"), first)]) };
    """)
    device = server.device(partition)
    assert [device.commit(note("1", body=update)) for update in made.values()] == ["applied"] * 2
    assert pulled(device, notes)["1"].body.count(b"!") == made["whole"].count(b"!") > made["first"].count(b"!")


def test_a_full_document_can_be_cut_down_or_given_a_higher_limit(server, labs, partition):
    made = updates("""
        const most = list(32000, () => new Y.Map());
        const more = edit(2, (doc) => doc.getArray("b").insert(0, times(2000, () => new Y.Map())));
        return { most, more, cut: edit(3, (doc) => doc.getArray("a").delete(0, 5000), most) };
    """)
    device = server.device(partition)
    outcomes = [device.commit(note("1", body=made[name])) for name in ("most", "more", "cut", "more")]
    assert outcomes == ["applied", "sync.crdt_merge_failed", "applied", "applied"]
    device = labs.device(partition)
    writes = [upsert(lab.samples, lab.Sample("1", "p", shared=made[name])) for name in ("most", "more")]
    assert [device.commit(write) for write in writes] == ["applied"] * 2


def test_an_apps_own_merger(briefs, partition):
    device = briefs.device(partition)
    device.push([doc("1", tags=b"c"), doc("1", tags=b"a")], [doc("1", tags=b"ba")])
    assert device.commit(doc("2"), doc("1", tags=b"junk")) == "sync.crdt_merge_failed"
    with retryable():
        device.commit(doc("1", tags=b"offline"))
    with retryable():
        past_the_deadline(briefs, lambda: device.commit(doc("1", tags=b"slow")))
    assert pulled(device, brief.docs) == {"1": brief.Doc("1", tags=b"abc")}


def test_only_an_app_that_needs_yjs_ships_it(server, briefs):
    uploads = [upload.files(each._project) for each in (server, briefs)]
    assert [f"python_modules/{bundle.YJS_BUNDLE}" in upload for upload in uploads] == [True, False]


def test_a_column_without_a_merger_is_refused_at_start():
    class Page(Row):
        id: str
        body: Annotated[bytes, Crdt("automerge")] | None

    with pytest.raises(SchemaError, match="needs a merger for 'automerge'"):
        App(Schema(version=1, tables=[Table("pages", Page, scopes=["page:{id}"])]))
