"""The example app's tables: projects with tasks, labels, notes and comments."""

from typing import Annotated

from durable import BlobRef, Check, Crdt, Index, Json, Row, Schema, Table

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


class Comment(Row):
    id: str
    project_id: str
    note_id: str
    text: str


class CommentEdit(Row):
    id: str
    project_id: str
    comment_id: str
    actor: str
    old_text: str


tasks = Table("tasks", Task, scopes=PROJECT, indexes=[Index("tasks_by_priority", "project_id", "priority")])
task_events = Table("task_events", TaskEvent, scopes=PROJECT)
labels = Table("labels", Label, scopes=PROJECT, indexes=[Index("labels_by_name", "project_id", "name", unique=True)])
notes = Table("notes", Note, scopes=PROJECT)
comments = Table(
    "comments",
    Comment,
    scopes=PROJECT,
    indexes=[Index("comments_by_note", "note_id")],
    checks=[Check("comment.empty", "trim(text) != ''")],
)
comment_edits = Table("comment_edits", CommentEdit, scopes=PROJECT)

schema = Schema(version=1, tables=[tasks, task_events, labels, notes, comments, comment_edits])
