"""The loader's Python half. It runs inside Pyodide, and imports the app as a deploy would."""

import gc
import importlib
import inspect
import os
import random
import shutil
import site
import sys
import tempfile
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

state = types.SimpleNamespace(importing=True, entry=None, workers=None, relaxed_call=None)


def forbid(owner: object, name: str, error: type[Exception], allowed: Callable[..., bool] | None = None) -> None:
    real = getattr(owner, name)

    def guard(*args: Any, **kwargs: Any) -> Any:
        if state.importing and not (allowed and allowed(*args, **kwargs)):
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
    state.workers = importlib.import_module("workers")
    state.relaxed_call = importlib.import_module("pyodide.code").relaxed_call


def load(entry: str) -> None:
    forbid_entropy()
    state.entry = importlib.import_module(entry)
    gc.collect()


def start() -> None:
    state.importing = False
    random.seed()
    vars(tempfile)["_name_sequence"] = None
    shutil.rmtree("/tmp")  # Files written at import time do not outlive a deploy.
    Path("/tmp").mkdir()


def is_durable(name: str) -> bool:
    return issubclass(getattr(state.entry, name), state.workers.DurableObject)


def construct(name: str, ctx: object, env: object) -> object:
    return getattr(state.entry, name)(ctx, env)


async def call(instance: object, name: str, *raw: object) -> object:
    method, args = getattr(instance, name), [state.workers.python_from_rpc(argument) for argument in raw]
    result = state.relaxed_call(method, *args) if name == "fetch" else method(*args)
    return state.workers.python_to_rpc(await result if inspect.isawaitable(result) else result)
