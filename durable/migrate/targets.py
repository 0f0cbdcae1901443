"""The databases that migration commands work on."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import apsw
import click

from durable.devserver.workerd import Workerd
from durable.project.config import Project
from durable.project.errors import NoAnswer, ProjectError, SqlError

ANSWER_SECONDS = 120
"""D1 ends a batch after 30 s, so by now the answer is lost."""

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


class SqliteFile:
    """A database in a file, which is only read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._connection = apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY)
            if (encoding := self._connection.pragma("encoding")) != "UTF-8":
                raise ProjectError(f"{path} keeps its text as {encoding}; dump it into a new database first")
        except apsw.Error as error:
            raise ProjectError(f"{path} cannot be read as an SQLite database: {error}") from None

    def close(self) -> None:
        self._connection.close()

    def batch(self, binding: str, statements: Sequence[str]) -> list[Rows]:
        try:
            return [query(self._connection, sql) for sql in statements]
        except apsw.Error as error:
            raise SqlError(f"{self._path}: {error}") from None


def query(connection: apsw.Connection, sql: str, *params: str) -> Rows:
    cursor = connection.execute(sql, params)
    return [dict(zip((column[0] for column in cursor.get_description()), row, strict=True)) for row in cursor]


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
        project, sql = self._project, ";\n".join(statements) + ";"
        # Wrangler takes the first entry that has the word as its name or as its binding.
        meant = next(each for each in project.bound_databases if binding in (each.name, each.binding))
        if meant.binding != binding:
            raise ProjectError(
                f"wrangler would take {binding} for the database_name of {meant.binding}; "
                f"in {project.config.place}, move {binding} above it"
            )
        command = project.config.command("d1", "execute", binding, *self._flags, "--json", f"--command={sql}")
        try:
            done = command.run(seconds=ANSWER_SECONDS)
        except subprocess.TimeoutExpired:
            raise NoAnswer(f"wrangler had no answer after {ANSWER_SECONDS} s") from None
        try:
            answer = json.loads(done.stdout)
        except ValueError:
            answer = {"error": {"text": click.unstyle(done.stdout + done.stderr).strip()}}
        if isinstance(answer, list) and not done.returncode:
            return [result.get("results") or [] for result in answer]
        error = answer.get("error", {}) if isinstance(answer, dict) else {}
        cause = " ".join(str(part.get("text", "")) for part in (error, *error.get("notes", ())))
        raise SqlError(cause) if "SQLITE_" in cause else NoAnswer(f"through wrangler: {cause}")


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
