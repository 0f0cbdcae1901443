"""What one commit does to one state, run alone. It shares no code with the server.

A state maps a table to its rows by id. A row is a version and a tuple that starts with the id and the project.
Under "numbers" it has the last number that a step has got.
"""

from collections import Counter
from typing import NamedTuple

PROJECTS = ("p", "q", "r")
MOST_URGENT, MOST_TASKS, MOST_POINTS = 2, 5, 20
SLUG, PRIORITY, POINTS, SECRET = 3, 4, 5, 6
MARKER = "SECRET"
"""In each value of the hidden column."""
MAY = {
    "lead": {"read", "insert", "update", "delete", "see"},
    "dev": {"read", "insert", "update", "delete"},
    "viewer": {"read"},
    "intake": {"insert", "update"},
}
"""What each role may do to tasks. Every role reads and writes the other tables."""
SERVER = dict.fromkeys(PROJECTS, "lead")
POISON = "poison"
"""A trigger in D1, which the server knows nothing of, refuses a member of this name."""
EMPTY = {"tasks": {}, "notes": {}, "members": {}, "steps": {}, "pins": {}, "numbers": {}}


class Write(NamedTuple):
    table: str
    id: str
    values: tuple | None
    base: int | None = None
    only_moves: bool = False


class Intent(NamedTuple):
    label: str
    kind: str
    """push, command or server."""
    actor: str
    writes: tuple = ()
    params: dict | None = None
    follows: str | None = None
    """The commit before it in the same outbox."""


class Outcome(NamedTuple):
    state: dict
    code: str | None = None
    index: int | None = None
    conflict: tuple | None = None
    changes: tuple = ()
    """Each a table, a row id, a project, and the row or None."""
    is_logged: bool = False
    readings: list | None = None
    reaction: list | None = None
    notes_seen: int | None = None
    """What a command counted, which depends on its caller's scopes."""


class _Refusal(Exception):
    pass


def held_by(state, actor):
    """Its role in each of its projects."""
    return {values[1]: values[3] for _, values in state["members"].values() if values[2] == actor and values[3] in MAY}


def may(allowed, action, project):
    return action in MAY.get(allowed.get(project), ())


def shown(table, row, allowed):
    """A version and its values as an actor with these roles gets them, or None."""
    project = row[1][1]
    if project not in allowed or (table == "tasks" and not may(allowed, "read", project)):
        return None
    return row if table != "tasks" or may(allowed, "see", project) else (row[0], (*row[1][:SECRET], None))


def run(state, intent, allowed):
    if intent.kind != "command":
        return _commit(state, intent.writes, allowed, by_server=intent.kind == "server")
    _, task = state["tasks"].get(intent.params["task"], (0, None))
    if task is None or not may(allowed, "read", task[1]):
        return Outcome(state, "task.missing", 0)
    seen = len(_select(state, "notes", lambda note: note[2] == task[0] and note[1] in allowed))
    spent, note = (*task[:POINTS], task[POINTS] + intent.params["points"], task[SECRET]), (f"n{seen}", task[1], task[0])
    writes = [Write("tasks", task[0], spent), Write("notes", note[0], note)]
    return _commit(state, writes, allowed, by_server=True)._replace(notes_seen=seen)


def _commit(state, writes, allowed, *, by_server):
    after, readings = {table: dict(rows) for table, rows in state.items()}, None
    try:
        steps = []
        for at, write in enumerate(writes):
            filled = _as_step(after, at, write, allowed, writes, steps) if write.table == "steps" else write
            filled = _as_task(after, at, write, allowed, steps, by_server) if write.table == "tasks" else filled
            old, new = _write(after, at, filled, allowed, by_server or (filled is not write and write.table == "steps"))
            if old != new:
                steps.append((at, write, old, new))
        if not steps and by_server:
            return Outcome(state)
        own = list(steps)
        steps += _cascade(after, own)
        readings = []
        for at, write, old, new in steps:
            if code := _broken_rule(after, write, old and old[1], new and new[1], readings):
                raise _Refusal(code, at)
        _check_references(state, after, own, allowed)
        for at, write, _, new in steps:
            if write.table == "members" and new and new[1][2] == POISON:
                raise _Refusal("sync.constraint_violation", at)
    except _Refusal as refusal:
        return Outcome(state, *refusal.args, readings=readings)
    changes = []
    for _, write, old, new in steps:
        if old and (not new or new[1][1] != old[1][1]):
            changes.append((write.table, write.id, old[1][1], None))
        if new and not old and write.values[1] != new[1][1] and write.values[1] in allowed:
            changes.append((write.table, write.id, write.values[1], None))  # Its writer shows it there.
        if new:
            changes.append((write.table, write.id, new[1][1], new))
    urgent = [write.id for _, write, _, new in steps if write.table == "tasks" and new and new[1][PRIORITY] == 1]
    return Outcome(after, changes=tuple(changes), is_logged=True, readings=readings, reaction=urgent or None)


def _as_task(state, at, write, allowed, done, by_server):
    """With the secret that it keeps. A client pushes none only where it has been sent none."""
    _, stored = state["tasks"].get(write.id, (0, None))
    action = "delete" if not write.values else "update" if stored or write.base else "insert"
    projects = [(stored or write.values)[1]] if stored or write.values else allowed
    if not any(may(allowed, action, project) for project in projects):
        raise _Refusal("sync.forbidden", at)
    if not write.values:
        return write
    earlier = stored or next(
        (old[1] for _, w, old, _ in reversed(done) if (w.table, w.id) == ("tasks", write.id)), None
    )
    if earlier and not may(allowed, "update", earlier[1]):
        raise _Refusal("sync.forbidden", at)
    sees = may(allowed, "see", projects[0])
    if sees and (by_server or write.values[SECRET] or not earlier or earlier[1] != projects[0]):
        return write
    return write._replace(values=(*write.values[:SECRET], earlier and earlier[SECRET]))


def _as_step(state, at, write, allowed, writes, done):
    """With its task's project, and its number."""
    _, stored = state["steps"].get(write.id, (0, None))
    if write.values is None or (stored and stored[1] not in allowed):
        return write
    task = write.values[2]
    known = [state["tasks"][task][1]] if task in state["tasks"] else []
    known += (each.values for each in writes if (each.table, each.id) == ("tasks", task) and each.values)
    project = stored[1] if stored and stored[2] == task else known[0][1] if known else None
    if project not in allowed:
        raise _Refusal("step.task", at)
    earlier = stored or next(
        (old[1] for _, w, old, _ in reversed(done) if (w.table, w.id) == ("steps", write.id)), None
    )
    if not earlier:
        state["numbers"]["steps"] = state["numbers"].get("steps", 0) + 1
    return write._replace(values=(write.id, project, task, earlier[3] if earlier else state["numbers"]["steps"]))


def _cascade(state, done):
    """Steps go where their task has gone, and pins let go of steps that are no more."""
    following = []

    def change(at, table, old, values):
        row_id = old[1][0]
        state[table].update({row_id: (old[0] + 1, values)}) if values else state[table].pop(row_id)
        following.append((at, Write(table, row_id, values), old, state[table].get(row_id)))

    tasks = {write.id: at for at, write, _, _ in done if write.table == "tasks"}
    for old in [row for row in state["steps"].values() if row[1][2] in tasks]:
        _, task = state["tasks"].get(old[1][2], (0, None))
        if not task or task[1] != old[1][1]:
            change(tasks[old[1][2]], "steps", old, task and (old[1][0], task[1], *old[1][2:]))
    gone = {w.id: at for at, w, _, _ in (*done, *following) if w.table == "steps" and w.id not in state["steps"]}
    for old in [row for row in state["pins"].values() if row[1][2] in gone]:
        change(gone[old[1][2]], "pins", old, (*old[1][:2], None))
    return following


def _check_references(before, after, done, allowed):
    for table, parents, code in (("steps", "tasks", "step.task"), ("pins", "steps", "pin.step")):
        written = {write.id: at for at, write, _, _ in done if write.table == table}
        blamed = {}
        for row_id, at in written.items():
            was, now = (state[table].get(row_id, (0, (None,) * 3))[1][2] for state in (before, after))
            if now not in (None, was):
                blamed[now] = at
        for parent, at in blamed.items():
            if after[parents].get(parent, (0, (None, None)))[1][1] not in allowed:
                raise _Refusal(code, at)


def broken_invariant(state):
    """The app's promises about a whole state. No single rule is consulted."""
    tasks = _select(state, "tasks")
    for project in PROJECTS:
        own = [task for task in tasks if task[1] == project]
        if len(own) > MOST_TASKS or sum(task[POINTS] for task in own) > MOST_POINTS:
            return f"project {project} is over a limit"
        if sum(task[PRIORITY] == 1 for task in own) > MOST_URGENT:
            return f"project {project} has too many urgent tasks"
        if any(slug and uses > 1 for slug, uses in Counter(task[SLUG] for task in own).items()):
            return f"project {project} uses a slug twice"
    if any(note[2] not in state["tasks"] for note in _select(state, "notes")):
        return "a note has no task"
    projects, steps = {task[0]: task[1] for task in tasks}, _select(state, "steps")
    if any(projects.get(step[2]) != step[1] for step in steps):
        return "a step is not with its task"
    if any(pin[2] not in (None, *state["steps"]) for pin in _select(state, "pins")):
        return "a pin has no step"
    if len({step[3] for step in steps}) < len(steps):
        return "two steps have one number"
    return "a title is rude" if any(task[2] == "rude" for task in tasks) else None


def _select(state, table, wanted=lambda values: True):
    return sorted((values for _, values in state[table].values() if wanted(values)), key=lambda row: row[0].encode())


def _write(state, at, write, allowed, by_server):
    """Returns the row before and after."""
    rows, values = state[write.table], write.values
    old = rows.get(write.id)
    version, stored = old or (0, None)
    if stored and values and write.only_moves:
        values = (*values[:2], *stored[2:])
    elif stored and values and not by_server:
        values = (*stored[:2], *values[2:])
    if any(row and row[1] not in allowed for row in (stored, values)):
        raise _Refusal("sync.forbidden", at)
    if write.base is not None and write.base != version:
        raise _Refusal("sync.version_conflict", at, old) if old else _Refusal("sync.row_missing", at)
    if values == stored and (not stored or (by_server and write.table != "steps")):
        return old, old
    if write.table == "tasks":
        if not values and stored[PRIORITY] == 1:
            raise _Refusal("task.is_urgent", at)
        if values and values[2] == "rude":
            raise _Refusal("task.rude", at)
        others = ((row[1], row[SLUG]) for _, row in rows.values() if row[0] != write.id)
        if values and values[SLUG] and (values[1], values[SLUG]) in others:
            raise _Refusal("sync.constraint_violation", at)
    if values:
        rows[write.id] = version + 1, values
    else:
        del rows[write.id]
    return old, rows.get(write.id)


def _broken_rule(state, write, old, new, readings):
    def saw(answer):
        readings.append(answer)
        return answer

    if write.table == "notes" and new:
        version, task = state["tasks"].get(new[2], (None, None))
        saw(version)
        return None if saw(task) else "note.orphan"
    if write.table != "tasks":
        return None
    if not new:
        return "task.has_notes" if saw(len(_select(state, "notes", lambda note: note[2] == write.id))) else None
    own = _select(state, "tasks", lambda task: task[1] == new[1])
    if new[PRIORITY] == 1 and len(saw([t for t in own if t[PRIORITY] == 1][: MOST_URGENT + 1])) > MOST_URGENT:
        return "project.too_urgent"
    arrives = not old or old[1] != new[1]
    if arrives and saw(len(own)) > MOST_TASKS:
        return "project.full"
    if (arrives or new[POINTS] > old[POINTS]) and saw(sum(task[POINTS] for task in own)) > MOST_POINTS:
        return "project.over_budget"
    if new[2] == "survey":
        everything = _select(state, "tasks")
        readings.extend(everything[at : at + 3] for at in range(0, len(everything), 3))
    return None
