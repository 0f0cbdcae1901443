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
from durable.testing import Tenant
from durable.testing.local import Local
from support import ROOT, examples, first_migration

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_examples(page, **names):
    for block in examples(page):
        exec(block, names)
    return names


def run_tests(names):
    tests = [test for name, test in names.items() if name.startswith("test_")]
    assert tests
    with closing(Local(names["app"], [first_migration(names["app"].schema)])) as local:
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
    with closing(Local(names["app"], [first_migration(names["app"].schema)])) as local:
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
