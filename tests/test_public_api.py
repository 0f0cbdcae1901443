"""What the public names promise beyond their own features: types, one base of errors, and one way to write."""

import copy
import pickle
import re
import subprocess
import sys

import msgspec
import pytest

import durable
from durable import Copy, Delete, Delivery, DurableError, Put, SchemaError, Unavailable, client, testing
from support import ROOT
from support.rows import example_app, task, tasks

PROGRAM = """
from typing import assert_type

import msgspec
from workers import Request

from app import app
from durable import Commit, Delete, Delivery, Identity, Merger, Operation, Put, runtime
from durable.client import Token
from durable.testing import Connection, Device, upsert
from schema import Label, Task, labels, tasks

task = Task("a", "p", "title", False)
task.title = "other"  # error
Task("a", "p", 3, False)  # error
assert_type(msgspec.structs.replace(task, title="other"), Task)

def row(op: Operation[Task]) -> bool: return False
async def async_row(op: Operation[Task]) -> bool: return False
def whole(commit: Commit) -> bool: return False
async def async_whole(commit: Commit) -> bool: return False
app.validate_row(tasks)(row)  # error
app.validate_row(tasks)(async_row)  # error
app.validate_row(tasks)(lambda op: op.row is None)  # error
app.validate_commit(whole)  # error
app.validate_commit(async_whole)  # error

async def later(old: Task | None, new: Task) -> bool: return False
def of_labels(old: Label | None, new: Label) -> bool: return False
app.rule("r", tasks)(later)  # error
app.rule("r", tasks)(of_labels)  # error
app.rule("r", labels)(of_labels)
app.rule("r", tasks)(lambda old, new: new.done)
app.rule("r", tasks)(lambda old, new: new.dome)  # error
app.rule("r", tasks)(lambda old, new: old.done)  # error
app.rule("r", tasks, on=["update"])(lambda old, new: old.done == new.done)
app.rule("r", tasks, on=("update", "delete"))(lambda old, new: old.done)
app.rule("r", tasks, on=["delete"])(lambda old, new: new.done)  # error
app.rule("r", tasks, on=["insert", "delete"])(lambda old, new: old is new)

def handle(delivery: Delivery) -> None:
    assert_type(delivery.payload_as(Label), Label)

def test(device: Device) -> None:
    device.commit(Put(tasks, task), Delete(tasks, "b"), upsert(tasks, task))
    device.commit(task)  # error
    Put(tasks, Label("a", "p", "name"))  # error
    device.command("complete_task", id="a")["stats"]  # error
    assert_type(device.connect(), Connection)

def sign_in(request: Request, env: object) -> Identity | None: return None
def by_text(request: str, env: object) -> Identity | None: return None
authenticate: runtime.Authenticate = sign_in
runtime.Edge(app, authenticate=by_text)  # error
runtime.Edge(app, authenticate=sign_in).handles("/sync")  # error
merge: Merger = lambda stored, pushed: pushed
token: Token = 3  # error
"""


@pytest.mark.slow
def test_mypy_finds_these_mistakes_and_no_others(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--cache-dir", tmp_path / "cache", "worker", tmp_path / "program.py"]
    said = subprocess.run(command, cwd=ROOT, text=True, capture_output=True).stdout
    marked = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# error")}
    assert set(map(int, re.findall(r":(\d+): error:", said))) == marked, said


def test_every_public_exception_is_a_durable_error():
    values = [getattr(package, name) for package in (durable, client, testing) for name in package.__all__]
    errors = {value for value in values if isinstance(value, type) and issubclass(value, BaseException)}
    assert len(errors) == 10
    assert [error for error in errors if not issubclass(error, DurableError)] == []


@pytest.mark.parametrize("error", [SchemaError("why"), Unavailable("why"), Unavailable()], ids=repr)
def test_those_with_a_plain_constructor_are_pickled_and_copied(error):
    for again in (pickle.loads(pickle.dumps(error)), copy.copy(error)):
        assert (type(again), again.args) == (type(error), error.args)


def test_a_device_commits_what_a_client_does(in_process):
    device, row = in_process(example_app).device(), tasks.row("a", "p", "title", False)
    assert device.commit(Put(tasks, row, if_version=0), task("b")) == "applied"
    commits = [Put(tasks, row, if_version=0)], [Put(tasks, row, if_version=1), Delete(tasks, "b")]
    assert device.push(*commits).outcomes == ["sync.version_conflict", "applied"]
    device.subscribe(tasks, project_id="p")
    device.sync()
    assert device.versions(tasks) == {"a": 2}
    only_in_commands = [
        Put(tasks, row, if_absent=True),
        Put(tasks, row, columns=["title"]),
        Delete(tasks, "a", if_version=2),
        Copy(tasks, {"project_id": "p"}, id_prefix="copy-"),
    ]
    for mutation in only_in_commands:
        with pytest.raises(ValueError, match="only in a command"):
            device.commit(mutation)
    with pytest.raises(TypeError, match="a Put, a Delete"):
        device.commit(row)


def test_a_payload_is_read_as_a_type():
    class Mail(msgspec.Struct):
        to: list[str]

    rest = dict.fromkeys(Delivery.__struct_fields__[1:])
    assert Delivery(payload={"to": ["ann"]}, **rest).payload_as(Mail) == Mail(["ann"])
    with pytest.raises(msgspec.ValidationError, match=r"\$.to"):
        Delivery(payload={"to": "ann"}, **rest).payload_as(Mail)
