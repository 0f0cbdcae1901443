"""Reads over staged rows give what plain SQLite gives once the same rows are written."""

import json
import sqlite3
from contextlib import closing

from hypothesis import given, settings
from hypothesis import strategies as st

import lab
from durable.testing import delete
from support.in_process import InProcess
from support.rows import item, probe

IDS = st.sampled_from(["", "a", "B", "b", "é", "\uff5e", "\U0001f600", *"0123456"])
FIELDS = st.fixed_dictionaries(
    {
        "project_id": st.sampled_from("pq"),
        "kind": st.sampled_from([None, "k", "k", "bad"]),
        "amount": st.none() | st.integers(-9, 9),
        "slug": st.sampled_from([None, None, None, "x", "y"]),
    }
)
COMMITS = st.lists(st.lists(st.tuples(IDS, st.none() | FIELDS), min_size=1, max_size=4), min_size=1, max_size=12)
UPSERT = (
    "INSERT INTO items VALUES (:id, :project_id, :kind, :amount, :slug) "
    "ON CONFLICT (id) DO UPDATE SET kind = :kind, amount = :amount, slug = :slug"
)


def apply(model, writes):
    try:
        with model:
            for row_id, fields in writes:
                if fields and fields["kind"] == "bad":
                    raise LookupError
                model.execute(
                    UPSERT if fields else "DELETE FROM items WHERE id = :id", {"id": row_id, **(fields or {})}
                )
    except LookupError:
        return "item.bad"
    except sqlite3.IntegrityError:
        return "sync.constraint_violation"
    return "applied"


@settings(max_examples=150)
@given(st.lists(COMMITS, min_size=1, max_size=3), st.sampled_from([None, "k"]), st.integers(1, 5))
def test_staged_reads_match_sqlite(groups, kind, limit):
    world = InProcess(lab.app)
    device, model = world.device(), sqlite3.connect(":memory:")
    model.execute("CREATE TABLE items (id TEXT PRIMARY KEY, project_id, kind, amount, slug UNIQUE)")
    steps = [
        ["page", "scan", "items", [{"projectId": ["p", "q"]}], limit],
        ["page", "scan_by_index", "items", ["items_by_kind", "p", kind], limit],
        ["call", "count_by_index", "items", ["items_by_kind", "p", kind], {}],
        ["call", "sum", "items", ["amount", {"projectId": "p"}], {}],
    ]
    for commits in groups:
        pushed = [
            [item(key, **fields) if fields else delete(lab.items, key) for key, fields in each] for each in commits
        ]
        reply = device.push(*pushed, [probe(*steps, ["report"])])
        assert reply.outcomes[:-1] == [apply(model, writes) for writes in commits]
        of_kind = [
            row[0]
            for row in model.execute("SELECT id FROM items WHERE project_id = 'p' AND kind IS ? ORDER BY id", [kind])
        ]
        assert json.loads(reply.results[-1].results[0].message) == [
            [row[0] for row in model.execute("SELECT id FROM items ORDER BY id")],
            of_kind,
            len(of_kind),
            model.execute("SELECT total(amount) FROM items WHERE project_id = 'p'").fetchone()[0],
        ]
        query = "SELECT id, project_id, kind, amount, slug FROM items ORDER BY id"
        assert world.database.connection.execute(query).fetchall() == model.execute(query).fetchall()
    model.close()
    world.close()


MANY_IDS = [f"{number:02}" for number in range(40)]
SOME_ID = st.sampled_from(MANY_IDS)
RUNS = st.builds(
    lambda start, length, fields: [(row_id, fields) for row_id in MANY_IDS[start : start + length]],
    st.sampled_from([0, 0, 7, 30]),
    st.sampled_from([1, 2, 9, 35]),
    st.none() | FIELDS,
)
IN_P = "FROM items WHERE project_id = 'p'"


def reads(row_id, after, limit, kind):
    """Pairs of a validator's read and the SQL that must agree with it."""
    page = {"after": after, "limit": limit}
    rest = f"AND id > '{after or ''}' ORDER BY id LIMIT {limit}"
    of_kind = f"{IN_P} AND kind IS {f'{kind!r}' if kind else 'NULL'}"
    return [
        (
            ["scan", [{"org_id": "o", "projectId": "p"}], page],
            f"SELECT json_group_array(id) FROM (SELECT id {IN_P} {rest})",
        ),
        (
            ["scan_by_index", ["items_by_kind", "p", kind], page],
            f"SELECT json_group_array(id) FROM (SELECT id {of_kind} {rest})",
        ),
        (["scan_by_index", ["items_by_slug", "x"], {}], "SELECT json_group_array(id) FROM items WHERE slug = 'x'"),
        (["count", [{"projectId": "p"}], {}], f"SELECT count(*) {IN_P}"),
        (["sum_by_index", ["amount", "items_by_kind", "p", kind], {}], f"SELECT total(amount) {of_kind}"),
        (
            ["get", [row_id], {}],
            "SELECT json_object('id', id, 'org_id', 'o', 'project_id', project_id, 'kind', kind, 'amount', amount, "
            f"'ratio', NULL, 'slug', slug) FROM items WHERE id = '{row_id}' UNION ALL SELECT 'null'",
        ),
    ]


@settings(max_examples=60)
@given(
    st.lists(st.tuples(RUNS, st.booleans()), min_size=2, max_size=4),
    st.builds(reads, SOME_ID, st.none() | SOME_ID, st.sampled_from([1, 3, 8, 9, 100]), st.sampled_from([None, "k"])),
)
def test_reads_repeated_within_a_group_see_past_long_runs_of_staged_rows(commits, asked):
    """Staged rows hide whole pages of D1's, and the group's cache of those pages must not outlive their truth."""
    world = InProcess(lab.app)
    device, model = world.device(), sqlite3.connect(":memory:")
    model.execute("CREATE TABLE items (id TEXT PRIMARY KEY, project_id, kind, amount, slug UNIQUE)")
    stored = [(row_id, {"project_id": "p", "kind": "k", "amount": 1, "slug": None}) for row_id in MANY_IDS[:36]]
    assert device.commit(*(item(row_id, **fields) for row_id, fields in stored)) == apply(model, stored)
    steps = [["call", method, "items", *arguments] for (method, *arguments), _ in asked]
    report, report_before = probe(*steps, ["report"]), probe(*(["before", *step] for step in steps), ["report"])

    def answers(database):
        return [json.loads(str(database.execute(sql).fetchone()[0])) for _, sql in asked]

    pushed, expected = [], []
    for writes, is_kept in commits:
        operations = [item(key, **fields) if fields else delete(lab.items, key) for key, fields in writes]
        # A report rejects its commit, so the first reads the commit's own pending rows, and then they go.
        with closing(sqlite3.connect(":memory:")) as trial:
            model.backup(trial)
            outcome = apply(trial, writes)
            pushed.append([*operations, report])
            expected.append(answers(trial) if outcome == "applied" else outcome)
            pushed.append([*operations, report_before])
            expected.append(answers(model) if outcome == "applied" else outcome)
        if is_kept:
            pushed.append(operations)
            expected.append(apply(model, writes))
        pushed.append([report])
        expected.append(answers(model))
    reply = device.push(*pushed)
    assert expected == [
        json.loads(result.results[0].message) if outcome == "probe.report" else outcome
        for result, outcome in zip(reply.results, reply.outcomes, strict=True)
    ]
    model.close()
    world.close()
