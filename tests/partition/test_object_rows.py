"""What commits write to the object's own storage, with the alarms that they cause, counted on workerd."""

from functools import partial

import pytest

from durable import rpc
from durable.protocol.control import decode_control
from durable.protocol.requests import PullHeader
from durable.settings import DAY_MS
from durable.testing import Server
from durable.testing.fakes import MemorySocket
from support import ROOT
from support.rows import commit, example_app, task, tasks

COMMITS = 6


@pytest.fixture(scope="module")
def quiet():
    """No other test's alarm rings in it."""
    with Server(ROOT) as server:
        yield server


@pytest.mark.parametrize(
    ("pulls", "hibernates", "rows"), [(False, False, 1), (False, True, 1), (True, False, 2), (True, True, 2)]
)
def test_a_lone_insert(quiet, partition, pulls, hibernates, rows):
    device = quiet.device(partition)
    device.subscribe(tasks, project_id="p")

    def insert(name):
        device.apply(device.send([commit(task(name)), *([PullHeader(), *device.subscriptions.values()] * pulls)]))
        if pulls:
            quiet.advance_clock(6, partition)
        if hibernates:
            quiet.evict(partition)

    insert("warm")
    before = quiet.object_rows()
    quiet.advance_clock(6, partition)  # It rings the alarm early, which then has to be set again.
    by_harness, before = (quiet.object_rows() - before) * pulls, quiet.object_rows()
    for number in range(COMMITS):
        insert(str(number))
    assert quiet.object_rows() - before == (rows + by_harness) * COMMITS


def test_a_parked_cursor_greets_a_socket_and_is_listed(in_process):
    world = in_process(example_app)
    device = world.device()
    device.subscribe(tasks, project_id="p")

    def push(name):
        device.apply(device.send([commit(task(name)), PullHeader(), *device.subscriptions.values()]))
        world.pass_time(20_000)
        world.restart()

    def greeted():
        world.ask(rpc.REALTIME, device.client_id, accept=partial(world.host.accept, socket := MemorySocket()))
        socket.close(1000, "")
        world.restart()
        return decode_control(socket.sent[0]).cursor

    for name in "abc":
        push(name)
    assert (world.sql("SELECT cursor FROM _sync_clients"), greeted()) == ([(1,)], 3)
    (listed,) = world.http.get("/admin/clients?partition=tenant").json()["items"]
    assert (listed["cursor"], listed["lag"], "cursors" in world.host.storage) == (3, 0, False)
    push("d")
    device.subscribe(tasks, "more", project_id="q")
    device.sync_once()
    world.restart()  # The new list's cursor is lost, and the parked one says nothing about that list.
    assert greeted() == -1
    world.pass_time(DAY_MS)
    assert world.sql("SELECT cursor FROM _sync_clients") == [(None,)]
