"""Declarations are checked when they are made."""

from typing import Annotated

import msgspec
import pytest

import lab
from durable import App, Check, Crdt, Index, Limits, Named, Reject, Row, Schema, SchemaError, Since, Table
from durable.schema import ddl
from durable.schema.shape import TableShape

SCOPE = ["project:{project_id}"]


def row(*fields):
    return msgspec.defstruct("Thing", [("id", str), ("project_id", str), *fields], bases=(Row,))


def test_all_eight_column_types():
    assert [(column.type, column.nullable) for column in lab.samples.columns[1:]] == [
        ("string", False),
        *((kind, True) for kind in ("string", "integer", "float", "boolean", "json", "bytes", "blob_ref", "crdt")),
    ]


@pytest.mark.parametrize(
    ("fields", "options", "cause"),
    [
        ([], {"scopes": []}, "no scope"),
        ([], {"scopes": "project:{project_id}"}, "declare a list"),
        ([], {"scopes": ["project_id"]}, "does not have the form"),
        ([], {"scopes": ["team:{team_id}"]}, "unknown column 'team_id'"),
        ([], {"scopes": ["a:{project_id}", "b:{project_id}"]}, "declared twice"),
        ([("data", bytes)], {"scopes": ["d:{data}"]}, "needs a str, int or bool column"),
        ([], {"indexes": [Index("nothing")]}, "index 'nothing' is empty"),
        ([], {"indexes": [Index("i", "missing")]}, "index 'i' names the unknown column 'missing'"),
        ([], {"indexes": [Index("i", "id"), Index("I", "id")]}, "declared twice"),
        ([], {"indexes": [Index("a;b", "id")]}, "no ';'"),
        ([], {"indexes": [Index("i", "id")], "payload_only": True}, "payload_only"),
        ([], {"indexes": iter([Index("i", "missing")])}, "index 'i' names the unknown column 'missing'"),
        ([], {"indexes": [Index("i", ["id"])]}, "index 'i' takes each column's name as text, not ['id']"),
        ([], {"indexes": [Index(["i"], "id")]}, "needs a name"),
        ([], {"indexes": Index("i", "id")}, "indexes must be a list of Index"),
        ([], {"indexes": ["id"]}, "indexes must be a list of Index"),
        ([], {"scopes": iter([])}, "no scope"),
        ([], {"scopes": [SCOPE]}, "scopes must be a list of str"),
        ([], {"scopes": {"a:{b}": ["id"]}}, "as text"),
        ([], {"checks": Check("c", "id != ''")}, "checks must be a list of Check"),
        ([], {"checks": [Check("c", None)]}, "check 'c' needs its SQL as text"),
        ([], {"checks": [Check(None, "id != ''")]}, "needs a name"),
        ([], {"search": [["id"]]}, "search must be a list of str"),
        ([], {"primary_key": [1]}, "list of str"),
        ([], {"since": "2"}, "since must be"),
        ([("odd", Annotated[int, Named(7)])], {}, "needs a name"),
        ([], {"primary_key": "key"}, "the primary key names the unknown column 'key'"),
        ([("key", str | None)], {"primary_key": "key"}, "cannot be nullable"),
        ([(f"c{n}", int) for n in range(96)], {}, "98 columns, and D1 has room for 97"),
        ([("tags", complex)], {}, "column 'tags' has the type <class 'complex'>"),
        ([("either", int | str)], {}, "column 'either' has the type"),
        ([("_sync_version", int)], {}, "reserved prefix"),
        ([("ID", int)], {}, "declared twice"),
        ([("body", Annotated[str, Crdt()])], {}, "must be plain bytes"),
        ([("late", Annotated[int, Since(2)])], {}, "must be nullable"),
    ],
)
def test_a_bad_table_names_itself_and_the_cause(fields, options, cause):
    with pytest.raises(SchemaError, match=r"^table 'things': ") as caught:
        Table("things", row(*fields), **{"scopes": SCOPE, **options})
    assert cause in str(caught.value)


def test_bad_schemas():
    things = Table("things", row(), scopes=SCOPE, indexes=[Index("others", "id")])
    for arguments, cause in [
        ({"version": 0, "tables": [things]}, "1 or more"),
        ({"version": 1, "tables": []}, "no tables"),
        ({"version": 1, "tables": iter([])}, "no tables"),
        ({"version": 1, "tables": things}, "tables must be a list of Table"),
        ({"version": 1, "tables": [things.row]}, "tables must be a list of Table"),
        ({"version": 1, "tables": [things], "floor": 2}, "floor"),
        ({"version": 1, "tables": [things, Table("Others", row(), scopes=SCOPE)]}, "declared twice"),
        ({"version": 1, "tables": [Table("late", row(), scopes=SCOPE, since=2)]}, "table 'late'"),
    ]:
        with pytest.raises(SchemaError, match=cause):
            Schema(**arguments)
    with pytest.raises(SchemaError, match="a table of the app's schema"):
        App(lab.schema).validate_row(things)


def test_any_iterable_declares_what_a_list_does():
    lists = {"scopes": SCOPE, "indexes": [Index("i", "id")], "checks": [Check("c", "id != ''")], "search": ["id"]}
    table = Table("things", row(), **{name: iter(given) for name, given in lists.items()})
    assert TableShape.of(table) == TableShape.of(Table("things", row(), **lists))
    schema = Schema(version=1, tables=iter([table]))
    assert (schema.tables, schema.variables) == ({"things": table}, {"project_id"})


def test_a_declared_index_on_the_scope_column_replaces_the_kits_own():
    table = Table("things", row(), scopes=SCOPE, indexes=[Index("by_project", "project_id")])
    assert [index.name for index in ddl.stored_indexes(table)] == ["by_project"]


def test_bad_rejections_and_limits_fail_where_they_are_made():
    for make in (
        lambda: Reject("sync.mine"),
        lambda: Reject(""),
        lambda: Reject("a.b", reason="Not A Token"),
        lambda: Limits(row_bytes=2_000_000),
        lambda: Limits(hook_ms=0),
    ):
        with pytest.raises(ValueError):
            make()


def test_a_table_may_not_hide_the_function_that_every_statement_uses():
    table = Table("JSON_each", msgspec.defstruct("Each", [("id", str)], bases=(Row,)), scopes=["row:{id}"])
    with pytest.raises(SchemaError, match="would hide SQLite's function"):
        App(Schema(version=1, tables=[table]))
