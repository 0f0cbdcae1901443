"""The example app's tables: projects with tasks, labels and notes."""

from typing import Annotated

from durable import BlobRef, Crdt, Index, Json, Row, Schema, Table

PROJECT = ["project:{project_id}"]


class Task(Row):
    id: str
    project_id: str
    title: str
    done: bool
    priority: int | None = None
    meta: Json | None = None


class TaskEvent(Row):
    id: str
    project_id: str
    task_id: str
    done: bool


class Label(Row):
    id: str
    project_id: str
    name: str


class Note(Row):
    id: str
    project_id: str
    title: str
    body: Annotated[bytes, Crdt("yjs-doc")] | None = None
    attachment: BlobRef | None = None


tasks = Table("tasks", Task, scopes=PROJECT, indexes=[Index("tasks_by_priority", "project_id", "priority")])
task_events = Table("task_events", TaskEvent, scopes=PROJECT)
labels = Table("labels", Label, scopes=PROJECT, indexes=[Index("labels_by_name", "project_id", "name", unique=True)])
notes = Table("notes", Note, scopes=PROJECT)

schema = Schema(version=1, tables=[tasks, task_events, labels, notes])
