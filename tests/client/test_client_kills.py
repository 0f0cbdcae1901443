"""A client that dies at any step loses no write and applies none twice."""

import itertools
import shutil
import signal
import sqlite3
import subprocess
import sys
from functools import partial

import pytest

from durable import Delete, Schema, rpc
from durable.client import Client, ClientError
from support import ROOT
from support.clients import EVERY_PROJECT, Link, codes, put_note, put_task, titles
from support.rows import example_app, fill, notes, task, tasks
from support.servers import WRITE, stored

schema = example_app.schema


class Killed(BaseException):
    pass


class Fuse:
    """Kills at the nth step: a statement that writes, a request leaving, or a response arriving."""

    def __init__(self, monkeypatch):
        self.steps_left = None
        self.replica = None
        fuse = self

        class Mortal(sqlite3.Connection):
            def execute(self, sql, *params):
                if sql == "PRAGMA synchronous = FULL":  # Only a power cut could tell, and it is most of the time.
                    fuse.replica, sql = self, "PRAGMA synchronous = OFF"
                if self is fuse.replica and not sql.startswith(("SELECT", "PRAGMA")):
                    fuse.step()
                return super().execute(sql, *params)

        monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Mortal))

    def step(self):
        if self.steps_left == 0:
            # A dead process cleans nothing up, so its files are taken as they are now.
            self.steps_left = None
            for suffix in ("", "-wal"):
                shutil.copyfile(f"{self.path}{suffix}", f"{self.path}.left{suffix}")
            raise Killed
        if self.steps_left:
            self.steps_left -= 1

    def hook(self, request, serve):
        self.step()
        response = serve(request)
        self.step()
        return response

    def survivor(self, path, steps, work):
        """The file that `work` leaves when it is killed after so many steps, or None if it needs no more."""
        self.path, self.steps_left = path, steps
        try:
            work()
        except Killed:
            return f"{path}.left"
        self.steps_left = None
        return None


@pytest.fixture
def fuse(monkeypatch):
    return Fuse(monkeypatch)


@pytest.mark.parametrize("event", ["nothing", "new epoch", "new schema"])
@pytest.mark.slow
def test_a_kill_at_each_step_of_a_sync(in_process, fuse, tmp_path, event):
    link = Link(in_process(example_app))
    link.hook, world, other = fuse.hook, link.world, link.world.device("bob")
    ours = Schema(version=1, tables=[tasks, notes])
    earlier = Schema(version=1, tables=[tasks, notes, schema.tables["labels"]]) if event == "new schema" else ours

    def open_and_sync(path):
        with link.client(path, ours) as client:
            client.sync()

    for steps in itertools.count():
        path, here, lost = tmp_path / str(steps), f"p{steps}", f"lost{steps}"
        a, b, c, d = (f"{name}{steps}" for name in "abcd")
        link.scopes = {"project_id": [here, lost]}
        fill(other, [task(a, here), task(b, here), task(d, lost)])
        with link.client(path, earlier) as client:
            client.subscribe(tasks, project_id=[here, lost])
            client.sync()
            client.subscribe(notes, project_id=here)
            file = client.put_blob(a.encode())
            ids = [
                client.commit([put_task(a, "once", here), put_note(a, file, here)]),
                client.commit([put_task(b, "conflict", here, if_version=1), Delete(tasks, a)]),
                client.commit([put_task(a, "twice", here, if_version=2), put_task(c, "new", here)]),
            ]
        fill(other, [task(b, here, "theirs")])
        link.scopes = {"project_id": [here]}
        if event == "new epoch":
            other.epoch = world.ask(rpc.ROTATE_EPOCH)
        ((head,),) = world.sql("SELECT max(seq) FROM _sync_commits")
        left = fuse.survivor(path, steps, partial(open_and_sync, path))
        with link.client(left or path, ours) as client:
            assert all(client.outcome(each) for each in ids)
            assert client.get(notes, a) and client.get_blob(file) == a.encode()
            client.commit([put_task(c, "after", here)])
            client.sync()
            assert titles(client) == {a: "once", b: "theirs", c: "after"}
            assert [client.version(tasks, each) for each in (a, b, c)] == [2, 2, 1]
            assert codes(client) == ["sync.version_conflict", "client.depends_on_rejected"]
            assert (client.pending(), client.outcome(ids[0]).commit_seq) == ([], head + 1)
        assert world.sql("SELECT max(seq) FROM _sync_commits") == [(head + 2,)]
        if left is None:
            break
    assert steps > 40


def test_a_kill_at_each_step_of_a_commit_leaves_all_of_it_or_none(in_process, fuse, tmp_path):
    link, found = Link(in_process(example_app)), []
    for steps in itertools.count():
        path, mutations = tmp_path / str(steps), [put_task(f"a{steps}"), put_task(f"b{steps}")]
        with link.client(path) as client:
            left = fuse.survivor(path, steps, partial(client.commit, mutations))
        with link.client(left or path) as client:
            found.append((len(client.pending()), len(titles(client))))
        if left is None:
            break
    assert found == [(0, 0)] * steps + [(1, 2)]


def test_a_kill_at_each_step_of_an_image_bootstrap(in_process, fuse, tmp_path):
    link = Link(in_process(example_app))
    link.hook = fuse.hook
    fill(link.world.device("bob"), (task(str(n)) for n in range(1001)))
    for steps in itertools.count():
        path = tmp_path / str(steps)
        with link.client(path) as client:
            client.subscribe(tasks, project_id="p")
            left = fuse.survivor(path, steps, client.sync)
        with link.client(left or path) as client:
            state = client.subscriptions()[0].status, len(titles(client))
            assert state in (("loading", 0), ("loaded", 1001))
            client.sync()
            assert len(titles(client)) == 1001
        if left is None:
            break
    assert any("/segments/" in request.url.path for request in link.requests)


CHILD = """
import sys
from durable import Put
from durable.client import Client
from schema import Task, schema, tasks

url, token, path = sys.argv[1:]
client = Client(url, schema, path, token=token)
client.subscribe(tasks, project_id="p")
for title in ("one", "two"):
    client.commit([Put(tasks, Task("a", "p", title, False))])
client.sync()
"""


def test_sigkill_between_the_servers_write_and_its_answer(server, partition, tmp_path):
    token, path = server.token("alice", partition, EVERY_PROJECT), tmp_path / "db"
    server.inject("hold-reply", match=WRITE)
    with subprocess.Popen([sys.executable, "-B", "-c", CHILD, server.url, token, path], cwd=ROOT / "worker") as child:
        try:
            server.wait_until_held()
            with pytest.raises(ClientError, match="replica_in_use"):
                Client(server.url, schema, path)
        finally:
            child.kill()
    assert child.returncode == -signal.SIGKILL
    server.release()
    with Client(server.url, schema, path, token=token) as client:
        assert (len(client.pending()), titles(client)) == (2, {"a": "two"})
        client.sync()
        assert (client.pending(), client.rejected(), titles(client)) == ([], [], {"a": "two"})
    assert stored(server, partition, "tasks", "title, _sync_version") == [{"title": "two", "_sync_version": 2}]
