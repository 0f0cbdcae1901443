"""A named fault point disturbs that D1 call and no other, in process and on workerd."""

from contextlib import closing
from typing import get_args

import pytest

from durable.protocol.requests import PullHeader
from durable.testing import SyncError, Tenant
from durable.testing.faults import FaultPoint
from durable.testing.in_process import InProcessServer
from support.projects import first_migration
from support.rows import example_app, task, tasks


def failing_steps(tenant, point):
    """Which of three requests fail, while every call at the point does."""
    writer, reader = tenant.device(), tenant.device()
    assert writer.commit(task("old")) == "applied"
    reader.subscribe(tasks, project_id="p")
    reader.sync()
    assert writer.commit(task("missed")) == "applied"
    tenant.evict()
    if point != "recovery":
        writer.send([PullHeader()])
    tenant.inject("before", at=point, times=1000)
    steps = {
        "commit": lambda: writer.commit(task("new")),
        "pull": reader.sync,
        "query": lambda: reader.query("open_tasks", project_id="p"),
    }
    failed = []
    for name, step in steps.items():
        try:
            step()
        except SyncError:
            failed.append(name)
    return failed


EXPECTED = {
    "recovery": ["commit", "pull", "query"],
    "read": ["commit"],
    "write": ["commit"],
    "pull": ["pull"],
    "query": ["query"],
}


@pytest.fixture
def local():
    with closing(InProcessServer(example_app, [first_migration(example_app.schema)])) as server:
        yield Tenant(server)


@pytest.mark.parametrize("point", get_args(FaultPoint))
def test_in_process(local, point):
    assert failing_steps(local, point) == EXPECTED[point]


@pytest.mark.parametrize("point", get_args(FaultPoint))
def test_on_workerd(server, point):
    assert failing_steps(Tenant(server), point) == EXPECTED[point]


@pytest.mark.parametrize(("point", "again"), [("read", "applied"), ("write", "cached")])
def test_a_commit_is_stored_by_the_write_and_not_before(local, point, again):
    device = local.device()
    local.inject("after", at=point)
    with pytest.raises(SyncError):
        device.commit(task("a"), commit_id="once")
    assert device.commit(task("a"), commit_id="once") == again


@pytest.mark.parametrize("arguments", [{"at": "commit"}, {"at": "write", "match": "INSERT"}])
def test_a_wrong_point_is_named(local, arguments):
    with pytest.raises(ValueError, match="recovery, read, write, pull, query"):
        local.inject("before", **arguments)
