"""Reads over staged rows give what plain SQLite gives once the same rows are written."""

import json
import sqlite3

from hypothesis import given, settings
from hypothesis import strategies as st

import lab
from durable.testing import delete
from support import InProcess, item, probe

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
