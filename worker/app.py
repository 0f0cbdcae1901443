"""The example app: its rules, operations and reactions."""

import json
import uuid
from http import HTTPMethod
from urllib.parse import quote

import msgspec

from durable import App, Caller, Command, Commit, Delivery, Operation, Put, Reaction, Reject
from schema import Comment, CommentEdit, Task, TaskEvent, comment_edits, comments, notes, schema, task_events, tasks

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


app.reference("comment.note_required", comments, "note_id", notes)
app.immutable("comment.cannot_move", comments, "note_id")
app.append_only("comment_edit.is_final", comment_edits)


@app.audit(comments, into=comment_edits)
def keep_old_text(op: Operation[Comment]) -> CommentEdit | None:
    old = op.stored
    return CommentEdit(str(uuid.uuid4()), old.project_id, old.id, op.actor, old.text) if old else None


class ById(msgspec.Struct):
    id: str


class InProject(msgspec.Struct):
    project_id: str


class Words(InProject):
    text: str


class Titled(msgspec.Struct):
    id: str
    title: str


async def may_see_task(caller: Caller, params: ById) -> bool:
    task = await caller.get(tasks, params.id)
    return task is not None and caller.holds(tasks, task)


@app.command("complete_task", ById, authorize=may_see_task)
async def complete_task(command: Command, params: ById) -> list[Put]:
    task = await command.get(tasks, params.id)
    if task is None:
        raise Reject("task.missing")
    done = Put(tasks, msgspec.structs.replace(task, done=True))
    return (
        [done] if task.done else [done, Put(task_events, TaskEvent(str(uuid.uuid4()), task.project_id, task.id, True))]
    )


app.query(
    "open_tasks",
    "SELECT * FROM tasks WHERE project_id = :project_id AND NOT done ORDER BY id",
    params=InProject,
    row=Task,
)
app.search("search_notes", notes, params=Words, row=Titled)


@app.plan_reactions
def announce_comments(commit: Commit) -> list[Reaction]:
    new = [op.row_id for op in commit.upserts(comments) if op.stored is None]
    return [Reaction("comments.announce", "new", {"by": commit.actor, "count": len(new)})] if new else []


@app.handle_reaction("comments.announce")
async def post_to_webhook(delivery: Delivery) -> None:
    if url := getattr(delivery.env, "COMMENTS_WEBHOOK", None):
        from workers import fetch  # Only a Worker has it, and the command line loads this module too.

        headers = {"content-type": "application/json", "idempotency-key": quote(delivery.idempotency_key)}
        response = await fetch(url, method=HTTPMethod.POST, headers=headers, body=json.dumps(delivery.payload))
        response.raise_for_status()
