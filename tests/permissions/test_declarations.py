"""What a permit refuses to be, and what the command line shows of it."""

import ast
from enum import StrEnum

import jwt
import pytest

from durable import App, Check, Index, Row, Schema, SchemaError, Table
from durable.cli.explain_permits import operation_lines, table_lines
from durable.project.bundle import KIT
from support import ROOT
from support.projects import durable, make_project


class Item(Row):
    id: str
    team: str
    name: str
    cost: int | None = None
    price: int | None = None
    memo: str | None = None
    supplier: str | None = None


OFFICE, STAFF = ["office"], ["office", "tech"]
COST = {"cost": OFFICE}


def declare(permit, **table):
    items = Table("items", Item, scopes=["team:{team}"], **table)
    app = App(Schema(version=1, tables=[items]))
    app.permit(items, **{"read": STAFF, "insert": STAFF, **permit})
    return app, items


@pytest.mark.parametrize(
    ("permit", "table", "cause"),
    [
        ({"hidden": {"cots": OFFICE}}, {}, "hidden names the unknown column 'cots'"),
        ({"read_only": {"cots": OFFICE}}, {}, "read_only names the unknown column 'cots'"),
        ({"update": ["@autor"]}, {}, "update names the unknown column 'autor'"),
        ({"hidden": {"id": OFFICE}}, {}, "in the primary key or a scope"),
        ({"hidden": {"team": OFFICE}}, {}, "in the primary key or a scope"),
        ({"hidden": {"name": OFFICE}}, {"primary_key": ["id", "name"]}, "in the primary key or a scope"),
        ({"hidden": {"name": OFFICE}}, {}, "must be nullable"),
        ({"read_only": {"name": OFFICE}}, {}, "must be nullable or have a default"),
        ({"hidden": ["cost"]}, {}, "must map each column"),
        ({"hidden": {"cost": "office"}}, {}, r"takes a list of roles, such as \['office'\]"),
        ({"read": "office"}, {}, "takes a list of roles"),
        ({"read": [None]}, {}, "must be a list of str"),
        ({"read": ["@name"]}, {}, "rows are sent by their scopes"),
        ({"scopes": "some"}, {}, '"all" or "any"'),
        ({"hidden": {"memo": OFFICE}}, {"search": ["name", "memo"]}, "cannot be searched"),
        ({"hidden": COST}, {"indexes": [Index("u", "cost", unique=True)]}, "unique index 'u' would reveal"),
        ({"hidden": COST}, {"indexes": [Index("u", "team", "name", "cost", unique=True)]}, "would reveal"),
        ({"hidden": COST}, {"checks": [Check("margin", "price >= cost")]}, "the check 'margin' would reveal"),
    ],
)
def test_a_mistake_is_an_error_at_declaration(permit, table, cause):
    with pytest.raises(SchemaError, match=f"permit of 'items': .*{cause}"):
        declare(permit, **table)


def test_rules_on_a_hidden_column_are_taken_where_they_cannot_reveal_it():
    checks, unique = [Check("margin", "price >= cost")], Index("u", "team", "cost", unique=True)
    roles = StrEnum("Role", ["OFFICE"])
    app, items = declare(
        {"hidden": {"cost": list(roles)}, "read_only": {"price": OFFICE}}, checks=checks, indexes=[unique]
    )
    with pytest.raises(SchemaError, match="has one permit"):
        app.permit(items)


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize(
    ("on_delete", "deleters", "is_safe"),
    [("restrict", OFFICE, True), ("restrict", STAFF, False), ("set_null", OFFICE, False)],
)
def test_a_hidden_reference_must_not_show_in_what_a_delete_does(is_first, on_delete, deleters, is_safe):
    items = Table("items", Item, scopes=["team:{team}"], indexes=[Index("i", "supplier")])
    suppliers = Table("suppliers", Item, scopes=["team:{team}"])
    app = App(Schema(version=1, tables=[items, suppliers]))
    app.permit(suppliers, delete=deleters)
    first, second = [
        lambda: app.permit(items, hidden={"supplier": OFFICE}),
        lambda: app.reference("supplier", items, "supplier", suppliers, on_delete=on_delete),
    ][:: -1 if is_first else 1]
    first()
    if is_safe:
        assert second() is None
    else:
        with pytest.raises(SchemaError, match="would reveal the hidden column 'supplier'"):
            second()


def test_what_answers_clients_encodes_rows_only_through_a_projection():
    doors = [*(KIT / "partition").glob("[pro]*/*.py"), KIT / "partition/commit/reply.py"]
    used = {
        (path.name, node.attr)
        for path in doors
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and node.attr in ("codec", "layout")
        if not ast.unparse(node.value).endswith("projection")
    }
    assert (len(doors) > 30, used) == (True, set())


def test_explain_points_out_likely_mistakes():
    app, items = declare({"hidden": {"cost": ["ofice"]}, "update": ["@name"]})
    app.command("raise", Item, authorize=lambda *_: True, as_role="boss")(lambda *_: [])
    assert [*table_lines(app, items)][-2:] == [
        "  note: whoever writes a row can set name to any actor; fill or read_only would guard it",
        "  note: no permit gives the role ofice any action",
    ]
    assert [*operation_lines(app, ())] == ["the command raise runs with the role boss, which no permit names"]


def test_explain_says_who_may_do_what_and_token_gives_roles(tmp_path):
    folder = make_project(tmp_path, (ROOT / "tests/apps/clinic.py").read_text())
    assert durable(folder, "explain", "remarks").output.splitlines() == [
        "remarks  (by ward)",
        "  read    whoever holds its scopes",
        "  insert  doctor, nurse",
        "  update  the actor in author",
        "  delete  the actor in author, doctor",
    ]
    lines = durable(folder, "explain").output.splitlines()
    assert {
        "  column note: read by doctor; written by doctor",
        "  column paid: read by doctor, nurse, visitor; written by the server alone",
        "cases  (by ward or patient)",
        "  write   whoever holds its scopes",
        "tariffs  (roles by the variable tenant_wide)",
        "the command pay runs as the server",
        "the command change_as_doctor runs with the role doctor",
        "find",
    } <= set(lines)
    token = durable(folder, "token", "--scope", "ward=a", "--role", "nurse", "--claim", "owner=true", "--claim", "a=b")
    claims = jwt.decode(token.output.strip(), options={"verify_signature": False})
    assert (claims["scopes"], claims["owner"], claims["a"]) == ({"ward": {"a": ["nurse"]}}, True, "b")
    assert durable(folder, "explain", "pay").output == "the command pay runs as the server\n"
    assert "no permit names the role 'nures'" in durable(folder, "token", "--role", "nures").output
