"""An app's Worker, as the wrangler that the kit ships reads its configuration."""

import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from durable.auth.tokens import SECRET_VARIABLE
from durable.project import wrangler
from durable.project.errors import ProjectError
from durable.project.files import read_text
from durable.project.migration_folder import MigrationFolder
from durable.project.source import NO_CONFIG, Source, config_in, nearest_config, sync_databases
from durable.settings import DATABASES_VARIABLE, DEFAULT_MIGRATIONS_TABLE


@dataclass(frozen=True)
class DatabaseBinding:
    """One D1 database of the configuration, and where its migrations are."""

    binding: str
    local_id: str
    """The name under which wrangler's own local commands find the same database."""
    migrations: MigrationFolder
    migrations_table: str = DEFAULT_MIGRATIONS_TABLE
    """Where wrangler records the files that have run."""
    name: str | None = None
    remote_id: str | None = None

    @classmethod
    def of(cls, root: Path, entry: dict[str, Any]) -> "DatabaseBinding":
        return cls(
            entry["binding"],
            entry.get("preview_database_id") or entry.get("database_id") or entry["binding"],
            MigrationFolder.of(root, entry),
            entry.get("migrations_table") or DEFAULT_MIGRATIONS_TABLE,
            entry.get("database_name"),
            entry.get("database_id"),
        )


class Configuration:
    """One environment of any Worker's configuration file.

    `start` is the file, or a folder to look from. `cwd` is where wrangler would be run, if that is another folder.
    """

    def __init__(self, start: Path, env: str | None = None, cwd: Path | None = None) -> None:
        start = start.absolute()
        self._cwd = cwd or (start if start.is_dir() else start.parent)
        self._asked = {"cwd": str(self._cwd), "config": None if start.is_dir() else str(start), "env": env}
        answer = wrangler.ask("config", **self._asked)
        if answer is None:
            raise ProjectError(NO_CONFIG)
        self.path = Path(answer["path"])
        self.root = self.path.parent
        self.env: str = answer.get("env", "")
        self.settings: dict[str, Any] = answer["config"]
        """With the environment's inheritance and wrangler's defaults."""
        self.written: dict[str, Any] = answer["raw"]
        """The whole file."""
        self.warnings: list[str] = answer["warnings"]
        if start.is_dir() and (nearest := nearest_config(start.resolve())).parent != self.root:
            self.warnings.append(f"wrangler prefers {self.path} to {nearest}; pass --config to choose")

    @classmethod
    def in_folder(cls, folder: Path, env: str | None = None) -> "Configuration":
        """The folder's own, whatever lies above it. A file stands for itself."""
        path = config_in(folder) if folder.is_dir() else folder
        if path is None:
            raise ProjectError(f"{folder} has no wrangler.toml, wrangler.jsonc or wrangler.json")
        return cls(path, env)

    def ask(self, question: str) -> Any:
        return wrangler.ask(question, **self._asked)

    def command(self, *words: str, builds: bool = False) -> wrangler.Command:
        """For wrangler's command line, with this file and environment. A build runs in the file's own folder.

        Only --env loads `.env.NAME`, which may name another account. So the environment goes on as it was given.
        """
        by_variable = {"CLOUDFLARE_ENV": self.env} if self.env and self._asked["env"] is None else {}
        flags = [f"--config={self.path}", *([] if by_variable else [f"--env={self.env}"])]
        return wrangler.Command([*words, *flags], self.root if builds else self._cwd, by_variable)

    @property
    def place(self) -> str:
        """For messages."""
        return f"the environment {self.env} of {self.path.name}" if self.env else self.path.name

    def variables(self) -> dict[str, Any]:
        """The local Worker's: `vars`, then those of `.dev.vars` or `.env`."""
        found: dict[str, Any] = self.ask("variables")["values"]
        return found

    def secrets_file(self) -> Path:
        """Where a new local secret would be read, and hide none."""
        return Path(self.ask("variables")["file"])


class Project(Source):
    """A Worker that has the kit in it."""

    def __init__(self, config: Configuration | Path) -> None:
        self.config = config = Configuration.in_folder(config) if isinstance(config, Path) else config
        self.wrangler = settings = config.settings
        if not str(settings.get("main")).endswith(".py"):
            raise ProjectError(
                f"{config.path} is not a Python Worker's, since its main is no .py file; "
                "run this in the sync Worker's folder, or add one with `durable join`"
            )
        self.bound_databases = [DatabaseBinding.of(config.root, entry) for entry in settings["d1_databases"]]
        self.objects: dict[str, str] = {
            entry["name"]: entry["class_name"]
            for entry in settings["durable_objects"]["bindings"]
            if entry.get("script_name") in (None, settings.get("name"))
        }
        """The classes of this Worker's own Durable Objects, by binding."""
        self.buckets: list[str] = [entry["binding"] for entry in settings["r2_buckets"]]
        self.databases = list(map(self.database, sync_databases(settings["vars"])))
        """Those that hold partitions. Migrations leave any other bound database alone."""
        self.state = config.root / ".wrangler" / "state"
        super().__init__(config.root, Path(settings["main"]), self.databases[0].migrations)

    def database(self, binding: str) -> DatabaseBinding:
        for database in self.bound_databases:
            if database.binding == binding:
                return database
        advice = "an environment inherits no bindings or vars" if self.config.env else "`durable join` adds the kit's"
        if not self.config.env and (others := self.wrangler.get("definedEnvironments")):
            advice = f"pass --env with one of {', '.join(others)}, or run `durable join`"
        raise ProjectError(f"{self.config.place} binds no D1 database as {binding}; {advice}")

    def unreached(self) -> list[str]:
        """Settings by which a deployment may use databases that the kit's commands do not know of."""
        found = []
        if (self.wrangler.get("previews") or {}).get("d1_databases"):
            found.append("`previews` has d1_databases, which the kit does not migrate; bind them in an environment too")
        if self.wrangler.get("keep_vars") and DATABASES_VARIABLE not in self.wrangler["vars"]:
            found.append(f"with `keep_vars`, a {DATABASES_VARIABLE} set in the dashboard is not seen; set it in vars")
        unsafe = self.wrangler["unsafe"]
        if any(each["type"] == "d1" for each in unsafe.get("bindings") or ()) or "bindings" in (
            unsafe.get("metadata") or {}
        ):
            found.append("`unsafe` has bindings that the kit does not read; list its databases in d1_databases")
        return found

    def variables(self) -> dict[str, Any]:
        return self.config.variables()

    def ensure_secret(self) -> None:
        """Adds a random signing secret to the local ones, unless there is one, or it would not be read."""
        if self.loads_secret(SECRET_VARIABLE) and not self.variables().get(SECRET_VARIABLE):
            add_secret(self.config.secrets_file())

    def loads_secret(self, name: str) -> bool:
        """Once a configuration lists its secrets, wrangler passes over any other."""
        return "secrets" not in self.wrangler or name in self.wrangler["secrets"].get("required", ())


def add_secret(path: Path) -> None:
    gap = "\n" if path.exists() and read_text(path)[-1:] not in ("", "\n") else ""
    path.touch(mode=0o600)
    with path.open("a", encoding="utf-8") as file:
        file.write(f"{gap}{SECRET_VARIABLE}={secrets.token_urlsafe(32)}\n")
