"""What Cloudflare allows while a Worker is imported. It runs inside Pyodide, beside glue.py.

There is no entropy then, but for the calls that the SDK's patches let through for each package. The SDK registers
those patches with a package `_cloudflare`, for which this stands in.
"""

import os
import random
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib.machinery import ExtensionFileLoader, SourceFileLoader
from typing import Any

patches: dict[str, dict[str, Any]] = {"create_module": {}, "exec_module": {}, "first_request": {}, "snapshot": {}}
replaced: list[tuple[object, str, object]] = []
state = types.SimpleNamespace(entropy=None, importing=True)


def replace(owner: object, name: str, value: object) -> None:
    replaced.append((owner, name, getattr(owner, name)))
    setattr(owner, name, value)


def register(kind: str, module: str) -> Callable[[Any], Any]:
    return lambda patch: patches[kind].setdefault(module, patch) and patch


@contextmanager
def allow_calls(count: int) -> Iterator[None]:
    before, state.entropy.allowed = state.entropy.allowed, count
    try:
        yield
    finally:
        state.entropy.allowed = before


def take_patches(entropy: Any) -> None:
    """`entropy.allowed` counts down in JavaScript, where native code's calls arrive."""
    state.entropy = entropy
    members: dict[str, dict[str, object]] = {
        "_cloudflare": {},
        "_cloudflare.allow_entropy": {"allow_bad_entropy_calls": allow_calls},
        "_cloudflare.import_patch_manager": {
            "register_create_patch": partial(register, "create_module"),
            "register_exec_patch": partial(register, "exec_module"),
            "register_before_first_request": partial(register, "first_request"),
            "register_after_snapshot": partial(register, "snapshot"),
            "block_calls": lambda *_, **__: None,
        },
    }
    for name, values in members.items():
        sys.modules[name] = module = types.ModuleType(name)
        vars(module).update(values, __spec__=types.SimpleNamespace(name=name))
    for loader in (SourceFileLoader, ExtensionFileLoader):
        for step in ("create_module", "exec_module"):
            replace(loader, step, patched(getattr(loader, step), patches[step]))


def patched(step: Callable[[Any, Any], Any], by_module: dict[str, Any]) -> Callable[[Any, Any], Any]:
    def run(loader: Any, subject: Any) -> Any:
        with by_module.get(loader.name, nullcontext)(subject):
            return step(loader, subject)

    return run


def forbid(owner: object, name: str, error: type[Exception], allowed: Callable[..., bool] | None = None) -> None:
    real = getattr(owner, name)

    def guard(*args: Any, **kwargs: Any) -> Any:
        if state.importing and not state.entropy.allowed:
            if not (allowed and allowed(*args, **kwargs)):
                raise error(f"{name}() needs entropy, which is not available at import time")
            with allow_calls(1):
                return real(*args, **kwargs)
        return real(*args, **kwargs)

    replace(owner, name, guard)


def forbid_entropy() -> None:
    forbid(os, "urandom", OSError, lambda *_: sys._getframe(2).f_globals["__name__"] == "multiprocessing.process")
    forbid(random, "_urandom", OSError)
    forbid(random.Random, "seed", OSError, lambda self, a=None, version=2: a is not None)
    for name in set(random.__all__) - {"Random", "SystemRandom"}:
        forbid(random, name, RuntimeError)


def end() -> None:
    """Before the first request."""
    state.importing = False
    for owner, name, value in reversed(replaced):
        setattr(owner, name, value)
    random.seed()
    for name, reseed in patches["first_request"].items():
        if name in sys.modules:
            reseed(sys.modules[name])
