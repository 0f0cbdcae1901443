"""The loader's Python half. It runs inside Pyodide, and imports the app as a deploy would."""

import gc
import importlib
import inspect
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

state = types.SimpleNamespace(importing=True, entry=None, workers=None, relaxed_call=None)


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


def load(entry: str, *classes: str) -> str | None:
    """What is wrong, if anything."""
    forbid_entropy()
    try:
        state.entry = importlib.import_module(entry)
    except Exception as error:
        return describe(error)
    if threads := sys.modules.get("anyio.to_thread"):
        vars(threads)["run_sync"] = run_in_line  # As the SDK does on Cloudflare.
    gc.collect()
    bases = {"Default": "WorkerEntrypoint", **dict.fromkeys(classes, "DurableObject")}
    for name, base in bases.items():
        found = getattr(state.entry, name, None)
        if not (isinstance(found, type) and issubclass(found, getattr(state.workers, base))):
            return f"{entry}.py has no class {name} that is a {base}"
    return None


async def run_in_line(function: Callable[..., object], *args: object, **_: object) -> object:
    return function(*args)


def describe(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        (f.filename, f.lineno)
        for f in frames
        if f.filename.startswith("/session") and "python_modules" not in f.filename
    ]
    cause = f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):
        own, cause = [(error.filename or "", error.lineno)], f"{type(error).__name__}: {error.msg}"
    elif isinstance(error, ModuleNotFoundError):
        cause = f"the Worker has no module {error.name!r}; add its package to the dependencies in pyproject.toml"
    return "".join(f"{name}, line {line}: " for name, line in own[-1:]) + cause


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
