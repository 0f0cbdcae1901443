"""An edit costs the same however many wait before it. The cost is counted in steps of SQLite's machine."""

import random
import sqlite3
from contextlib import closing

import pytest

from durable import Delete
from support.clients import Link, codes, put_task
from support.rows import example_app, tasks


def put_over(client, title="t"):
    return put_task("a", title, if_version=client.version(tasks, "a"))


EDITS = {
    "puts": lambda client, n, title: put_task("a", title),
    "puts that read the version": lambda client, n, title: put_task("a", title, priority=client.version(tasks, "a")),
    "conditional puts": lambda client, n, title: put_over(client, title),
    "deletes": lambda client, n, title: Delete(tasks, "a"),
    "puts and deletes": lambda client, n, title: Delete(tasks, "a") if n % 2 else put_task("a", title),
    "different rows": lambda client, n, title: put_task(str(n), title),
}


@pytest.fixture
def link(in_process):
    return Link(in_process(example_app))


def steps(client, work):
    taken = []
    client._file._db.set_progress_handler(lambda: taken.append(None), 1)
    work()
    client._file._db.set_progress_handler(None, 1)
    return len(taken)


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_a_late_edit_costs_what_an_early_one_did(link, edit):
    with link.client() as client:
        refused = [client.commit([put_task("other")]) for _ in range(3)]
        costs = []
        for n in range(400):
            if n == 100:
                for commit_id in refused:
                    client.cancel(commit_id)
            costs.append(steps(client, lambda n=n: client.commit([edit(client, n, "t")])))
        assert max(costs[-10:]) <= max(costs[2:12])


@pytest.mark.parametrize("fate", ["applied", "rejected", "cancelled"])
@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_emptying_the_outbox_costs_the_same_for_each_commit(in_process, edit, fate):
    def cost(count):
        with Link(in_process(example_app)).client() as client:
            client.subscribe(tasks, project_id="p")
            client.sync()
            ids = [client.commit([edit(client, n, "x" * (201 if fate == "rejected" else 1))]) for n in range(count)]

            def cancel():
                for commit_id in ids:
                    if client.outcome(commit_id).status == "pending":
                        client.cancel(commit_id)

            taken = steps(client, cancel if fate == "cancelled" else client.sync)
            assert client.pending() == client.sql("SELECT 1 FROM _sync_runs") == []
            return taken / count

    assert cost(80) < 1.05 * cost(20)


def test_the_version_follows_the_writes_that_are_left(link):
    chance, waiting = random.Random(1), {}
    with link.client() as client:
        for _ in range(600):
            if len(waiting) > chance.randrange(12):
                client.cancel(chance.choice(list(waiting)))
            else:
                kinds = chance.choices(["put", "delete", 7], [6, 1, 1], k=chance.choice([1, 1, 2]))
                made = {"put": put_task("a"), "delete": Delete(tasks, "a"), 7: put_task("a", if_version=7)}
                waiting[client.commit([made[kind] for kind in kinds])] = kinds
            waiting, version = {commit_id: waiting[commit_id] for commit_id in client.pending()}, 0
            for kind in (kind for kinds in waiting.values() for kind in kinds):
                version = {"put": version + 1, "delete": 0, 7: 8}[kind]
            assert client.version(tasks, "a") == version


def test_a_version_counts_on_no_commit_that_came_after_it(link):
    with link.client() as client:
        client.commit([put_task("a")])
        early = put_over(client)
        second = client.commit([put_task("a")])
        late = put_over(client)
        client.cancel(second)
        ids = [client.commit([each]) for each in (early, late)]
        assert [client.outcome(each).status for each in ids] == ["pending", "rejected"]
        assert codes(client) == ["client.cancelled", "client.depends_on_rejected"]


def test_the_count_of_a_rows_writes_stays_true_under_code_that_does_not_know_it(link, tmp_path):
    with link.client(tmp_path / "db") as client:
        for _ in range(5):
            client.commit([put_task("a")])
    with closing(sqlite3.connect(tmp_path / "db")) as file:
        file.executescript("DELETE FROM _sync_writes WHERE position < 3; DELETE FROM _sync_outbox WHERE position < 3")
    with link.client(tmp_path / "db") as client:
        client.commit([put_task("a")])
        assert client.version(tasks, "a") == 4
