"""Noticing that one of the app's files has been saved."""

from pathlib import Path

from watchfiles import Change, watch

from durable.project import upload
from durable.project.config import Project
from durable.project.source import CONFIG_NAMES

IGNORED = ("__pycache__", *upload.NOT_SOURCE)
WAIT_MS = 50


class Saves:
    """Sees every save from the moment that it is made."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._sources = [upload.module_root(project).resolve(), project.migrations.path.resolve()]
        env = project.config.env
        secrets = (".dev.vars", f".dev.vars.{env}", ".env", ".env.local", f".env.{env}", f".env.{env}.local")
        names = (project.config.path.name, *CONFIG_NAMES, "pyproject.toml", *secrets)
        settings = [(project.root / name).resolve() for name in names]  # One may be a link.
        self._named = {*settings, *self._sources}
        # The root is watched apart, since all that is installed lies below it.
        self._watches = [
            watch(*found, watch_filter=self._matters, recursive=deep, rust_timeout=WAIT_MS, yield_on_timeout=True)
            for folders, deep in ((self._sources, True), ({path.parent for path in self._named}, False))
            if (found := [folder for folder in folders if folder.is_dir()])
        ]
        self.happened()  # A watch begins at its first step.

    def happened(self) -> bool:
        """Whether there has been a save since the last call. It waits a moment for one."""
        return sum(len(next(each)) for each in self._watches) > 0

    def close(self) -> None:
        for each in self._watches:
            each.close()

    def _matters(self, _: Change, name: str) -> bool:
        path = Path(name)
        if path in self._named:
            return True
        inside = [path.relative_to(folder) for folder in self._sources if path.is_relative_to(folder)]
        return any(
            path.suffix in (".sql", "") or upload.module_type(self._project, each.as_posix())  # A folder may be moved.
            for each in inside
            if not any(part in IGNORED or part.startswith(".") for part in each.parts)
        )
