"""What programs and people may rely on, as plain data: names, signatures, commands, fixtures and variables.

`describe` runs this module as a program, since `durable.runtime` loads only beside stand-ins for the platform.
"""

import ast
import importlib
import importlib.metadata
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from unittest.mock import MagicMock, patch

import click

from release import HERE

DISTRIBUTION = "durable-edge-sync"
PACKAGES = ("durable", "durable.runtime", "durable.client", "durable.testing")
PLATFORM = ("js", "pyodide", "pyodide.code", "pyodide.ffi", "workers")
PROTOCOLS = ("__call__", "__enter__", "__exit__")
SCRIPTS_WITH_HELP = ("bench", "build", "demo", "dev", "migrate", "simulate")
"""The others hand their arguments to another program."""


def describe(kit):
    """The installed kit's entries by name. `kit` is the folder that it was installed from."""
    command, environment = [sys.executable, "-m", __name__, kit], {**os.environ, "PYTHONPATH": str(HERE.parent)}
    with tempfile.TemporaryDirectory() as empty:
        return json.loads(subprocess.check_output(command, cwd=empty, env=environment))


def parameters(function):
    """As the source spells them, without annotations."""
    found, kinds = [], inspect.Parameter
    for each in inspect.signature(function).parameters.values():
        if each.kind is kinds.KEYWORD_ONLY and not any(text.startswith("*") for text in found):
            found.append("*")
        stars = {kinds.VAR_POSITIONAL: "*", kinds.VAR_KEYWORD: "**"}.get(each.kind, "")
        default = "" if each.default is kinds.empty else "=" + re.sub(r" at 0x\w+", "", repr(each.default))
        if each.kind is kinds.POSITIONAL_ONLY:
            found[-1:] = [f"{each.name}{default}", "/"]
        else:
            found.append(f"{stars}{each.name}{default}")
    return found


def _callable(function, kind):
    return {
        "kind": f"async {kind}" if inspect.iscoroutinefunction(function) else kind,
        "parameters": parameters(function),
    }


def _assigned(owner):
    """The attributes that the class's methods set on `self`."""
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(owner)))):
        is_set = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if is_set and getattr(node.value, "id", "") == "self":
            yield node.attr


def _members(cls, package):
    own = [each for each in cls.__mro__ if each.__module__.partition(".")[0] == package]
    names = {name for each in own for name in (*vars(each), *inspect.get_annotations(each), *_assigned(each))}
    for name in sorted(name for name in names if not name.startswith("_") or name in PROTOCOLS):
        value = inspect.getattr_static(cls, name, None)
        if isinstance(value, classmethod | staticmethod):
            yield name, _callable(getattr(cls, name), "function")
        elif inspect.isfunction(value):
            yield name, _callable(value.__get__(object()), "method")
        else:
            yield name, {"kind": "attribute"}


def _class(cls, exported):
    bases = [exported.get(id(base), base.__module__ == "builtins" and base.__name__) for base in cls.__mro__[1:-1]]
    try:
        entry = _callable(cls, "class")
    except ValueError:  # An exception that keeps the built-in constructor.
        entry = {"kind": "class", "parameters": ["*args"]}
    unpacked = {"items": list(cls._fields)} if issubclass(cls, tuple) else {}
    return {**entry, "bases": sorted(filter(None, bases)), **unpacked}


def names(modules):
    values = {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__}
    exported = {id(value): name for name, value in reversed(values.items())}
    for name, value in values.items():
        if inspect.isclass(value):
            yield name, _class(value, exported)
            yield from ((f"{name}.{member}", entry) for member, entry in _members(value, name.partition(".")[0]))
        else:
            yield name, _callable(value, "function") if inspect.isfunction(value) else {"kind": "value"}


def _option(parameter):
    about = parameter.to_info_dict()
    entry = {key: about.get(key) for key in ("required", "multiple", "default")}
    entry["values"] = 0 if about.get("is_flag") else about["nargs"]
    entry["variables"] = [about["envvar"]] if isinstance(about["envvar"], str) else about["envvar"]
    entry |= {key: about["type"].get(key) for key in ("choices", "min", "max")}
    entry["type"] = about["type"]["name"].removesuffix(" range")
    return {key: value for key, value in entry.items() if value is not None and value is not False}


def commands(name, command):
    """An argument goes by its position, since nobody types its name."""
    yield name, {"kind": "command"}
    position = 0
    for parameter in command.params:
        if isinstance(parameter, click.Argument):
            yield f"{name} <{(position := position + 1)}>", _option(parameter)
        else:
            yield from ((f"{name} {flag}", _option(parameter)) for flag in parameter.opts + parameter.secondary_opts)
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", inner)


def _plugin(module):
    listing = subprocess.check_output([sys.executable, "-m", "pytest", "--fixtures", "--color=no"], text=True)
    for name, scope in re.findall(r"^(\w+)(?: \[(\w+) scope\])? -- ", listing, re.MULTILINE):
        if hasattr(module, name):
            yield f"pytest fixture {name}", {"kind": f"{scope or 'function'} fixture"}
    module.pytest_addoption(parser := MagicMock())
    for method, flags, settings in parser.mock_calls:
        if method.endswith("addoption"):
            yield from ((f"pytest {flag}", {"kind": settings.get("action", "store")}) for flag in flags)


def _distribution():
    distribution = importlib.metadata.distribution(DISTRIBUTION)
    yield from ((f"extra {name}", {}) for name in distribution.metadata.get_all("Provides-Extra", ()))
    for point in distribution.entry_points:
        yield f"entry point {point.group} {point.name}", {"target": point.value}
        yield from commands(point.name, point.load()) if point.group == "console_scripts" else _plugin(point.load())


def _scripts(kit):
    """Copies of them are run, with a `_setup` that names this Python and installs nothing."""
    folder = Path(shutil.copytree(kit / "scripts", "scripts")).resolve()
    (folder / "_setup").write_text(f'ROOT="{kit}"\nBIN="{Path(sys.executable).parent}"\n')
    for script in sorted(path for path in folder.iterdir() if os.access(path, os.X_OK)):
        yield f"scripts/{script.name}", {"kind": "command"}
        if script.name in SCRIPTS_WITH_HELP:
            listed = re.findall(r"^  (-*[a-z][\w-]*)(?:\s\s|,| [A-Z]|$)", _help(script), re.MULTILINE)
            yield from ((f"scripts/{script.name} {word}", {}) for word in listed)


def _help(script):
    """The lists of options, arguments and commands, without the description above them."""
    text = subprocess.check_output([script, "--help"], text=True)
    return re.split(r"^(?:Options|positional arguments):$", text, maxsplit=1, flags=re.MULTILINE)[1]


def _variables(package):
    """Those whose whole name is a string in the source, wherever that has moved, and one that a library reads."""
    from release.internals import tools_folder

    without_venv = patch.object(sys, "prefix", sys.base_prefix)
    with without_venv, patch.dict(os.environ, XDG_CACHE_HOME="/elsewhere", DURABLE_TOOLS=""):
        if tools_folder() == Path("/elsewhere", DISTRIBUTION):
            yield "variable XDG_CACHE_HOME", {}
    for path in sorted(Path(package.__file__).parent.rglob("*.py")):
        for name in re.findall(r'"((?:SYNC|DURABLE|XDG)_[A-Z_]+)"', path.read_text()):
            yield f"variable {name}", {}


def _entries(kit):
    sys.modules.update({name: MagicMock(DurableObject=type("DurableObject", (), {})) for name in PLATFORM})
    modules = list(map(importlib.import_module, PACKAGES))
    from release.internals import bench

    yield from names(modules)
    yield from _distribution()
    yield from _scripts(kit)
    yield from commands("scripts/bench", bench)
    yield from _variables(modules[0])


if __name__ == "__main__":
    print(json.dumps(dict(sorted(dict(_entries(Path(sys.argv[1]))).items())), default=str))
