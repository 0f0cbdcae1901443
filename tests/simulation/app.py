"""The simulated app. model.py states its rules a second time, over plain dictionaries."""

import msgspec
from msgspec.structs import astuple, replace

from durable import App, Index, Put, Reaction, Reject, Row, Schema, Table, Unavailable
from simulation.model import MOST_POINTS, MOST_TASKS, MOST_URGENT, PROJECTS


class Task(Row):
    id: str
    project: str
    title: str
    slug: str | None
    priority: int | None
    points: int
    secret: str | None


class Note(Row):
    id: str
    project: str
    task: str


class Member(Row):
    id: str
    project: str
    user: str
    role: str


class Step(Row):
    id: str
    project: str
    task: str
    number: int | None


class Pin(Row):
    id: str
    project: str
    step: str | None


class Spend(msgspec.Struct):
    task: str
    points: int


SCOPES = ["project:{project}"]
tasks = Table(
    "tasks",
    Task,
    scopes=SCOPES,
    indexes=[Index("by_slug", "project", "slug", unique=True), Index("by_priority", "project", "priority")],
)
notes = Table("notes", Note, scopes=SCOPES, indexes=[Index("by_task", "task")])
members = Table("members", Member, scopes=SCOPES, indexes=[Index("by_user", "user")])
steps = Table("steps", Step, scopes=SCOPES, indexes=[Index("of_task", "task"), Index("in_turn", "number", unique=True)])
pins = Table("pins", Pin, scopes=SCOPES, indexes=[Index("of_step", "step")])
SCHEMA = Schema(version=1, tables=[tasks, notes, members, steps, pins])


def build(chance, settings, readings, on_delivery, on_validation):
    """`readings` gets, for each commit id, the answers that its hooks' reads had in its latest attempt."""
    app = App(SCHEMA, expand_mine=True, **settings)

    async def call_a_service():
        await chance.loop.sleep(chance.latency())
        if chance.strikes("hook.fails"):
            raise chance.choice([Unavailable, ConnectionResetError])("the service is down")

    @app.resolve_scopes
    async def from_membership(caller):
        own = await caller.scan_by_index(members, "by_user", caller.actor)
        return {"project": {row.project: row.role for row in own}}

    writers = ["lead", "dev", "intake"]
    app.permit(
        tasks,
        read=["lead", "dev", "viewer"],
        insert=writers,
        update=writers,
        delete=["lead", "dev"],
        hidden={"secret": ["lead"]},
    )

    @app.validate_row(tasks)
    def urgent_tasks_stay(op):
        if op.kind == "delete" and op.stored.priority == 1:
            raise Reject("task.is_urgent")

    @app.validate_row(tasks)
    async def titles_are_screened(op):
        if op.row and op.row.title in ("rude", "screened"):
            await call_a_service()
            if op.row.title == "rude":
                raise Reject("task.rude")

    @app.validate_commit
    async def across_rows(commit):
        on_validation(commit.client_commit_id)
        seen = readings[commit.client_commit_id] = []
        for op in commit.operations:
            if code := await _broken_rule(commit, op, lambda answer: seen.append(answer) or answer):
                raise Reject(code, at=op)

    app.reference("step.task", steps, "task", tasks, on_delete="cascade", inherit_scopes=True)
    app.reference("pin.step", pins, "step", steps, on_delete="set_null")
    app.fill(steps, sequence="number")

    @app.command("spend", Spend, authorize=lambda caller, params: True)
    async def spend(command, params):
        task = await command.get(tasks, params.task)
        if task is None:
            raise Reject("task.missing")
        number = readings["spend", command.request_id] = await command.count_by_index(notes, "by_task", task.id)
        return [
            Put(tasks, replace(task, points=task.points + params.points)),
            Put(notes, Note(f"n{number}", task.project, task.id)),
        ]

    @app.plan_reactions
    def plan(commit):
        urgent = [op.row_id for op in commit.upserts(tasks) if op.row.priority == 1]
        return [Reaction("page", "k", urgent, max_attempts=100)] if urgent else []

    @app.handle_reaction("page")
    async def page(delivery):
        await call_a_service()
        on_delivery(delivery.client_commit_id, delivery.payload)

    return app


async def _broken_rule(commit, op, saw):
    row, old = op.row, op.stored
    if op.table is notes and row:
        try:
            task = await commit.get(tasks, row.task)
        except Exception:
            return "note.lookup_failed"  # The mistake that would turn a passing fault into a verdict.
        saw(await commit.version(tasks, row.task))
        return None if saw(task and astuple(task)) else "note.orphan"
    if op.table is not tasks:
        return None
    if row is None:
        return "task.has_notes" if old and saw(await commit.count_by_index(notes, "by_task", op.row_id)) else None
    if row.priority == 1:
        urgent = await commit.scan_by_index(tasks, "by_priority", row.project, 1, limit=MOST_URGENT + 1)
        if len(saw([astuple(task) for task in urgent])) > MOST_URGENT:
            return "project.too_urgent"
    arrives, project = old is None or old.project != row.project, {"project": row.project}
    if arrives and saw(await commit.count(tasks, project)) > MOST_TASKS:
        return "project.full"
    if (arrives or row.points > old.points) and saw(await commit.sum(tasks, "points", project)) > MOST_POINTS:
        return "project.over_budget"
    after = None
    while row.title == "survey" and (page := await commit.scan(tasks, {"project": PROJECTS}, after=after, limit=3)):
        after = saw([astuple(task) for task in page])[-1][0]
    return None
