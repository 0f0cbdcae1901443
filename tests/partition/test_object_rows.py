"""What commits write to the object's own storage, with the alarms that they cause, counted on workerd."""

import pytest

from durable.protocol.requests import PullHeader
from durable.testing import Server
from support import ROOT
from support.rows import commit, task, tasks

COMMITS = 6


@pytest.fixture(scope="module")
def quiet():
    """No other test's alarm rings in it."""
    with Server(ROOT) as server:
        yield server


@pytest.mark.parametrize(("pulls", "hibernates", "rows"), [(False, False, 1), (False, True, 1), (True, False, 3)])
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
    for number in range(COMMITS):
        insert(str(number))
    assert quiet.object_rows() - before == rows * COMMITS
