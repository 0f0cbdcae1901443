"""What several test modules share."""

import asyncio
import json
import re
import shutil
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

import brief
import lab
import office
from durable import Identity, rpc
from durable.cli import main
from durable.migrate.inventory import Inventory
from durable.migrate.migrations import compose
from durable.migrate.plan import Plan
from durable.project.config import Project
from durable.protocol.errors import SyncError
from durable.protocol.requests import PushCommit
from durable.protocol.responses import SegmentRef
from durable.storage import query_planner
from durable.testing import upsert
from durable.testing.fakes import MemoryHost
from durable.testing.in_process import InProcessServer, ask

ROOT = Path(__file__).parent.parent
ADMIN_SECRET = "only the operator knows this"
WRITE = "INSERT INTO _sync_results"
"""Matches the batch that writes a group."""

example_app = Project(ROOT).load_app()
tasks, task_events, labels, notes, comments, comment_edits = example_app.schema.tables.values()


def task(row_id, project="p", title="t", done=False, priority=None, meta=None, base=None):
    return upsert(tasks, tasks.row(row_id, project, title, done, priority, meta), base)


def label(row_id, name, project="p"):
    return upsert(labels, labels.row(row_id, project, name))


def item(row_id, **fields):
    return upsert(lab.items, lab.Item(row_id, **fields))


def doc(row_id, **fields):
    return upsert(brief.docs, brief.Doc(row_id, **fields))


def note(row_id, project="p", body=None, attachment=None, base=None):
    return upsert(notes, notes.row(row_id, project, "t", body, attachment), base)


def references(reply):
    return [frame for frame in reply.frames if isinstance(frame, SegmentRef)]


def call_edge(server, method, *arguments):
    return server.http.post("/edge", json=[method, *arguments]).raise_for_status().json()


def probe(*steps):
    return upsert(lab.probes, lab.Probe(str(uuid.uuid4()), "p", json.dumps(steps)))


def report(device, *steps, beside=()):
    """What the lab's validator saw when it ran the steps, in a commit that is then rejected."""
    (record,) = device.push([*beside, probe(*steps, ["report"])]).results[0].results
    assert record.code == "probe.report", record
    return json.loads(record.message)


def commit(*operations, commit_id=None):
    return PushCommit(commit_id or str(uuid.uuid4()), list(operations))


def fill(device, operations):
    operations = list(operations)
    for start in range(0, len(operations), 500):
        assert device.commit(*operations[start : start + 500]) == "applied"


def first_migration(schema):
    return compose(Path("no such folder"), "", Plan(Inventory(), schema)).text


def make_project(folder, app_source):
    """An app's folder with the lab's Worker around another app."""
    (folder / "worker").mkdir(parents=True, exist_ok=True)
    (folder / "migrations").mkdir()
    shutil.copyfile(ROOT / "wrangler.toml", folder / "wrangler.toml")
    shutil.copyfile(ROOT / "tests/lab_entry.py", folder / "worker/entry.py")
    (folder / "worker/app.py").write_text(app_source)
    (folder / "migrations/0001_schema.sql").write_text(first_migration(Project(folder).load_app().schema))
    return folder


@contextmanager
def refused(code, status=None):
    with pytest.raises(SyncError) as caught:
        yield caught
    assert caught.value.code == code, caught.value.message
    assert status in (None, caught.value.status)


def retryable():
    return refused("sync.idempotency_cache_miss", 503)


@contextmanager
def d1_cost(server):
    """Yields a dict that holds, after the block, what the block cost in D1."""
    before, cost = server.d1_totals(), {}
    yield cost
    cost.update({name: total - before[name] for name, total in server.d1_totals().items()})


def together(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return [future.result() for future in [pool.submit(call) for call in calls]]


def reset(server):
    """Leaves a shared server as the next test expects it."""
    server.release()
    server.advance_clock(round(time.time() - server.now(), 2))


def eventually(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def past_the_deadline(server, call):
    """Makes a call in which a hook prints "lingering" and then waits, and moves the clock past its deadline."""
    before = server.log().count("lingering")
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(call)
        eventually(lambda: server.log().count("lingering") > before)
        server.advance_clock(server.app.limits.hook_ms / 1000 + 1)
        return future.result()


def stored(server, partition, table, columns="*"):
    return server.sql(f'SELECT {columns} FROM "{table}" WHERE _sync_partition = ?', partition)


def stored_ids(server, partition, table):
    return sorted(row["id"] for row in stored(server, partition, table, "id"))


def rewind(server, partition, seq):
    """What a Time Travel restore does to one partition."""
    server.sql("DELETE FROM tasks WHERE _sync_partition = ? AND CAST(id AS INTEGER) > ?", partition, seq)
    for table in ("_sync_commits", "_sync_commit_scopes", "_sync_results"):
        server.sql(f"DELETE FROM {table} WHERE _sync_partition = ? AND seq > ?", partition, seq)
    server.sql(
        "UPDATE _sync_partitions SET counter = counter - (seq - ?2), seq = ?2 WHERE _sync_partition = ?1",
        partition,
        seq,
    )


def query_plans(server):
    """The plan, on workerd's D1, of each statement that the kit has sent."""
    return {
        sql: [step["detail"] for step in server.sql(f"EXPLAIN QUERY PLAN {sql}", *[1] * count)]
        for sql, count in server._workerd.control("statements")
    }


def scanning_queries(server):
    """Those that walk a stored table, or a whole partition of one. The shared servers check this when they stop."""

    def scans(sql, step):
        if "_sync_result AS" in sql:
            return bool(query_planner.scans([step])) and "unindexed" not in sql
        named_here = re.findall(r"(\w+)(?:\(.*?\))? AS (?:MATERIALIZED )?\(", sql)
        aliases = [alias for name in named_here for alias in re.findall(rf"FROM {name} (\w+)", sql)]
        if step.startswith("SCAN"):
            passing = ("VIRTUAL TABLE", "CONSTANT ROW", "(subquery-")
            return step.split()[1] not in named_here + aliases and not any(word in step for word in passing)
        if not step.startswith("SEARCH") or step.split()[1] in ("p", "_sync_partitions"):
            return False
        return "AUTOMATIC" in step or not re.search(
            r"\(rowid=\?|\(_sync_partition=\? AND ((seq|client_id|\w+_since|\w+_at)[<>]|[^<>]+=\?|<expr>=\?)", step
        )

    return [(sql, step) for sql, steps in query_plans(server).items() for step in steps if scans(sql, step)]


def durable(folder, *arguments):
    """Runs the command line in this process."""
    return CliRunner().invoke(main, ["--folder", str(folder), *map(str, arguments)], catch_exceptions=False)


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def operate(*arguments):
    """`durable partitions`, which must succeed. With --json, what it has printed is parsed."""
    done = durable(ROOT, "partitions", *arguments)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout) if "--json" in arguments else done.stdout


def admin(server, action, body=None, **params):
    headers = {"authorization": f"Bearer {ADMIN_SECRET}"}
    return server.http.request(
        "GET" if body is None else "POST", f"/admin/{action}", params=params, json=body, headers=headers
    )


def events(server, **wanted):
    lines = (json.loads(line) for line in server.log().splitlines() if line.startswith('{"') and line.endswith("}"))
    return [event for event in lines if wanted.items() <= event.items()]


class InProcess(InProcessServer):
    """The in-process server, for tests of the one partition "tenant". `owner` is the name of its object."""

    def __init__(self, app, owner="tenant", databases=("DB",)):
        super().__init__(app, [first_migration(app.schema)], databases)
        self.database = self.databases[databases[0]]
        self.host = self.hosts["tenant"] = MemoryHost(owner)

    @property
    def partition(self):
        return self.instance("tenant")

    def restart(self):
        self.evict("tenant")

    def settle(self):
        """Lets the work that runs beside requests end."""
        while self.host.tasks:
            self.run(asyncio.wait(self.host.tasks))

    def ring(self):
        """Moves the clock to the alarm, and runs it."""
        wait, self.host.alarm_at = max(self.host.alarm_at - self.host.now(), 0), None
        self.advance_clock(wait / 1000, "tenant")

    def pass_time(self, ms):
        """Runs every alarm on the way, each on a new instance as after hibernation. Returns how many there were."""
        end, rings = self.host.now() + ms, 0
        while self.host.alarm_at is not None and self.host.alarm_at <= end:
            if self.host.alarm_at > self.host.now() + 10_000:
                self.restart()
            self.ring()
            rings += 1
        self.host.advance(end - self.host.now())
        return rings

    def sql(self, sql):
        return self.database.connection.execute(sql).fetchall()

    def identity(self, actor="alice"):
        return Identity(actor, "tenant", {variable: ["*"] for variable in self.app.schema.variables})

    def ask(self, route, *arguments, identity=None, **more):
        return self.run(ask(self.partition, route, identity or self.identity(), arguments, **more))

    async def sync(self, body, actor="alice"):
        return (await ask(self.partition, rpc.SYNC, self.identity(actor), (), body)).body

    def device(self, actor="alice", scopes=None):
        return super().device("tenant", actor, scopes)


def put(row, base=None):
    """An upsert into the office's table for that type of row."""
    return upsert(next(table for table in office.schema.tables.values() if isinstance(row, table.row)), row, base)


def server_commit(server, partition, source, key=None):
    """The receipt as a list, or the code of the failure."""
    return server.http.post("/commit", json=[partition, key or str(uuid.uuid4()), source]).raise_for_status().json()
