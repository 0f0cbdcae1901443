"""An app's code and migration files: all that the in-process fixtures and the build need, found without Node."""

import importlib
import json
import os
import sys
import tomllib
import traceback
from pathlib import Path
from typing import Any, TypeVar

import json5

from durable.app import App
from durable.project.errors import ProjectError
from durable.project.files import read_toml
from durable.project.migration_folder import MigrationFolder
from durable.settings import database_names

T = TypeVar("T")

CONFIG_NAMES = ("wrangler.json", "wrangler.jsonc", "wrangler.toml")
"""In the order in which wrangler prefers them."""
NO_CONFIG = "no wrangler.toml, wrangler.jsonc or wrangler.json here or above; run this in an app's folder"


def config_in(folder: Path) -> Path | None:
    return next((folder / name for name in CONFIG_NAMES if (folder / name).is_file()), None)


def nearest_config(start: Path) -> Path:
    for found in filter(None, map(config_in, (start, *start.parents))):
        return found
    raise ProjectError(NO_CONFIG)


def sync_databases(variables: dict[str, Any]) -> list[str]:
    """The bindings that hold partitions. As in the Worker, a variable that is not text counts as unset."""
    try:
        return database_names(lambda name: value if isinstance(value := variables.get(name), str) else "")[0]
    except ValueError as error:
        raise ProjectError(str(error)) from None


class Source:
    """Gives an app's App and migration files."""

    def __init__(self, root: Path, main: Path, migrations: MigrationFolder) -> None:
        self.root = root
        self.main = main
        self.migrations = migrations
        self.modules = root / "python_modules"

    @classmethod
    def read(cls, path: Path, env: str | None = None) -> "Source":
        """Takes two paths from a configuration file. Whatever acts on a database asks wrangler, through `Project`."""
        root, env = path.parent.resolve(), os.environ.get("CLOUDFLARE_ENV") if env is None else env
        try:
            text = path.read_text("utf-8-sig", "replace")  # As wrangler reads it.
            top: Any = (tomllib if path.suffix == ".toml" else json5).loads(text)
            if env and "env" in top and env not in top["env"]:
                raise ProjectError(f"{path} has no environment called {env!r}")
            chosen = top.get("env", {}).get(env, top)
            binding = sync_databases(chosen.get("vars", {}))[0]
            entry = {each["binding"]: each for each in chosen.get("d1_databases", ())}.get(binding)
            if entry is None:
                raise ProjectError(f"{path} binds no D1 database as {binding}")
            return cls(root, root / (chosen.get("main") or top["main"]), MigrationFolder.of(root, entry))
        except KeyError as error:
            raise ProjectError(f"{path} lacks the setting {error}") from None
        except (ValueError, TypeError, AttributeError) as error:
            raise ProjectError(f"{path} is not valid ({error}); `durable doctor` says more") from None

    def pyproject(self) -> dict[str, Any]:
        path = self.root / "pyproject.toml"
        return read_toml(path) if path.exists() else {}

    def _setting(self, name: str, default: T) -> T:
        value = self.pyproject().get("tool", {}).get("durable", {}).get(name, default)
        if not value or not isinstance(value, type(default)):
            raise ProjectError(f"[tool.durable] {name} in pyproject.toml must be like {json.dumps(default)}")
        return value

    def remember_python(self) -> None:
        """So that an app's build.py finds the kit when wrangler runs outside its environment."""
        (self.root / ".wrangler").mkdir(exist_ok=True)
        (self.root / ".wrangler" / "python").write_text(sys.executable, encoding="utf-8")

    def load_app(self) -> App:
        """Imports the app under this Python. `[tool.durable] app = "module:name"` says where it is."""
        module, _, name = self._setting("app", "app:app").partition(":")
        folder = str(self.main.parent)
        before = set(sys.modules)
        sys.path.insert(0, folder)
        writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            importlib.invalidate_caches()
            app = getattr(importlib.import_module(module), name or "app", None)
        except Exception as error:
            raise ProjectError(f"cannot load the app: {_describe(error, self.main.parent)}") from error
        finally:
            sys.path.remove(folder)
            sys.dont_write_bytecode = writes_bytecode
            # Apps use the same few module names, and one process may load several apps.
            added = set(sys.modules) - before
            own = {
                name.partition(".")[0]
                for name in added
                if str(getattr(sys.modules[name], "__file__", "")).startswith(folder)
            }
            for loaded in (name for name in added if name.partition(".")[0] in own):
                del sys.modules[loaded]
        if not isinstance(app, App):
            raise ProjectError(f"{self.main.parent / module}.py has no App called {name or 'app'}")
        return app


def _describe(error: Exception, folder: Path) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(str(folder))]
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    advice = (
        "; `pip install` it here too, or import it inside a function"
        if isinstance(error, ModuleNotFoundError) and frames
        else ""
    )
    place = f"{frames[-1].filename}, line {frames[-1].lineno}: " if frames else ""
    return f"{place}{type(error).__name__}: {error}{advice}"
