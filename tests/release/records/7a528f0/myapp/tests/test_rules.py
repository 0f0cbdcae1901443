"""`pytest` runs these in process. `pytest --workerd` runs them on the real runtime."""

from durable.testing import upsert
from schema import Task, tasks


def test_a_project_has_at_most_three_urgent_tasks(sync_partition):
    alice = sync_partition.device("alice", {"project_id": ["p"]})
    outcomes = [alice.commit(upsert(tasks, Task(f"t{n}", "p", "Hurry", False, priority=1))) for n in range(4)]
    assert outcomes == ["applied", "applied", "applied", "task.too_many_urgent"]
    assert list(sync_partition.rows(tasks)) == ["t0", "t1", "t2"]
