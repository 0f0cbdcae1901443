"""The shape of the source, as far as `lint-imports` and ruff do not hold it."""

import ast
import subprocess
import sys

import grimp
import pytest

from durable.project.bundle import DEPLOYED, KIT

SOURCES = {path.relative_to(KIT).as_posix(): ast.parse(path.read_text()) for path in sorted(KIT.rglob("*.py"))}
OF_LIBRARIES = {"_module", "_asdict", "_fields", "_make", "_replace", "_getframe", "_ctx"}
"""NamedTuple's public members, `sys._getframe`, and the only ways to the object's own state and to the heap's size."""


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def is_on_self(node):
    return getattr(node.value, "id", "") in ("self", "cls")


def defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_on_self(node):
            yield node.attr


def trespasses(tree):
    """The private names that a module uses, and another defines."""
    own = {*defined_in(tree), *OF_LIBRARIES}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and is_private(node.attr) and node.attr not in own:
            yield node.attr
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("durable"):
            yield from (each.name for each in node.names if is_private(each.name))


def test_no_module_uses_anothers_private_names():
    assert list(trespasses(ast.parse("from durable.x import _a\nother._b = self._c = self._d\nother._c"))) != []
    assert {name: found for name, tree in SOURCES.items() if (found := list(trespasses(tree)))} == {}


def test_few_modules_lie_loose_in_the_partition():
    assert len(list((KIT / "partition").glob("*.py"))) <= 6


@pytest.mark.parametrize("package", ["durable", "durable.client"])
def test_a_client_loads_nothing_of_the_server(package):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {package}; print(*sys.modules)"], text=True)
    assert [name for name in loaded.split() if name.startswith(("durable.partition", "jwt", "cachetools"))] == []


def test_what_is_deployed_imports_nothing_that_is_not():
    graph = grimp.build_graph("durable", cache_dir=None)
    deployed = {name.removesuffix(".py") for name in DEPLOYED}
    modules = {name for name in graph.modules if [*name.split("."), "__init__"][1] in deployed}
    assert {found for name in modules for found in graph.find_modules_directly_imported_by(name)} <= modules
