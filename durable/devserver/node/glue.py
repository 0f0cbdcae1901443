"""The loader's Python half. It runs inside Pyodide, and imports the app as a deploy would."""

import gc
import importlib
import inspect
import json
import os
import random
import re
import shutil
import site
import sys
import tempfile
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

state = types.SimpleNamespace(importing=True, entry=None, workers=None, relaxed_call=None, refused=None)


def is_excused() -> bool:
    """Whether a module is being imported for which Cloudflare's SDK lets a few calls through."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code.co_name == "<module>")
    return any(frame.f_globals.get("__name__") in state.excused for frame in frames)


def forbid(owner: object, name: str, error: type[Exception], allowed: Callable[..., bool] | None = None) -> None:
    real = getattr(owner, name)

    def guard(*args: Any, **kwargs: Any) -> Any:
        if state.importing and not (allowed and allowed(*args, **kwargs)) and not is_excused():
            raise error(f"{name}() needs entropy, which is not available at import time")
        return real(*args, **kwargs)

    setattr(owner, name, guard)


def forbid_entropy() -> None:
    urandom = os.urandom
    vars(os)["urandom"] = lambda size: bytes(size) if state.importing else urandom(size)
    forbid(os, "urandom", OSError, lambda *_: sys._getframe(2).f_globals["__name__"] == "multiprocessing.process")
    forbid(random, "_urandom", OSError)
    forbid(random.Random, "seed", OSError, lambda self, a=None, version=2: a is not None)
    for name in set(random.__all__) - {"Random", "SystemRandom"}:
        forbid(random, name, RuntimeError)


def prepare(root: str) -> None:
    os.chdir("/")
    sys.path.remove("")
    tempfile.gettempdir()
    site.addsitedir(f"{root}/python_modules")
    sys.path.append(root)
    for path in [*Path(root).rglob("*"), Path(root)]:
        path.chmod(0o555)
    patches = Path(root, "python_modules/_workers_sdk_entropy_import_context.py").read_text("utf-8")
    state.excused = set(re.findall(r'@register_(?:exec|create)_patch\("(.+)"\)', patches))
    state.workers = importlib.import_module("workers")
    state.relaxed_call = importlib.import_module("pyodide.code").relaxed_call


def may_have_entropy() -> bool:
    """Asked for native code, at import. Cloudflare logs such a call, and its caller fails or goes without."""
    if not is_excused() and not state.refused:
        state.refused = (
            _place(traceback.extract_stack()) + "native code asks for entropy, which it cannot have at import"
        )
        print(f"Entropy call failed: {state.refused}", file=sys.stderr)
    return is_excused()


def load(entry: str, wanted: str) -> str:
    """JSON: what is wrong, or the entry classes. `wanted` maps the names that must be among them to their kinds."""
    forbid_entropy()
    try:
        state.entry = importlib.import_module(entry)
    except Exception as error:
        return json.dumps({"error": describe(error)})
    if threads := sys.modules.get("anyio.to_thread"):
        vars(threads)["run_sync"] = run_in_line  # As the SDK does on Cloudflare.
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


async def run_in_line(function: Callable[..., object], *args: object, **_: object) -> object:
    return function(*args)


def _place(frames: traceback.StackSummary) -> str:
    """The last of the app's own lines."""
    own = [each for each in frames if each.filename.startswith("/session") and "python_modules" not in each.filename]
    return "".join(f"{each.filename}, line {each.lineno}: " for each in own[-1:])


def describe(error: Exception) -> str:
    place = _place(traceback.extract_tb(error.__traceback__))
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    if isinstance(error, ModuleNotFoundError):
        return f"{place}the Worker has no module {error.name!r}; add its package to the dependencies in pyproject.toml"
    return f"{place}{type(error).__name__}: {error}"


def start() -> None:
    state.importing = False
    random.seed()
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
