"""Faults that the simulator found, each cut down to its essentials."""

from durable import App, Retention
from durable.protocol.requests import PullHeader
from durable.testing import delete
from support import example_app, task, tasks

FORGETFUL = App(example_app.schema, retention=Retention(min_commits=0, min_age_ms=0, max_age_ms=0))


def test_a_bootstrap_whose_pin_is_pruned_keeps_no_deleted_row(in_process):
    world = in_process(FORGETFUL)
    writer, reader = world.device(), world.device()
    writer.commit(task("a"), task("b"), task("c"))
    reader.pull = PullHeader(limit_snapshot_rows=1, max_snapshot_pages=1)
    reader.subscribe(tasks, project_id="p")
    reader.sync_once()
    assert list(reader.rows(tasks)) == ["a"]
    writer.commit(delete(tasks, "a"))
    world.pass_time(2000)
    reader.sync()
    assert list(reader.rows(tasks)) == ["b", "c"]
