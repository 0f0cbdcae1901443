"""Hooks that return what their author did not mean: work that never ran, or a verdict that nobody reads."""

import logging
import subprocess
import sys
import warnings
from contextlib import closing

import pytest

import brief
from durable import Reaction
from durable.testing import Tenant
from durable.testing.in_process import InProcessServer
from support.projects import durable, first_migration
from support.rows import doc


async def coroutine(*_):
    return False


def generator(*_):
    yield False


async def async_generator(*_):
    yield False


async def forgets_to_await(*arguments):
    return coroutine(*arguments)


def commit(app, *operations):
    with closing(InProcessServer(app, [first_migration(app.schema)])) as local:
        tenant = Tenant(local)
        return tenant.device().commit(*operations), list(tenant.rows(brief.docs))


def register(kind, hook):
    app = brief.make()
    {"rule": app.rule("r", brief.docs), "row": app.validate_row(brief.docs), "commit": app.validate_commit}[kind](hook)
    return app


@pytest.mark.parametrize(
    ("kind", "hook"),
    [
        *(("rule", hook) for hook in (lambda *rows: coroutine(*rows), generator, async_generator)),
        *((kind, hook) for kind in ("row", "commit") for hook in (generator, async_generator, forgets_to_await)),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_check_that_never_ran_lets_nothing_through(kind, hook, caplog):
    assert commit(register(kind, hook), doc("a")) == ("sync.constraint_violation", [])
    assert "which never ran" in caplog.text


@pytest.mark.parametrize("handler", [generator, async_generator, forgets_to_await])
def test_a_handler_that_never_ran_has_not_completed(in_process, handler):
    app = brief.make()
    app.plan_reactions(lambda commit: [Reaction("t", "k", max_attempts=1)])
    app.handle_reaction("t")(handler)
    world = in_process(app)
    world.device().commit(doc("a"))
    world.ring()
    world.settle()
    assert world.sql("SELECT status, failure FROM _sync_reactions") == [("dead-letter", "reaction.handler_failed")]


@pytest.mark.parametrize("kind", ["row", "commit"])
@pytest.mark.parametrize("hook", [lambda _: False, coroutine, lambda _: "a secret title"])
def test_a_validators_result_is_no_verdict_and_is_reported_once(kind, hook, caplog):
    with pytest.warns(UserWarning, match="raise Reject") as heard:
        assert commit(register(kind, hook), doc("a"), doc("b")) == ("applied", ["a", "b"])
    errors = [record.message for record in caplog.records if record.levelno == logging.ERROR]
    assert (len(heard), len(errors), "validator.returned_value" in errors[0]) == (1, 1, True)
    assert "secret" not in errors[0]


@pytest.mark.parametrize("result", [None, True])
def test_a_plain_yes_is_not_reported(result):
    with warnings.catch_warnings(action="error"):
        assert commit(register("row", lambda _: result), doc("a")) == ("applied", ["a"])


RETURNS_FALSE = """
@app.validate_row(tasks)
def never(op: Operation[Task]) -> bool:
    return False
"""


@pytest.mark.workerd
def test_both_fixtures_warn(tmp_path):
    durable(tmp_path, "init", "app")
    with (tmp_path / "app/worker/app.py").open("a") as source:
        source.write(RETURNS_FALSE)
    for flags in ([], ["--workerd"]):
        said = subprocess.check_output([sys.executable, "-m", "pytest", *flags], cwd=tmp_path / "app", text=True)
        assert ("never returned a bool" in said, "1 passed" in said) == (True, True)
