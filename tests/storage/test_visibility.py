"""An actor's rights as a predicate, as a lookup and as SQL give one answer."""

from itertools import product

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from durable import Row, Table
from durable.permissions.permit import Permit, Permits
from durable.permissions.rights import Rights
from durable.storage import visibility
from durable.storage.database import Statement
from durable.storage.lookups import Lookup
from durable.testing.fakes import SqliteD1

VALUES = {"org": ["a", "*", "1", "", None], "team": [0, 1, -7, None], "open": [True, False, None]}
TEXTS = st.sampled_from(["a", "A", "*", "", "0", "1", "01", "-7", "true", "false", "null"])
FIELDS = [("id", str), ("org", str | None), ("team", int | None), ("open", bool | None), ("cost", int | None)]
TABLE = Table("things", msgspec.defstruct("Thing", FIELDS, bases=(Row,)), scopes=[f"s:{{{name}}}" for name in VALUES])
ROWS = [(str(n), *values, 1) for n, values in enumerate(product(*VALUES.values()))]
STORABLE = [row for row in ROWS if None not in row and "" not in row]
DATABASE = SqliteD1(["CREATE TABLE things (id TEXT, org TEXT, team INTEGER, open INTEGER, cost INTEGER)"])
DATABASE.connection.executemany("INSERT INTO things VALUES (?, ?, ?, ?, ?)", ROWS)
HELD = st.frozensets(TEXTS) | st.dictionaries(TEXTS, st.sampled_from(["reader", "office", "writer", "unknown"]))
COST = 4


def rights_of(granted, needs="no permit"):
    permits, actions = Permits(), {"read": ["reader", "office"], "insert": ["writer"], "update": [], "delete": []}
    if needs != "no permit":
        permits.add(Permit(TABLE, actions, {"cost": ["office"]}, {}, needs))
    return Rights(permits, granted)


def permitted(rights, rows=ROWS):
    return [row for row in rows if rights.may("read", TABLE, row)]


def test_every_scope_must_be_held_and_nobody_holds_an_empty_value():
    rights = rights_of({"org": ["*"], "team": ["1", "01", ""], "open": ["false"]})
    assert [row[1:COST] for row in permitted(rights)] == [(org, 1, False) for org in "a*1"]
    assert permitted(rights_of({"org": ["*"], "team": ["*"]})) == []


@given(
    st.fixed_dictionaries(dict.fromkeys(VALUES, HELD)),
    st.sampled_from(["no permit", None, "all", "any"]),
    st.booleans(),
)
def test_the_three_forms_agree(granted, needs, uses_indexes):
    rights = rights_of(granted, needs)
    sight, read = rights.sight(TABLE), permitted(rights, STORABLE)
    with_cost = [row for row in read if not rights.hidden(TABLE, row)]
    assert [row for row in STORABLE if sight.shows(TABLE.scopes_of(row))] == read
    assert [row for row in read if not sight.hidden(TABLE.scopes_of(row))] == with_cost

    held = [visibility.held_values(sight, TABLE, scope) for scope in TABLE.scopes]
    where = " AND ".join(
        visibility.condition(scope.column, number, is_listed=uses_indexes and values is not None)
        for number, (scope, values) in enumerate(zip(TABLE.scopes, held, strict=True), 1)
    )
    sql = f"SELECT id, {visibility.clause(TABLE, 4, 1)} FROM things WHERE {where} AND {visibility.clause(TABLE, 4, 0)}"
    clauses = visibility.clauses_parameter(TABLE, [sight.some, sight.columns.get(COST)])
    (found,) = DATABASE.run([Statement(sql, (*map(visibility.parameter, held), clauses))])
    assert [tuple(each) for each in found] == [(row[0], row in with_cost) for row in permitted(rights)]

    by_team = Lookup(TABLE, (2,), (frozenset([0, 1]),))
    for summed, rows in ((None, read), (COST, with_cost)):
        lookup = visibility.narrow(sight, by_team, summed)
        assert list(filter(lookup.matches, STORABLE)) == [row for row in rows if row[2] in (0, 1)]
