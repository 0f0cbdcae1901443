"""The manual: its examples run, its links lead somewhere, and it names all that is public."""

import ast
import re
import sys
from contextlib import closing

import click
import pytest

import durable
from durable import App
from durable.cli import main
from durable.project.config import Project
from durable.testing import Tenant, delete, upsert
from durable.testing.in_process import InProcessServer
from support import ROOT
from support.projects import examples, first_migration
from support.rows import example_app, task, tasks

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_examples(page, **names):
    for block in examples(page):
        exec(block, names)
    return names


def run_tests(names):
    tests = [test for name, test in names.items() if name.startswith("test_")]
    assert tests
    with closing(InProcessServer(names["app"], [first_migration(names["app"].schema)])) as local:
        for test in tests:
            test(Tenant(local))


def test_the_references_examples():
    run_tests(run_examples("docs/reference.md"))


def test_the_testing_pages_examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "worker")
    try:
        run_tests(run_examples("docs/testing.md", app=Project(ROOT).load_app()))
    finally:
        del sys.modules["schema"]


def test_the_readmes_rule():
    names = run_examples("README.md")
    with closing(InProcessServer(names["app"], [first_migration(names["app"].schema)])) as local:
        rows = (durable.testing.upsert(names["tasks"], names["Task"](str(n), "p", priority=1)) for n in range(4))
        assert Tenant(local).device().push(*([row] for row in rows)).outcomes[2:] == ["applied", "task.too_many_urgent"]


def test_the_reference_names_all_that_is_public():
    text = (ROOT / "docs/reference.md").read_text()
    sources = [
        (ROOT / "durable" / package / "__init__.py").read_text() for package in (".", "runtime", "client", "testing")
    ]
    names = [name for source in sources for name in ast.literal_eval(source.partition("__all__ = ")[2])]
    names += (name for name in vars(App) if not name.startswith("_"))
    assert [name for name in names if not re.search(rf"[`@.]{name}\b", text)] == []


def test_every_command_has_help_and_is_in_the_manual():
    text = "".join(page.read_text() for page in PAGES)

    def commands(group):
        for name, command in group.commands.items():
            yield name, command
            yield from commands(command) if isinstance(command, click.Group) else ()

    assert [
        name
        for name, command in commands(main)
        if not command.help or not re.search(rf"`(durable migrate )?{name}\b", text)
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def anchors(path):
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return {"", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)}

    links = re.findall(r"\]\(([\w/.]*)(?:#([\w-]+))?\)", page.read_text())
    assert [(name, at) for name, at in links if at not in anchors(page.parent / name if name else page)] == []
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text()


def example(page, holding, **names):
    exec(next(block for block in examples(page) if holding in block), names)
    return names


def test_nobody_promotes_themselves_under_the_manuals_rule():
    names = example("docs/rules.md", "class Member")
    app, members, member = names["app"], names["members"], names["Member"]
    example("docs/rules.md", "admins_manage_members", **names)
    with closing(InProcessServer(app, [first_migration(app.schema)])) as local:
        tenant = Tenant(local)
        for row in [("a", "p", "ann", "admin"), ("b", "p", "bob", "member")]:
            tenant.sql("INSERT INTO members VALUES (?, ?, ?, ?, ?, 1)", tenant.name, *row)
        ann, bob = tenant.device("ann"), tenant.device("bob")
        promotions = [upsert(members, member(row_id, "p", "bob", "admin")) for row_id in ("b", "new")]
        for operation in (*promotions, delete(members, "a")):
            assert bob.commit(operation) == "member.admins_only"
        # In one group, each commit is judged by the ones before it.
        demotion = upsert(members, member("a", "p", "ann"))
        assert ann.push([demotion, promotions[0]], [promotions[1]]).outcomes == ["applied", "member.admins_only"]
        assert bob.commit(delete(members, "a")) == "applied"


def test_the_manuals_planner_serves_the_largest_commits():
    app = App(example_app.schema)
    example("docs/operations.md", "@app.plan_reactions", **vars(durable) | {"app": app, "tasks": tasks})
    with closing(InProcessServer(app, [first_migration(app.schema)])) as local:
        device = Tenant(local).device()
        assert device.commit(*(task(f"{n:01024}", title="\0" * 1000) for n in range(500))) == "applied"
        assert device.commit(task("long", title="x" * 900_000)) == "applied"
        assert len(local.sql("SELECT * FROM _sync_reactions")) == 2
