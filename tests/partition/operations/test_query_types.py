"""The types of a query's parameters and rows."""

import math
import sys
from pathlib import Path
from typing import Annotated

import msgspec
import pytest

from durable import App, Named, SchemaError
from durable.client import RemoteClient
from durable.protocol import operations
from durable.schema.conversion import convert_row
from durable.testing import Server, upsert
from support import ROOT
from support.projects import make_project
from support.servers import refused
from support.values import EDGES
from typed import DOCUMENTS, SCALARS, Entry, Id, Member, Sums, app, entries

from test_queries import watching


@pytest.fixture(scope="module")
def typed_server(tmp_path_factory):
    with Server(make_project(tmp_path_factory.mktemp("typed"), (ROOT / "tests/apps/typed.py").read_text())) as server:
        yield server


@pytest.fixture
def store(typed_server, partition):
    def commit(*rows):
        assert typed_server.device(partition).commit(*(upsert(entries, row) for row in rows)) == "applied"

    return commit


@pytest.fixture
def remote(typed_server, partition):
    with RemoteClient(typed_server.url, token=typed_server.token("bob", partition, {"project_id": ["*"]})) as client:
        yield client


@pytest.mark.parametrize("name", [*SCALARS, *DOCUMENTS])
def test_a_scalar_is_bound_as_itself_and_a_collection_as_json(remote, name):
    _, sent, *_, expected = (SCALARS | DOCUMENTS)[name]
    assert remote.query(name, {"x": sent}) == [{"id": expected}]


def test_defaults_are_bound_like_sent_values(remote):
    assert remote.query("defaults") == [{"id": "NULLopen12026-01-02T00:00:00"}]


def test_a_typed_scope_parameter_narrows_by_its_value(typed_server, partition, store):
    store(Entry("a"), Entry("b", "q"))
    for held in (["*"], ["p", "q"]):
        device = typed_server.device(partition, scopes={"project_id": held})
        assert [device.query("in_project", project_id=asked) for asked in ("p", ["p"])] == [[{"id": "a"}]] * 2
    with refused("operation.forbidden"):
        typed_server.device(partition, scopes={"project_id": ["q"]}).query("in_project", project_id="p")


@pytest.mark.parametrize("kind", [Path, msgspec.Raw, bytes | int, list[int] | set[int]])
def test_a_parameter_that_cannot_be_bound_is_refused_at_declaration(kind):
    with pytest.raises(SchemaError, match="operation 'q': the parameter 'x' has"):
        App(app.schema).query("q", "SELECT :x AS id", params=msgspec.defstruct("X", [("x", kind)]), row=Id)


def test_named_columns_come_back_as_the_row_that_declared_them(store, remote):
    row = Entry("a", label="milk", number=7)
    store(row)
    assert remote.query("find", {"text": "milk"}, row=Entry) == [row]
    assert remote.query("all", row=Entry) == [row]
    assert remote.query("aliased", row=Entry) == [row]
    assert remote.query("all")[0]["order by"] == "milk"


def test_a_column_may_have_the_name_of_another_field():
    class Shifted(msgspec.Struct, rename={"c": "C"}):
        a: Annotated[int, Named("b")]
        b: Annotated[int, Named("other")]
        c: list[int] = []

    assert convert_row({"b": 1, "other": 2, "C": [3]}, Shifted) == Shifted(1, 2, [3])
    assert convert_row({"a": 1, "b": 2, "unknown": 0}, Shifted) == Shifted(1, 2)
    assert convert_row({"a": 1, "other": 2}, Shifted) == Shifted(1, 2)
    assert convert_row({"a": 1}, dict[str, int]) == {"a": 1}


def test_a_stored_infinity_is_the_largest_float_in_queries_searches_and_watches(typed_server, partition, store, remote):
    store(Entry("a", label="milk", real=math.inf), Entry("b", label="milk", real=-math.inf))
    expected = [sys.float_info.max, -sys.float_info.max]
    assert [row.real for row in remote.query("all", row=Entry)] == expected
    assert [row.real for row in remote.query("find", {"text": "milk"}, row=Entry)] == expected
    with watching(typed_server, typed_server.device(partition)) as watcher:
        watcher.watch("w", "all")
        assert [row["real"] for row in operations.decode(watcher.socket.recv(30))["rows"]] == expected


def test_no_stored_value_fails_a_query_that_returns_it(store, remote):
    columns = {"text": "label", "number": "number", "doc": "doc", "data": "data"}
    rows = [Entry(f"{name}{at}", **{field: v}) for name, field in columns.items() for at, v in enumerate(EDGES[name])]
    rows += [Entry(f"real{at:03}", real=value) for at, value in enumerate(EDGES["real"]) if math.isfinite(value)]
    rows += [Entry(text, label=f"milk {text}{'x' * 40_000}") for text in EDGES["text"]]
    store(*rows)
    assert {row.id: row for row in remote.query("all", row=Entry)} == {row.id: row for row in rows}
    assert {row.id for row in remote.query("find", {"text": "milk"}, row=Entry)} == set(EDGES["text"])


def test_no_stored_document_fails_a_query_that_casts_its_members(store, remote):
    members = ['"\\ud800"', '"a\\u0000b"', "1e999", "-" + "9" * 30, "[" * 499 + "]" * 499]
    store(*(Entry(str(at), doc=f'{{"a":{member}}}') for at, member in enumerate(members)))
    half, nul, infinite, long, deep = remote.query("members", row=Member)
    assert (set(half.text), nul.text, deep.text) == ({"\ufffd"}, "a\0b", members[-1])
    assert (infinite.real, infinite.number, long.number) == (sys.float_info.max, 2**63 - 1, -(2**63))


def test_sums_may_leave_the_range_of_a_column(typed_server, partition, store, remote):
    most = 2**53 - 1
    store(Entry("a", number=most, real=math.inf), Entry("b", number=most, real=-math.inf), Entry("c", number=1))
    assert remote.query("sums") == [{"real": None, "number": 2 * most + 1, "rounded": 2**54, "squared": 2**63 - 1}]
    assert math.isnan(remote.query("sums", row=Sums)[0].real)
    device, request = typed_server.device(partition), operations.encode("query", clientId="c", operationId="sums")
    headers = {**device.headers, "content-type": operations.CONTENT_TYPE}
    reply = device.http.post("/operations", content=request, headers=headers)
    assert f'["number",{{"t":"integer","v":"{2 * most + 1}"}}]' in reply.text  # JavaScript would round a number.


@pytest.mark.parametrize("kind", ["int", "float", "bool", "bytes"])
def test_text_does_not_pass_for_another_type(typed_server, partition, kind):
    for text in ("1", "Inf", "9e999", "9007199254740993"):
        with refused("operation.query_failed"):
            typed_server.device(partition).query(f"text as {kind}", text=text)
