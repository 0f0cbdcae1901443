"""The scope predicate, its lookup and its SQL give one answer."""

from itertools import product

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from durable import Row, Table
from durable.protocol.scopes import as_sets
from durable.storage import visibility
from durable.storage.database import Statement
from durable.storage.lookups import Lookup
from durable.testing.fakes import SqliteD1

VALUES = {"org": ["a", "*", "1", "", None], "team": [0, 1, -7, None], "open": [True, False, None]}
TEXTS = ["a", "A", "*", "", "0", "1", "01", "-7", "true", "false", "null"]
FIELDS = [("id", str), ("org", str | None), ("team", int | None), ("open", bool | None)]
TABLE = Table("things", msgspec.defstruct("Thing", FIELDS, bases=(Row,)), scopes=[f"s:{{{name}}}" for name in VALUES])
ROWS = [(str(n), *values) for n, values in enumerate(product(*VALUES.values()))]
DATABASE = SqliteD1(["CREATE TABLE things (id TEXT, org TEXT, team INTEGER, open INTEGER)"])
DATABASE.connection.executemany("INSERT INTO things VALUES (?, ?, ?, ?)", ROWS)


def permitted(allowed):
    return [row for row in ROWS if visibility.permits(allowed, TABLE, row)]


def test_every_scope_must_be_held_and_nobody_holds_an_empty_value():
    allowed = as_sets({"org": ["*"], "team": ["1", "01", ""], "open": ["false"]})
    assert [row[1:] for row in permitted(allowed)] == [(org, 1, False) for org in "a*1"]
    assert permitted(as_sets({"org": ["*"], "team": ["*"]})) == []


@given(st.fixed_dictionaries(dict.fromkeys(VALUES, st.frozensets(st.sampled_from(TEXTS)))), st.booleans())
def test_the_three_forms_agree(allowed, uses_indexes):
    held = [visibility.held_values(allowed, TABLE, scope) for scope in TABLE.scopes]
    where = " AND ".join(
        visibility.condition(scope.column, number, is_listed=uses_indexes and values is not None)
        for number, (scope, values) in enumerate(zip(TABLE.scopes, held, strict=True), 1)
    )
    (found,) = DATABASE.run([Statement(f"SELECT id FROM things WHERE {where}", tuple(map(visibility.parameter, held)))])
    assert [row_id for (row_id,) in found] == [row[0] for row in permitted(allowed)]

    storable = [row for row in ROWS if None not in row and "" not in row]
    lookup = visibility.narrow(allowed, Lookup(TABLE, (2,), (frozenset([0, 1]),)))
    assert list(filter(lookup.matches, storable)) == [row for row in permitted(allowed) if row[2] in (0, 1)]
