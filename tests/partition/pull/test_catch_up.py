"""A catch-up reads about the commits that it sends."""

import pytest

from durable import App
from durable.storage import commits
from support.rows import commit, example_app, task, tasks


@pytest.mark.parametrize(
    ("count", "rows", "size", "are_new", "sent"),
    [(40, 500, 10, True, 2), (40, 500, 10, False, 2), (1500, 1, 10, True, 1000), (300, 10, 2000, True, 100)],
)
def test_it_decodes_little_more_than_it_sends(in_process, monkeypatch, count, rows, size, are_new, sent):
    world = in_process(App(example_app.schema))
    device, decoded, parse = world.device(), [], commits.parse_parts
    pushes = [
        commit(*(task(f"{at * are_new}-{n}", meta=f'"{"x" * size}"') for n in range(rows))) for at in range(count)
    ]
    for start in range(0, count, 500 // rows):
        device.send(pushes[start : start + 500 // rows])
    world.restart()
    monkeypatch.setattr(commits, "parse_parts", lambda records: (decoded.append(1) or each for each in parse(records)))
    device.subscribe(tasks, project_id="p")
    device.subscriptions["tasks"].cursor, calls = 0, world.database.calls
    assert len(device.sync_once().sections["tasks"].commits) == sent
    assert len(decoded) <= sent * 1.05 + 2
    assert world.database.calls - calls <= 4  # Waking, the client's record, and at most two reads of the log.
    device.sync()
    assert len(device.rows(tasks)) == rows * (count if are_new else 1)


def test_a_commit_larger_than_the_first_read_comes_in_the_same_reply(in_process):
    world = in_process(example_app)
    device = world.device()
    device.push([task("a", meta=f'"{"x" * 900_000}"')], [task("b")])
    world.restart()
    device.subscribe(tasks, project_id="p")
    device.subscriptions["tasks"].cursor = 0
    assert [frame.commit_seq for frame in device.sync_once().sections["tasks"].commits] == [1, 2]
