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
from durable.partition.admin.actions import ACTIONS
from durable.project.source import Source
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


def test_the_permissions_pages_examples():
    run_tests(run_examples("docs/permissions.md"))


def test_the_conflicts_pages_examples():
    run_tests(run_examples("docs/conflicts.md"))


def test_the_testing_pages_examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "worker")
    try:
        run_tests(run_examples("docs/testing.md", app=Source.read(ROOT / "wrangler.toml").load_app()))
    finally:
        del sys.modules["schema"]


def test_the_readmes_rule():
    names = run_examples("README.md")
    with closing(InProcessServer(names["app"], [first_migration(names["app"].schema)])) as local:
        rows = (durable.testing.upsert(names["tasks"], names["Task"](str(n), "p", priority=1)) for n in range(4))
        assert Tenant(local).device().push(*([row] for row in rows)).outcomes[2:] == ["applied", "task.too_many_urgent"]


def section(page, title):
    return (ROOT / page).read_text().partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def quoted(text):
    """What stands between backticks, outside the examples."""
    return re.findall(r"`([^`]+)`", re.sub(r"^```.*?^```", "", text, flags=re.DOTALL | re.MULTILINE))


def test_the_reference_names_all_that_is_public():
    listed = {re.match(r"@?(?:durable\.)?(\w*)", each)[1] for each in quoted((ROOT / "docs/reference.md").read_text())}
    sources = [
        (ROOT / "durable" / package / "__init__.py").read_text() for package in (".", "runtime", "client", "testing")
    ]
    names = [name for source in sources for name in ast.literal_eval(source.partition("__all__ = ")[2])]
    names += (name for name in vars(App) if not name.startswith("_"))
    assert [name for name in names if name not in listed] == []


def commands(group, *path):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, *path, name)
        else:
            yield " ".join([*path, name]), command


def test_the_reference_lists_each_command_with_its_flags():
    rows = [line.split("|")[1:3] for line in section("docs/reference.md", "Commands").splitlines() if line[:3] == "| `"]
    listed = {re.match(r"[a-z -]+", name)[0].strip(): quoted(flags) for names, flags in rows for name in quoted(names)}
    flags = {
        name: [each.opts[0] for each in command.params if isinstance(each, click.Option)]
        for name, command in commands(main)
    }
    shared = ("--env", "--config")
    assert listed == {name: [each for each in own if each not in shared] for name, own in flags.items()}
    assert {name for name, own in flags.items() if not {*shared} <= {*own}} == {"init", "wrangler", "migrate import-ir"}
    assert [name for name, command in commands(main) if not command.help] == []


def test_the_reference_lists_each_route():
    listed = {each for each in quoted(section("docs/reference.md", "Routes")) if re.match("[A-Z]+ /", each)}
    edge = re.findall(r'^ +"(/\S+)": \{(.*)\},$', (ROOT / "durable/runtime/edge.py").read_text(), re.MULTILINE)
    assert listed == {
        *(f"{method} {path.format(id='ID')}" for path, methods in edge for method in re.findall('"(\\w+)":', methods)),
        *(f"{action.method} /admin/{name}" for name, action in ACTIONS.items()),
        *("GET /admin/", "GET /admin/partitions", "GET /admin/schema", "GET /admin/blob", "PUT /admin/blob"),
        *("GET /admin/access", "GET /admin/actions", "GET /__dev/d1"),
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_files_that_a_page_names_exist(page):
    homes = [".", "durable", "durable/partition", "durable/partition/commit", "tests", "tests/release", "worker"]
    named = [
        each
        for each in quoted(page.read_text())
        if re.fullmatch(r"[a-z_/]+\.py|(durable|tests|scripts)/[a-z_/]*", each)
    ]
    of_an_app = {"build.py", "sync_build.py", "sync_entry.py"}
    assert {name for name in named if not any((ROOT / home / name).exists() for home in homes)} <= of_an_app


def test_the_architecture_names_each_step_beside_its_file():
    text = (ROOT / "docs/architecture.md").read_text()
    steps = re.findall(r"`([\w/]+\.py)`(?:,| \|)\s`([\w.]+(?<!\.py))`", text)
    assert len(steps) == 18
    for file, name in steps:
        source = (ROOT / ("durable" if "/" in file else "durable/partition/commit") / file).read_text()
        assert all(re.search(rf"(class|def) {part}\b", source) for part in name.split(".")), (file, name)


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
