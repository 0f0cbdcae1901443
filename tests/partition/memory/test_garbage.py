"""Work that succeeds leaves no reference cycle, which would hold memory that the budget has given back."""

import gc
from contextlib import closing
from itertools import count

import pytest

from bench import field_service
from durable.project.source import Source
from durable.testing.in_process import InProcessServer
from support.projects import first_migration
from support.rows import example_app, task, tasks


def left_by(work):
    """The kit's classes of which only a collection frees an object."""
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        work()
        gc.collect()
        return {type(each).__name__ for each in gc.garbage if type(each).__module__.startswith("durable.")}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def test_commits_on_a_read_or_a_guess_and_pulls_leave_none(in_process):
    world, numbers = in_process(example_app), map(str, count())
    device = world.device()
    device.subscribe(tasks, project_id=["p"])

    def work():
        for _ in range(3):
            assert device.commit(task(next(numbers), priority=1)) == "applied"
            assert device.commit(task("0", title=next(numbers)), commit_id="again") in ("applied", "cached")
            assert device.commit(task("0", title=next(numbers))) == "applied"
            device.sync()
        assert len(device.query("open_tasks", project_id="p")) == 3
        assert device.command("complete_task", id="0")["status"] == "applied"

    assert left_by(work) == set()


@pytest.mark.parametrize("step", ["comment", "merged_edit", "count", "hand_over", "delete"])
def test_roles_merges_and_cascades_leave_none(step):
    app = Source.read(field_service.FOLDER / "wrangler.toml", None).load_app()
    with closing(InProcessServer(app, [first_migration(app.schema)])) as server:
        company, outcomes = field_service.Company(server), []
        assert left_by(lambda: outcomes.extend(getattr(company, step)()() for _ in range(3))) == set()
        assert outcomes == ["applied"] * 3
