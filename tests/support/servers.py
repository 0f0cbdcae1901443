"""Asking a server on workerd, and looking at what it has stored."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from durable.protocol.errors import SyncError
from durable.protocol.responses import SegmentRef

WRITE = "INSERT INTO _sync_results"
"""Matches the batch that writes a group."""


def references(reply):
    return [frame for frame in reply.frames if isinstance(frame, SegmentRef)]


def call_edge(server, method, *arguments):
    return server.http.post("/edge", json=[method, *arguments]).raise_for_status().json()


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


def server_commit(server, partition, source, key=None):
    """The receipt as a list, or the code of the failure."""
    return server.http.post("/commit", json=[partition, key or str(uuid.uuid4()), source]).raise_for_status().json()
