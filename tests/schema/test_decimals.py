"""Decimals go by value, exactly, in indexes, checks, hooks, queries and the replica."""

import sqlite3
from decimal import Decimal
from fractions import Fraction

import apsw
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from durable import App, Check, Index, Put, Row, Schema, SchemaError, SyncError, Table
from durable.schema import decimals
from support.clients import Link

NUMBERS = st.from_regex(r"-?[019]{1,45}(\.[019]{1,45})?|-?[01]{1,2}(\.[01]{1,2})?", fullmatch=True).map(
    decimals.canonical
)
BIG = "12345678901234567890123456789.1"
PRICES = {"a": "9.50", "b": "10", "c": "10.00", "d": "-2.5", "e": "-10", "f": BIG, "g": f"{BIG}1", "h": None}


class Line(Row):
    id: str
    shop: str = "s"
    price: Decimal | None = None
    quantity: int = 2
    weight: float = 1
    code: Decimal | None = None


class Params(msgspec.Struct):
    least: Decimal | None = None
    whole: int = 10
    text: str = ""


class Found(msgspec.Struct):
    v: Decimal | None


class Named(msgspec.Struct):
    id: str


lines = Table(
    "lines",
    Line,
    scopes=["shop:{shop}"],
    indexes=[Index("by_price", "price"), Index("by_code", "code", unique=True)],
    checks=[Check("line.code", "code >= 0.5 AND code < 100")],
)


@pytest.fixture
def app():
    return App(Schema(version=1, tables=[lines]))


def stocked(world):
    rows = [Line(name, price=price and Decimal(price)) for name, price in PRICES.items()]
    device = world.device()
    assert device.commit(*(Put(lines, row) for row in rows)) == "applied"
    return device


@given(st.lists(NUMBERS, min_size=1, max_size=6))
def test_sql_agrees_with_exact_arithmetic(numbers):
    def ask(sql):
        values = "(SELECT value AS v FROM json_each(?))"
        return apsw.Connection("").execute(sql.format(values), [msgspec.json.encode(numbers).decode()]).fetchall()

    keyed = ask(f"SELECT v, {decimals.order_sql('v')}, {decimals.fits_sql('v')} FROM {{}}")
    for left, left_key, fits in keyed:
        assert fits
        assert all((Fraction(left) < Fraction(right)) == (left_key < key) for right, key, _ in keyed)
        assert all((Fraction(left) == Fraction(right)) == (left_key == key) for right, key, _ in keyed)
    ((total, least),) = ask(f"SELECT {decimals.sum_sql('v', '-3')}, {decimals.extreme_sql('min', 'v')} FROM {{}}")
    assert Fraction(decimals.parse_sum(total)) == -3 * sum(map(Fraction, numbers))
    assert Fraction(least) == min(map(Fraction, numbers))


@given(st.text("-+.01e ", max_size=5))
def test_sql_knows_the_canonical_spelling(text):
    try:
        is_canonical = decimals.canonical(text) == text
    except ValueError:
        is_canonical = False
    assert apsw.Connection("").execute(f"SELECT {decimals.fits_sql('?1')}", [text]).get == is_canonical


@pytest.mark.parametrize("together", [False, True])
def test_a_unique_index_and_a_check_go_by_value(app, in_process, together):
    world = in_process(app)
    commits = [[Put(lines, Line(code, code=Decimal(code)))] for code in ("9.5", "9.50", "10", "10.0", "0.49", "100")]
    outcomes = world.device().push(*commits).outcomes if together else [world.device().commit(*c) for c in commits]
    assert outcomes == [*["applied", "sync.constraint_violation"] * 2, "line.code", "line.code"]
    for code, cause in (("10.000", "UNIQUE"), ("0.4", "CHECK")):
        with pytest.raises(apsw.ConstraintError, match=cause):
            world.sql(f"UPDATE lines SET code = '{code}' WHERE id = '9.5'")


def test_hooks_find_and_add_by_value(app, in_process):
    seen = []

    @app.validate_commit
    async def look(commit):
        found = await commit.scan_by_index(lines, "by_price", Decimal("10.0"))
        seen.append(([row.id for row in found], str(await commit.sum(lines, "price", {"shop": "s"}))))

    device = stocked(in_process(app))
    device.commit(Put(lines, Line("a", price=Decimal("10.000"))), Put(lines, Line("g")))
    assert seen == [(["b", "c"], "24691357802469135780246913595.21"), (["a", "b", "c"], f"{BIG[:-5]}806.600")]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("WHERE price IS NOT NULL ORDER BY price, id", "edabcfg"),
        ("l ORDER BY l.price DESC NULLS LAST, id LIMIT 3", "gfb"),
        ('WHERE "price" = 10.0 ORDER BY id', "bc"),
        ("WHERE :least IS NULL OR price>:least ORDER BY id", "bcfg"),
        ("WHERE (price) BETWEEN (-2.5) AND :whole AND NOT 9.5 <> price", "a"),
        (f"WHERE price > {BIG}", "g"),
        ("WHERE price < quantity /* note */ ORDER BY id", "de"),
        ("WHERE price = (SELECT min(price) FROM lines)", "e"),
        ("WHERE coalesce(price, 0) = 0", "h"),
        ("WHERE CAST(price AS REAL) * 2 = 19", "a"),
        ("WHERE CAST(price AS REAL) * quantity < :least ORDER BY id", "de"),
        ("WHERE shop IS NOT DISTINCT FROM 's' AND price IS NOT DISTINCT FROM 10.0 ORDER BY 1", "bc"),
        ("WHERE CASE WHEN quantity > 1 THEN price ELSE 0 END < 9.6 ORDER BY id", "ade"),
        ("WHERE id IN (WITH RECURSIVE r(n) AS (SELECT 'a') SELECT n FROM r)", "a"),
    ],
)
def test_a_query_compares_and_orders_by_value(app, in_process, sql, expected):
    app.query("q", f"SELECT id FROM lines {sql}", params=Params, row=Named)
    assert "".join(row["id"] for row in stocked(in_process(app)).query("q", least="9.5000")) == expected


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT sum(price) AS v FROM lines WHERE price < 100", ["17.00"]),
        ("SELECT sum(l.price * l.quantity) AS v FROM lines l WHERE id = 'g'", ["24691357802469135780246913578.22"]),
        ("SELECT sum(price) AS v FROM lines WHERE id = 'h'", [None]),
        ("SELECT coalesce(sum(price), 0.00) AS v FROM lines WHERE id = 'h'", ["0.00"]),
        ("SELECT (SELECT sum(price) FROM lines WHERE price < 0) AS v", ["-12.5"]),
        ("SELECT sum(CASE WHEN price < 0 THEN price ELSE 0 END) AS v FROM lines GROUP BY shop", ["-12.5"]),
        ("SELECT sum(price * 2) AS v FROM lines WHERE id = 'a'", ["19.00"]),
        ("SELECT price AS v, min(price) AS m, sum(price) AS s FROM lines", ["-10"]),
        ("SELECT price AS 'v' FROM lines WHERE price > 0 ORDER BY v LIMIT 1", ["9.50"]),
        ("SELECT max(price) AS v FROM lines", [f"{BIG}1"]),
        ("SELECT count(DISTINCT price) AS v FROM lines", ["6"]),
        ("SELECT count(*) AS v FROM lines GROUP BY price HAVING count(*) > 1", ["2"]),
        ("SELECT price AS v FROM lines WHERE v < 10 ORDER BY v", ["-10", "-2.5", "9.50"]),
        ("WITH t AS (SELECT price AS p FROM lines) SELECT p AS v FROM t WHERE p > 9 ORDER BY p LIMIT 1", ["9.50"]),
        ("SELECT max(p) AS v FROM (SELECT price AS p FROM lines WHERE id < 'c')", ["10"]),
    ],
)
def test_a_query_adds_exactly(app, in_process, sql, expected):
    app.query("q", sql, params=Params, row=Found)
    assert [row["v"] for row in stocked(in_process(app)).query("q")] == expected


@pytest.mark.parametrize(
    "sql",
    [
        *(f"SELECT {item} AS v FROM lines" for item in ("price * 2", "avg(price)", "-price", "sum(price * weight)")),
        *(f"SELECT {item} AS v FROM lines" for item in ("total(price)", "max(price, 1)", "sum(price) OVER ()")),
        *(f"SELECT id AS v FROM lines WHERE {term}" for term in ("price", "price > :text", "price + 1 > 2")),
        *(f"SELECT id AS v FROM lines WHERE {term}" for term in ("price > 1 + 1", "price IN (1, 2)", "price > weight")),
        "SELECT sum(price) AS v FROM lines GROUP BY shop ORDER BY v",
        "SELECT shop AS v FROM lines GROUP BY shop HAVING sum(price) > 1",
        "SELECT price AS v FROM lines ORDER BY 1",
        "WITH t AS (SELECT price FROM lines) SELECT id AS v FROM lines WHERE (SELECT * FROM t) > 50",
        "SELECT id AS v FROM lines WHERE shop IS NOT DISTINCT FROM :text AND price IN (9.5)",
        "SELECT sum(price * 1.5) AS v FROM lines",
        "SELECT CASE WHEN 1 THEN price ELSE weight END AS v FROM lines",
        "SELECT DISTINCT price AS v FROM lines",
        "SELECT price AS v FROM lines UNION SELECT code FROM lines",
        "SELECT p + 1 AS v FROM (SELECT price AS p FROM lines)",
        "SELECT p + 1 AS v FROM (SELECT price p FROM lines)",
        "SELECT (SELECT price FROM lines) + 1 AS v",
        "WITH t(p) AS (SELECT price FROM lines) SELECT p + 1 AS v FROM t",
        "SELECT a.id AS v FROM lines a JOIN lines b USING (price)",
        "SELECT id AS v, code AS price FROM lines ORDER BY price",
        "SELECT id AS v FROM lines WHERE 1 IN (SELECT price FROM lines)",
    ],
)
def test_a_query_that_could_not_be_exact_is_refused(app, sql):
    with pytest.raises(SchemaError, match="it cannot use"):
        app.query("q", sql, params=Params, row=Found)


def test_a_sum_needs_a_decimal_field_and_a_parameter_a_finite_value(app, in_process):
    with pytest.raises(SchemaError, match="must be a Decimal"):
        app.query("q", "SELECT sum(price) AS id FROM lines", params=Params, row=Named)
    app.query("q", "SELECT id FROM lines WHERE price > :least", params=Params, row=Named)
    with pytest.raises(SyncError, match="finite number"):
        in_process(app).device().query("q", least="NaN")


def test_a_column_that_is_called_as_a_keyword(in_process):
    row = msgspec.defstruct("Rest", [("id", str), ("left", Decimal)], bases=(Row,))
    app = App(Schema(version=1, tables=[rests := Table("rests", row, tenant_wide=True)]))
    with pytest.raises(SchemaError, match="double quotes"):
        app.query("bare", "SELECT id FROM rests ORDER BY left", params=Params, row=Named)
    app.query("q", "SELECT id FROM rests r ORDER BY r.left", params=Params, row=Named)
    device = in_process(app).device()
    device.commit(*(Put(rests, row(text, Decimal(text))) for text in ("10", "9.5")))
    assert device.query("q") == [{"id": "9.5"}, {"id": "10"}]


def test_a_range_uses_the_index(app):
    app.query("q", "SELECT id FROM lines WHERE price > :least ORDER BY price", params=Params, row=Named)
    steps = " ".join(app._hooks.operations["q"].query.plan[1])
    assert "by_price (_sync_partition=? AND <expr>>?)" in steps and "ORDER BY" not in steps


def test_the_replicas_sql_goes_by_value(app, in_process):
    stocked(world := in_process(app))
    with Link(world).client() as client:
        client.subscribe(lines, shop="s")
        client.sync()
        assert [row["id"] for row in client.sql("SELECT id FROM lines WHERE price > 9 ORDER BY price, id")] == [
            *"abcfg"
        ]
        assert client.sql("SELECT decimal_sum(price) AS v FROM lines WHERE price <= 10") == [{"v": "17.00"}]
        sql = "SELECT decimal_sum(price, quantity) AS v FROM lines WHERE price = ?"
        assert client.sql(sql, [Decimal("9.5")]) == [{"v": "19.00"}]
        with pytest.raises(sqlite3.OperationalError):
            client.sql("SELECT decimal_sum(price * quantity) FROM lines")
