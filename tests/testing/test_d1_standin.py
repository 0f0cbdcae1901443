"""The stand-in for D1 answers as workerd's D1 does. Each case runs on both, against one expectation."""

import re

import pytest

from durable.devserver.workerd import SqlError
from durable.storage.database import Statement
from durable.testing.fakes import SqliteD1
from support.projects import first_migration
from support.rows import example_app

AUTH, FENCE = "not authorized|To execute a transaction", "constraint failed: _sync_fence.*SQLITE_CONSTRAINT"
ADD = (
    "INSERT INTO _sync_partitions (_sync_partition, epoch, rotated, counter, seq, horizon, created_at, active_at) "
    "VALUES (?1, 'e', 0, ?2, 0, 0, 0, 0)"
)
FIND = "SELECT counter FROM _sync_partitions WHERE _sync_partition = ?1"


class Refusal(Exception):
    pass


def columns(count):
    return "SELECT " + ", ".join(f"1 AS c{at}" for at in range(count))


def parameters(count):
    return f"SELECT 1 IN ({', '.join('?' * count)})", *[1] * count


def as_batch(run, error_type):
    def batch(*statements):
        try:
            return run([Statement(sql, tuple(params)) for sql, *params in statements])
        except error_type as error:
            raise Refusal(str(error)) from None

    return batch


@pytest.fixture(scope="module")
def standin():
    return as_batch(SqliteD1([first_migration(example_app.schema)]).run, RuntimeError)


@pytest.fixture
def workerd(server):
    def run(statements):
        return [[tuple(row.values()) for row in rows] for rows in server._workerd.batch("DB", statements)]

    return as_batch(run, SqlError)


@pytest.fixture(params=["standin", pytest.param("workerd", marks=pytest.mark.workerd)])
def batch(request):
    return request.getfixturevalue(request.param)


ANSWERS = {
    "100 parameters": (parameters(100), (1,)),
    "100 columns": ((columns(100),), (1,) * 100),
    "100,000 bytes of SQL": (("SELECT 1 AS a".ljust(100_000),), (1,)),
    "5 compound terms": ((" UNION ".join(["SELECT 1"] * 5),), (1,)),
    "99 terms deep": (("SELECT " + " OR ".join(["?1"] * 99), 1), (1,)),
    "a pattern of 50 bytes": (("SELECT 'a' LIKE ?", "%" * 50), (1,)),
    "a value of 2,000,000 bytes": (("SELECT length(hex(zeroblob(999999)))",), (1_999_998,)),
    "numbers bind as floats": (("SELECT typeof(?1), ?1 / 2, CAST(?1 AS TEXT)", 5), ("real", 2.5, "5.0")),
    "whole floats return as integers": (("SELECT 1.0, 1e20, 1e21, 0.5",), (1, 10**20, 1e21, 0.5)),
    "large integers are rounded": (("SELECT 9007199254740993, 9223372036854775807",), (2**53, 9223372036854776000)),
    "integers in JSON stay exact": (("SELECT CAST(?->>0 AS TEXT)", "[9007199254740993]"), ("9007199254740993",)),
    "infinity returns as null": (("SELECT 1e999",), (None,)),
    "a blob returns as numbers": (("SELECT unhex('00ff'), hex(NULL)",), ([0, 255], "")),
    "NUL survives": (("SELECT ?, ?->>0", "a\0b", '["a\\u0000b"]'), ("a\0b", "a\0b")),
    "text orders as UTF-8": (("SELECT ? < ?, 'B' < 'a'", "\uff5e", "\U0001f600"), (1, 1)),
    "columns of one name collapse": (("SELECT 1 AS a, 2 AS b, 3 AS a",), (3, 2)),
    "foreign keys are on": (("PRAGMA foreign_keys",), (1,)),
}
REFUSALS = {
    "101 parameters": (parameters(101), "too many SQL variables.*SQLITE_ERROR"),
    "101 columns": ((columns(101),), "too many columns.*SQLITE_ERROR"),
    "100,001 bytes of SQL": ((f"SELECT '{'a' * 99_992}'",), "SQLITE_TOOBIG"),
    "6 compound terms": ((" UNION ".join(["SELECT 1"] * 6),), "too many terms.*SQLITE_ERROR"),
    "101 terms deep": (("SELECT " + " OR ".join(["?1"] * 101), 1), "tree is too large.*SQLITE_ERROR"),
    "128 arguments": ((f"SELECT max({', '.join('1' * 128)})",), "too many arguments.*SQLITE_ERROR"),
    "a pattern of 51 bytes": (("SELECT 'a' LIKE ?", "%" * 51), "pattern too complex.*SQLITE_ERROR"),
    "a value of 10 MB": (("SELECT length(hex(zeroblob(5000000)))",), "SQLITE_TOOBIG"),
    "an unused parameter": (("SELECT ?1", 1, 2), "Wrong number of parameter bindings"),
    "a missing parameter": (("SELECT ?1, ?2", 1), "Wrong number of parameter bindings"),
    "a missing table": (("SELECT 1 FROM absent",), "no such table: absent.*SQLITE_ERROR"),
    "a missing index": (("SELECT 1 FROM tasks INDEXED BY absent",), "no such index: absent: SQLITE_ERROR"),
    "malformed JSON": (("SELECT ?->>0", "["), "malformed JSON.*SQLITE_ERROR"),
    "a transaction": (("BEGIN",), AUTH),
    "a savepoint": (("SAVEPOINT a",), AUTH),
    "a temporary table": (("CREATE TEMP TABLE a (b)",), AUTH),
    "another database": (("ATTACH ':memory:' AS a",), AUTH),
    "a reserved name": (("CREATE TABLE _cf_a (b)",), AUTH),
    "a pragma off the list": (("PRAGMA user_version",), AUTH),
}


@pytest.mark.parametrize("case", ANSWERS)
def test_answers(batch, case):
    statement, expected = ANSWERS[case]
    ((row,),) = batch(statement)
    assert [(type(value), value) for value in row] == [(type(value), value) for value in expected]


@pytest.mark.parametrize("case", REFUSALS)
def test_refusals(batch, case):
    statement, words = REFUSALS[case]
    with pytest.raises(Refusal, match=f"^D1_ERROR: .*({words})"):
        batch(statement)


def test_an_empty_batch_is_refused(batch):
    with pytest.raises(Refusal, match="No SQL statements"):
        batch()


@pytest.mark.parametrize(("counter", "words"), [(None, FENCE), (2, "UNIQUE constraint failed.*SQLITE_CONSTRAINT")])
def test_a_failing_statement_undoes_its_batch(batch, partition, counter, words):
    with pytest.raises(Refusal, match=words):
        batch((ADD, partition, 1), (ADD, partition, counter))
    assert batch((FIND, partition)) == [[]]


def test_an_update_that_matches_nothing_lets_its_batch_commit(batch, partition):
    update = "UPDATE _sync_partitions SET counter = 5 WHERE _sync_partition = ?1 AND counter = 4"
    assert batch((ADD, partition, 1), (update, partition), (FIND, partition)) == [[], [], [(1,)]]
    assert batch(("DELETE FROM _sync_partitions WHERE _sync_partition = ?1 RETURNING counter", partition)) == [[(1,)]]


def test_the_standin_allows_no_function_that_d1_lacks(standin, workerd):
    def lacks(batch, name, count):
        try:
            batch((f'SELECT "{name}"({", ".join(["NULL"] * (count if count >= 0 else 2))})',))
        except Refusal as refusal:
            return bool(re.search("not authorized|no such function", str(refusal)))
        return False

    functions = dict(SqliteD1().connection.execute("SELECT name, narg FROM pragma_function_list"))
    allowed = [function for function in functions.items() if not lacks(standin, *function)]
    assert 100 < len(allowed) < len(functions)
    assert [name for name, count in allowed if lacks(workerd, name, count)] == []


@pytest.mark.parametrize("sql", ["SELECT length(hex(zeroblob(1000001)))", f"SELECT max({', '.join('1' * 33)})"])
def test_the_standin_keeps_the_published_limit_where_local_d1_is_looser(standin, workerd, sql):
    assert workerd((sql,)) in ([[(2_000_002,)]], [[(1,)]])
    with pytest.raises(Refusal, match=r"SQLITE_TOOBIG|too many arguments"):
        standin((sql,))
