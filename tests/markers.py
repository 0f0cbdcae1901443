"""Marks each test by what it needs. One that needs nothing is `quick`, and fails if it reaches for Node."""

import inspect
import os
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner
from playwright.sync_api import sync_playwright

from durable.devserver.workerd import Workerd
from durable.project import toolchain
from durable.project.config import Configuration, Project
from durable.testing import Server

HERE = Path(__file__).parent
STARTERS = {"workerd": (Server, Workerd, Project, Configuration, CliRunner), "browser": (sync_playwright,)}
NOT_QUICK = ("workerd", "browser", "install", "slow")
REFUSAL = "a quick test may not use Node or install anything; give it the marker workerd or install"


def names_any(function, wanted, seen=()):
    """Whether the function's code names one of the objects, itself or through the tests' own helpers."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function) or function in seen or HERE not in Path(function.__code__.co_filename).parents:
        return False
    named = [function.__globals__.get(name) for name in function.__code__.co_names]
    helpers = filter(inspect.isfunction, named)
    return any(value is each for value in named for each in wanted) or any(
        names_any(helper, wanted, (*seen, function)) for helper in helpers
    )


@pytest.hookimpl(tryfirst=True)  # Before -m selects.
def pytest_collection_modifyitems(items):
    for item in items:
        fixtures = [definitions[-1].func for definitions in item._fixtureinfo.name2fixturedefs.values()]
        for marker, starters in STARTERS.items():
            if any(names_any(function, starters) for function in (item.function, *fixtures)):
                item.add_marker(marker)
        if not any(map(item.get_closest_marker, NOT_QUICK)):
            item.add_marker("quick")


@contextmanager
def without_node():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("node", "node_modules", "installed"):
            patch.setattr(toolchain, name, lambda *_: pytest.fail(REFUSAL))
        # In a child process, the kit cannot make the folder that holds what it runs under Node.
        patch.setenv("DURABLE_TOOLS", f"{os.devnull}/{REFUSAL}")
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    if not item.get_closest_marker("quick"):
        return (yield)
    with without_node():
        return (yield)
