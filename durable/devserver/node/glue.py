"""The loader's Python half. It runs inside Pyodide, and imports the app as a deploy would."""

import gc
import importlib
import inspect
import json
import os
import shutil
import site
import sys
import tempfile
import traceback
import types
from pathlib import Path

state = types.SimpleNamespace(entry=None, workers=None, relaxed_call=None)


def prepare(root: str) -> None:
    os.chdir("/")
    sys.path.remove("")
    tempfile.gettempdir()
    site.addsitedir(f"{root}/python_modules")
    sys.path.append(root)
    for path in [*Path(root).rglob("*"), Path(root)]:
        path.chmod(0o555)
    state.workers = importlib.import_module("workers")
    state.relaxed_call = importlib.import_module("pyodide.code").relaxed_call


def load(entry: str, wanted: str) -> str:
    """JSON: what is wrong, or the entry classes. `wanted` maps the names that must be among them to their kinds."""
    try:
        state.entry = importlib.import_module(entry)
    except Exception as error:
        return json.dumps({"error": describe(error)})
    gc.collect()
    names = getattr(state.entry, "__all__", None) or [name for name in dir(state.entry) if name[0] != "_"]
    classes = {each.__name__: each for name in names if isinstance(each := getattr(state.entry, name), type)}
    kinds = {
        name: kind
        for name, each in classes.items()
        for kind in ("WorkerEntrypoint", "DurableObject", "WorkflowEntrypoint")
        if issubclass(each, getattr(state.workers, kind)) and each is not getattr(state.workers, kind)
    }
    for name, kind in json.loads(wanted).items():
        if kinds.get(name) != kind:
            return json.dumps({"error": f"{entry}.py has no class {name} that is a {kind}"})
    kit = getattr(sys.modules.get("durable.runtime"), "PartitionObject", ())
    return json.dumps(
        {
            "error": None,
            "classes": kinds,
            "methods": {name: public_methods(classes[name]) for name in kinds},
            "partitions": {
                name: inspect.getattr_static(each, "bucket") for name, each in classes.items() if issubclass(each, kit)
            },
        }
    )


def public_methods(owner: type) -> list[str]:
    return [name for name in dir(owner) if name[0] != "_" and inspect.isfunction(inspect.getattr_static(owner, name))]


def describe(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if each.filename.startswith("/session") and "python_modules" not in each.filename]
    place = "".join(f"{each.filename}, line {each.lineno}: " for each in own[-1:])
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    if isinstance(error, ModuleNotFoundError):
        return f"{place}the Worker has no module {error.name!r}; add its package to the dependencies in pyproject.toml"
    return f"{place}{type(error).__name__}: {error}"


def start() -> None:
    vars(tempfile)["_name_sequence"] = None
    shutil.rmtree("/tmp")  # Files written at import time do not outlive a deploy.
    Path("/tmp").mkdir()


def construct(name: str, ctx: object, env: object) -> object:
    return getattr(state.entry, name)(ctx, env)


async def call(instance: object, name: str, *raw: object) -> object:
    method, args = getattr(instance, name), [state.workers.python_from_rpc(argument) for argument in raw]
    try:
        result = state.relaxed_call(method, *args) if name == "fetch" else method(*args)
        return state.workers.python_to_rpc(await result if inspect.isawaitable(result) else result)
    except Exception:
        traceback.print_exc()  # miniflare would show it to the caller alone.
        raise
