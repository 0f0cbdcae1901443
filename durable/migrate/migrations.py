"""The files in migrations/."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import apsw

from durable.migrate.plan import Plan
from durable.project.errors import ProjectError
from durable.project.files import read_text
from durable.project.migration_folder import MigrationFolder
from durable.schema.sqltext import literal, tokens

INDEX_SECTION = "-- Indexes on existing tables. The kit builds what follows this line apart from the rest."
MAX_STATEMENT_BYTES = 100_000
_SEAL = re.compile(r"^INSERT OR REPLACE INTO _sync_migrations VALUES \('(.*)', '([0-9a-f]*)'\);[ \t]*\n?", re.MULTILINE)
_TRANSACTION = re.compile(r"(BEGIN|COMMIT|END|ROLLBACK|SAVEPOINT|RELEASE)\b", re.IGNORECASE)


def split(text: str) -> Iterator[str]:
    """The statements, without comments or closing semicolons."""
    pending = ""
    for token in tokens(text):
        if token == ";" and apsw.complete(pending + ";"):
            if pending.strip():
                yield pending.strip()
            pending = ""
        else:
            pending += token
    if pending.strip():
        yield pending.strip()


def checksum_statement(name: str, checksum: str) -> str:
    return f"INSERT OR REPLACE INTO _sync_migrations VALUES ({literal(name)}, '{checksum}')"


@dataclass(frozen=True)
class Migration:
    """One file, and its checksum."""

    folder: Path
    name: str
    text: str

    @property
    def path(self) -> Path:
        return self.folder / self.name

    def write(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(self.text, encoding="utf-8", newline="\n")

    @property
    def checksum(self) -> str:
        """Of everything but the seal, and but for the spaces and blank lines that editors add or trim."""
        lines = filter(None, (line.rstrip() for line in _SEAL.sub("", self.text).split("\n")))
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()

    def resealed(self) -> "Migration":
        """A generated file records its own checksum, so that an edit shows even where wrangler applied it."""
        return replace(self, text=_SEAL.sub(lambda _: f"{checksum_statement(self.name, self.checksum)};\n", self.text))

    @property
    def is_sealed(self) -> bool:
        return all(found == (self.name.replace("'", "''"), self.checksum) for found in _SEAL.findall(self.text))

    @property
    def sealed_names(self) -> list[str]:
        """What it was called when it was written, or last sealed."""
        return [name.replace("''", "'") for name, _ in _SEAL.findall(self.text)]

    def sections(self) -> tuple[list[str], list[str]]:
        """The statements that run as one transaction, and the indexes that are built after it."""
        main, _, rest = _SEAL.sub("", self.text).partition(INDEX_SECTION)
        statements = list(split(main))
        indexes: list[str] = []
        for statement in split(rest):
            is_index = re.match(r"CREATE (UNIQUE )?INDEX IF NOT EXISTS ", statement)
            (indexes if is_index else statements).append(statement)
        # Wrangler takes this one pair away too.
        if len(statements) > 1 and (statements[0], statements[-1]) == ("BEGIN TRANSACTION", "COMMIT"):
            statements = statements[1:-1]
        for statement in statements:
            if _TRANSACTION.match(statement):
                raise ProjectError(f"{self.name}: remove `{statement[:40]}`; D1 runs each file as one transaction")
            if len(statement.encode()) > MAX_STATEMENT_BYTES:
                raise ProjectError(f"{self.name}: a statement is longer than D1's {MAX_STATEMENT_BYTES} bytes")
        return statements, indexes


def read_folder(folder: MigrationFolder) -> list[Migration]:
    return [Migration(folder.path, name, read_text(folder.path / name)) for name in folder.names()]


def compose(folder: MigrationFolder, title: str, plan: Plan, more: Sequence[str] = ()) -> Migration:
    """The next file of the folder, not yet written."""
    name = folder.next_name(re.sub(r"[^a-z0-9]+", "_", title.lower()).strip("_") or "schema")
    statements = [*plan.statements, *more, checksum_statement(name, "")]
    indexes = [index.create() for index in plan.indexes]
    for statement in statements + indexes:
        if ";" in statement or "\r" in statement or "BEGIN TRANSACTION" in statement:
            advice = "D1's remote parser would split it. For a semicolon in a string, use char(59)"
            raise ProjectError(f"`{statement[:200]}` has a semicolon, carriage return or BEGIN TRANSACTION: {advice}")
    parts = [f"{statement};" for statement in statements]
    if indexes:
        parts += INDEX_SECTION, *(f"{statement};" for statement in indexes)
    return Migration(folder.path, name, "\n\n".join(parts) + "\n").resealed()
