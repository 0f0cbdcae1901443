"""The example app and its rules."""

from durable import App, Commit, Operation, Reject
from schema import Task, schema, task_events, tasks

app = App(schema)


@app.validate_row(tasks)
def short_titles(op: Operation[Task]) -> None:
    if op.row and len(op.row.title) > 200:
        raise Reject("task.title_too_long", "a title has at most 200 characters", fields=["title"])


@app.validate_commit
def completions_are_recorded(commit: Commit) -> None:
    # An event counts only if the commit leaves it standing.
    final = {op.row_id: op.row for op in commit.operations if op.table is task_events}
    events = {(event.task_id, event.done) for event in final.values() if event}
    deleted = {op.row_id: op.stored for op in commit.deletes(tasks) if op.stored}
    for op in commit.upserts(tasks):
        before = op.stored or deleted.get(op.row_id)
        if before and before.done != op.row.done and (op.row.id, op.row.done) not in events:
            raise Reject("task.event_required", "changing done needs a task event", at=op, fields=["done"])


@app.validate_commit
async def few_urgent_tasks(commit: Commit) -> None:
    for op in commit.upserts(tasks):
        if op.row.priority == 1:
            urgent = await commit.scan_by_index(tasks, "tasks_by_priority", op.row.project_id, 1, limit=4)
            if len(urgent) > 3:
                raise Reject("task.too_many_urgent", "a project has at most 3 urgent tasks", at=op, fields=["priority"])
