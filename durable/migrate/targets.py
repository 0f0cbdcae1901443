"""The databases that migration commands work on."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from durable.devserver.workerd import Workerd
from durable.project import toolchain
from durable.project.config import Project, ProjectError, SqlError

MAX_COMMAND_BYTES = 130_000
"""Linux passes a program no longer argument."""

Rows = list[dict[str, Any]]


class Target(Protocol):
    """Runs statements on a D1 binding's database, as one transaction."""

    def batch(self, binding: str, statements: Sequence[str]) -> list[Rows]:
        """Run the statements as one transaction, in one round trip. Raises SqlError if the database refuses."""


class Local:
    """The databases in a local state folder."""

    def __init__(self, workerd: Workerd) -> None:
        self._workerd = workerd

    def batch(self, binding: str, statements: Sequence[str]) -> list[Rows]:
        return self._workerd.batch(binding, [(sql, ()) for sql in statements])


class NoDatabase:
    """A local database that was never created. Looking at it must not create it."""

    def batch(self, binding: str, statements: Sequence[str]) -> list[Rows]:
        return [[] for _ in statements]


class Wrangler:
    """Whatever `wrangler d1 execute` reaches with these flags, under the user's own login."""

    def __init__(self, project: Project, flags: Sequence[str] = ("--remote",)) -> None:
        self._project = project
        self._flags = flags

    def batch(self, binding: str, statements: Sequence[str]) -> list[Rows]:
        sql = ";\n".join(statements) + ";"
        if len(sql.encode()) > MAX_COMMAND_BYTES:
            raise ProjectError(
                f"this migration is longer than {MAX_COMMAND_BYTES} bytes; "
                f"split it, or apply it with `wrangler d1 migrations apply {binding} --remote`"
            )
        command = [*toolchain.wrangler(), "d1", "execute", binding, *self._flags, "--json", f"--command={sql}"]
        done = subprocess.run(
            command, cwd=self._project.root, env=toolchain.environment(), stdin=subprocess.DEVNULL, capture_output=True
        )
        try:
            answer = json.loads(done.stdout)
        except ValueError:
            answer = {"error": {"text": (done.stdout + done.stderr).decode(errors="replace").strip()}}
        if isinstance(answer, list) and not done.returncode:
            return [result.get("results") or [] for result in answer]
        error = answer.get("error", {}) if isinstance(answer, dict) else {}
        cause = " ".join(str(part.get("text", "")) for part in (error, *error.get("notes", ())))
        raise SqlError(cause) if "SQLITE_" in cause else ProjectError(f"wrangler failed: {cause}")


@contextmanager
def open_target(project: Project, *, remote: bool, state: Path | None, create: bool = False) -> Iterator[Target]:
    folder = state or project.state
    if remote:
        yield Wrangler(project)
    elif create or (folder / "v3" / "d1").exists():
        workerd = Workerd(project, folder)
        try:
            yield Local(workerd)
        finally:
            workerd.stop()
    else:
        yield NoDatabase()
