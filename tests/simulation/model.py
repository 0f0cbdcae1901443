"""What one commit does to one state, run alone. It shares no code with the server.

A state maps a table to its rows by id. A row is a version and a tuple that starts with the id and the project.
"""

from collections import Counter
from typing import NamedTuple

PROJECTS = ("p", "q", "r")
MOST_URGENT, MOST_TASKS, MOST_POINTS = 2, 5, 20
SLUG, PRIORITY, POINTS = 3, 4, 5
POISON = "poison"
"""A trigger in D1, which the server knows nothing of, refuses a member of this name."""
EMPTY = {"tasks": {}, "notes": {}, "members": {}}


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
    return frozenset(values[1] for _, values in state["members"].values() if values[2] == actor)


def run(state, intent, allowed):
    if intent.kind != "command":
        return _commit(state, intent.writes, allowed, by_server=intent.kind == "server")
    _, task = state["tasks"].get(intent.params["task"], (0, None))
    if task is None or task[1] not in allowed:
        return Outcome(state, "task.missing", 0)
    seen = len(_select(state, "notes", lambda note: note[2] == task[0] and note[1] in allowed))
    spent, note = (*task[:POINTS], task[POINTS] + intent.params["points"]), (f"n{seen}", task[1], task[0])
    writes = [Write("tasks", task[0], spent), Write("notes", note[0], note)]
    return _commit(state, writes, allowed, by_server=True)._replace(notes_seen=seen)


def _commit(state, writes, allowed, *, by_server):
    after, readings = {table: dict(rows) for table, rows in state.items()}, None
    try:
        steps = [(at, w, *_write(after, at, w, allowed, by_server)) for at, w in enumerate(writes)]
        steps = [(at, write, old, new) for at, write, old, new in steps if old != new]
        if not steps and by_server:
            return Outcome(state)
        readings = []
        for at, write, old, new in steps:
            if code := _broken_rule(after, write, old and old[1], new and new[1], readings):
                raise _Refusal(code, at)
        for at, write, _, new in steps:
            if write.table == "members" and new and new[1][2] == POISON:
                raise _Refusal("sync.constraint_violation", at)
    except _Refusal as refusal:
        return Outcome(state, *refusal.args, readings=readings)
    changes = []
    for _, write, old, new in steps:
        if old and (not new or new[1][1] != old[1][1]):
            changes.append((write.table, write.id, old[1][1], None))
        if new:
            changes.append((write.table, write.id, new[1][1], new))
    urgent = [write.id for _, write, _, new in steps if write.table == "tasks" and new and new[1][PRIORITY] == 1]
    return Outcome(after, changes=tuple(changes), is_logged=True, readings=readings, reaction=urgent or None)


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
    if values == stored and (by_server or not stored):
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
