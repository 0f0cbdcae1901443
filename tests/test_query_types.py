"""The types of a query's parameters and rows."""

from pathlib import Path
from typing import Annotated

import msgspec
import pytest

from durable import App, Named, SchemaError
from durable.client import RemoteClient
from durable.schema.columns import convert_row
from durable.testing import Server, upsert
from support import ROOT, make_project, refused
from typed import DOCUMENTS, SCALARS, Entry, Id, app, entries


@pytest.fixture(scope="module")
def typed_server(tmp_path_factory):
    with Server(make_project(tmp_path_factory.mktemp("typed"), (ROOT / "tests/typed.py").read_text())) as server:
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
