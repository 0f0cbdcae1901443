"""Writes to the tables of the example and of the apps in `apps/`."""

import json
import uuid

import brief
import lab
import office
from durable.project.source import Source
from durable.protocol.requests import PushCommit
from durable.testing import upsert
from support import ROOT

example_app = Source.read(ROOT / "wrangler.toml").load_app()
tasks, task_events, labels, notes, comments, comment_edits = example_app.schema.tables.values()


def task(row_id, project="p", title="t", done=False, priority=None, meta=None, base=None):
    return upsert(tasks, tasks.row(row_id, project, title, done, priority, meta), base)


def label(row_id, name, project="p"):
    return upsert(labels, labels.row(row_id, project, name))


def item(row_id, **fields):
    return upsert(lab.items, lab.Item(row_id, **fields))


def doc(row_id, **fields):
    return upsert(brief.docs, brief.Doc(row_id, **fields))


def note(row_id, project="p", body=None, attachment=None, base=None):
    return upsert(notes, notes.row(row_id, project, "t", body, attachment), base)


def probe(*steps):
    return upsert(lab.probes, lab.Probe(str(uuid.uuid4()), "p", json.dumps(steps)))


def report(device, *steps, beside=()):
    """What the lab's validator saw when it ran the steps, in a commit that is then rejected."""
    (record,) = device.push([*beside, probe(*steps, ["report"])]).results[0].results
    assert record.code == "probe.report", record
    return json.loads(record.message)


def commit(*operations, commit_id=None):
    return PushCommit(commit_id or str(uuid.uuid4()), list(operations))


def fill(device, operations):
    operations = list(operations)
    for start in range(0, len(operations), 500):
        assert device.commit(*operations[start : start + 500]) == "applied"


def put(row, base=None):
    """An upsert into the office's table for that type of row."""
    return upsert(next(table for table in office.schema.tables.values() if isinstance(row, table.row)), row, base)
