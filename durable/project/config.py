"""An app's folder, read through its wrangler.toml."""

import importlib
import io
import json
import secrets
import sys
import tomllib
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import dotenv

from durable.app import App
from durable.auth.tokens import SECRET_VARIABLE
from durable.settings import DEFAULT_MIGRATIONS_TABLE, database_names

T = TypeVar("T")


class ProjectError(Exception):
    """Something that the user can fix. The command line prints it without a traceback."""


class SqlError(ProjectError):
    """D1 refused a batch."""


@dataclass(frozen=True)
class DatabaseBinding:
    """One D1 database of the configuration, and where its migrations are."""

    binding: str
    local_id: str
    """The name under which wrangler's own local commands find the same database."""
    migrations: Path
    migrations_table: str = DEFAULT_MIGRATIONS_TABLE
    """Where wrangler records the files that have run."""
    migrations_pattern: str | None = None
    """Wrangler's glob for the files, from `root`."""
    root: Path = Path()


def _database_binding(root: Path, entry: dict[str, Any]) -> DatabaseBinding:
    for name in ("migrations_table", "migrations_pattern"):
        if not isinstance(entry.get(name, ""), str):
            raise ProjectError(f"wrangler.toml: {name} must be text")
    return DatabaseBinding(
        entry["binding"],
        entry.get("preview_database_id") or entry.get("database_id") or entry["binding"],
        root / entry.get("migrations_dir", "migrations"),
        entry.get("migrations_table") or DEFAULT_MIGRATIONS_TABLE,
        entry.get("migrations_pattern"),
        root,
    )


def read_text(path: Path) -> str:
    """UTF-8, as wrangler wants of the same files, with or without a byte order mark and with any line ending."""
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise ProjectError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise ProjectError(f"{path} is not UTF-8 (byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise ProjectError(f"{path} has a NUL character in it; save it as UTF-8")
    return text


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise ProjectError(f"{path} is not valid TOML: {error}") from None


class Project:
    """Gives an app's configuration, variables and App."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.wrangler = read_toml(self.root / "wrangler.toml")
        try:
            self.main = self.root / self.wrangler["main"]
            self.bound_databases = [_database_binding(self.root, entry) for entry in self.wrangler["d1_databases"]]
            self.objects = {
                entry["name"]: entry["class_name"] for entry in self.wrangler["durable_objects"]["bindings"]
            }
            self.buckets = {
                entry["binding"]: entry.get("bucket_name", entry["binding"])
                for entry in self.wrangler.get("r2_buckets", ())
            }
            self.compatibility_date = str(self.wrangler["compatibility_date"])
        except KeyError as error:
            raise ProjectError(f"{self.root / 'wrangler.toml'} lacks the setting {error}") from None
        except (TypeError, AttributeError):
            raise ProjectError(f"{self.root / 'wrangler.toml'} has a binding of the wrong shape") from None
        try:
            names, _ = database_names(lambda name: str(self.wrangler.get("vars", {}).get(name, "")))
        except ValueError as error:
            raise ProjectError(f"wrangler.toml: {error}") from None
        self.databases = list(map(self.database, names))
        """Those that hold partitions. Migrations leave any other bound database alone."""
        self.migrations = self.databases[0].migrations
        self.modules = self.root / "python_modules"
        self.state = self.root / ".wrangler" / "state"

    @classmethod
    def find(cls, start: Path) -> "Project":
        for folder in (start, *start.parents):
            if (folder / "wrangler.toml").is_file():
                return cls(folder)
        raise ProjectError("no wrangler.toml here or above; run this in an app's folder")

    def pyproject(self) -> dict[str, Any]:
        path = self.root / "pyproject.toml"
        return read_toml(path) if path.exists() else {}

    def database(self, binding: str) -> DatabaseBinding:
        for database in self.bound_databases:
            if database.binding == binding:
                return database
        raise ProjectError(f"wrangler.toml binds no D1 database as {binding}")

    def _setting(self, name: str, default: T) -> T:
        value = self.pyproject().get("tool", {}).get("durable", {}).get(name, default)
        if not value or not isinstance(value, type(default)):
            raise ProjectError(f"[tool.durable] {name} in pyproject.toml must be like {json.dumps(default)}")
        return value

    def variables(self) -> dict[str, Any]:
        """The local Worker's variables: wrangler.toml's, then those of `.dev.vars`."""
        path = self.root / ".dev.vars"
        local = dotenv.dotenv_values(stream=io.StringIO(read_text(path) if path.exists() else ""), interpolate=False)
        return {**self.wrangler.get("vars", {}), **{name: value for name, value in local.items() if value is not None}}

    def ensure_secret(self) -> None:
        """Writes a random signing secret into `.dev.vars`, unless there is one."""
        if self.variables().get(SECRET_VARIABLE):
            return
        path = self.root / ".dev.vars"
        before = read_text(path).rstrip("\n") + "\n" if path.exists() else ""
        path.touch(mode=0o600)
        path.write_text(f"{before}{SECRET_VARIABLE}={secrets.token_urlsafe(32)}\n", encoding="utf-8")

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
