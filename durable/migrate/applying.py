"""Applying migration files to a database, and checking them."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from durable.migrate import migrations, size, steps
from durable.migrate.alter import ASSERTION, NO_IMPORT, assertion
from durable.migrate.inventory import Inventory
from durable.migrate.migrations import Migration
from durable.migrate.plan import Plan
from durable.migrate.steps import Steps
from durable.migrate.survey import Cascade, cascades, replay, survey
from durable.migrate.targets import Target
from durable.project.config import DatabaseBinding
from durable.project.errors import NoAnswer, ProjectError, SqlError
from durable.project.migration_folder import MigrationFolder
from durable.schema import ddl
from durable.schema.ddl import StoredIndex
from durable.schema.schema import Schema
from durable.schema.sqltext import literal, quote
from durable.schema.system import IMPORT_PREFIX, MIGRATIONS_DDL, OLD_ROWS

_INDEX_JOB = "indexes"


def status(target: Target, database: DatabaseBinding) -> tuple[list[Migration], Inventory]:
    """A database's files, and what it holds."""
    return migrations.read_folder(database.migrations), survey(target, database.binding, database.migrations_table)


def _record(table: str, names: Sequence[str]) -> list[str]:
    """Enters files in wrangler's own table, so that either tool can carry on from the other."""
    return [
        f"CREATE TABLE IF NOT EXISTS {quote(table)} (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, "
        "applied_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP NOT NULL)",
        *(f"INSERT INTO {quote(table)} (name) VALUES ({literal(name)})" for name in names),
    ]


def check_files(folder: MigrationFolder, schema: Schema) -> list[str]:
    """Each way in which the files are not the ones for this schema."""
    files = migrations.read_folder(folder)
    found = replay(files)
    plan = Plan(found, schema)
    unsealed = (
        f"{file.name} was edited or renamed. Undo that if it has been applied anywhere; else run `migrate seal`"
        for file in files
        if not file.is_sealed
    )
    problems = [*unsealed, *(f"no migration yet to {change}" for change in plan.changes), *plan.problems]
    return problems or [f"the files give a database in which {cause}" for cause in found.drift(schema.tables.values())]


def upgrade_note(folder: MigrationFolder) -> str | None:
    """Says what the kit could add to its own tables. That is never a fault."""
    upgrades = replay(migrations.read_folder(folder)).upgrades()
    return f"`migrate new` would write {'; '.join(upgrades)}. The app runs without it" if upgrades else None


def edited(files: Sequence[Migration], database: Inventory) -> list[str]:
    return [
        f"{file.name} was edited after it was applied; undo that, and put the change in a new migration"
        for file in files
        if database.applied.get(file.name) not in (None, file.checksum)
    ]


def vanished(files: Sequence[Migration], database: Inventory) -> list[str]:
    """A name that is in neither the folder nor wrangler's table was taken out on purpose, as in a squash."""
    known = {*(file.name for file in files), *database.unlisted}
    recorded = (name for name, checksum in database.applied.items() if checksum)
    return [f"{name} was applied, but is not in the folder; put it back" for name in recorded if name not in known]


def renamed(files: Sequence[Migration], database: Inventory) -> list[str]:
    """Pending files that have run under another name. Their text or their seal gives them away."""
    names = {file.name for file in files}
    return [
        f"{file.name} was applied as {name}; give it that name back, and put any change in a new migration"
        for name, checksum in database.applied.items()
        if name not in names
        for file in files
        if file.name not in database.applied and (name in file.sealed_names or checksum == file.checksum)
    ]


def rewritten(files: Sequence[Migration], database: Inventory) -> list[str]:
    """Each file that is no longer as it was when it ran."""
    return edited(files, database) + renamed(files, database)


def unlisted(files: Sequence[Migration], database: Inventory) -> list[str]:
    """The files that have run, and that wrangler's table lacks."""
    return [file.name for file in files if file.name in database.unlisted]


def importing(database: Inventory) -> list[str]:
    """A migration would not reach the rows that an import has set aside, and a failed import puts them back."""
    tables = (found.name for found in database.objects.values() if found.kind == "table")
    return [
        f"an import is under way, and has set a partition's old rows aside in {name!r}; "
        "wait for it to end, or run that import again if it was cut short"
        for name in tables
        if name.startswith(IMPORT_PREFIX) and OLD_ROWS in name
    ][:1]


def _clashes(pending: Sequence[Migration], database: Inventory) -> list[str]:
    """IF NOT EXISTS would pass over an object that was made outside the files under an index's name."""
    return [
        f"{file.name} builds an index called {found.name!r}, which is the name of the application's own {found.kind}; "
        "delete that file, give the index another name, and write the migration again"
        for file in pending
        for found in database.objects.values()
        if found.owner == "app"
        and any(f"not exists {quote(found.name)} on ".lower() in statement.lower() for statement in file.sections()[1])
    ]


def missing_indexes(database: Inventory) -> list[StoredIndex]:
    """Those that the applied migrations declare, and the database lacks."""
    declared = (index for table in database.tables() for index in ddl.stored_indexes(table))
    return [index for index in declared if not database.has_index(index)]


def size_warnings(target: Target, binding: str, pending: Sequence[Migration], database: Inventory) -> list[str]:
    """On each pending file, and on the missing indexes, if that may be too much for one batch."""
    work = {file.name: [sql for section in file.sections() for sql in section] for file in pending}
    if steps.under_way(database):
        return []
    work["building the missing indexes"] = [] if pending else [index.create() for index in missing_indexes(database)]
    return list(size.warnings(target, binding, database, work))


def apply(
    target: Target,
    database: DatabaseBinding,
    say: Callable[[str], None] = lambda line: None,
    *,
    on_request: bool = False,
    step_rows: int | None = None,
    warn: Callable[[list[str]], None] | None = None,
) -> list[str]:
    """Runs the pending files, then builds any missing index. Returns a report on each index that is still missing.

    A file that fails raises, and leaves nothing of itself behind. Unless `on_request`, an import is in the way only
    of pending files: a server must be able to start, to finish it. With `step_rows`, a table that has more changes in
    steps. Without, `warn` hears beforehand of work that may be too large. Steps that were begun go on either way.
    """
    binding, table = database.binding, database.migrations_table
    files, found = status(target, database)
    pending = [file for file in files if file.name not in found.applied]
    problems = importing(found) if pending or on_request else []
    drops = cascades(found, pending)
    problems += rewritten(files, found) + _clashes(pending, found) + _losses(target, binding, found, drops)
    if problems:
        raise ProjectError("nothing was applied:\n  " + "\n  ".join(problems))
    in_steps = bool(step_rows or steps.under_way(found))
    stepper = Steps(target, binding, step_rows or steps.ROWS, say)
    if warn and not in_steps and (warnings := size_warnings(target, binding, pending, found)):
        warn(warnings)
    if names := unlisted(files, found):
        target.batch(binding, _record(table, names))
        say(f"Recorded {', '.join(names)} in {table} of {binding}")

    def tidied(job: str | None) -> Inventory:
        """The database now, with no remains of steps but those of `job`."""
        now = survey(target, binding, table)
        if steps.has_remains(now) and (job is None or steps.under_way(now) != job):
            stepper.tidy(now)
            return survey(target, binding, table)
        return now

    failures = stepper.failures
    for file in pending:
        statements, indexes = file.sections()
        for drop in reversed([drop for drop in drops if drop.migration == file.name]):
            statements.insert(drop.statement, assertion(f"{drop}. Rows in the way", drop.any_row, "0"))
        if in_steps or steps.has_remains(found):
            with _steps_of(file.name):
                found, after = tidied(file.checksum), replay(files[: files.index(file) + 1])
                statements = (
                    stepper.prepare(file.checksum, statements, indexes, found, after) if in_steps else statements
                )
        # The name goes in first, so that of two concurrent runs the second fails before it changes anything.
        opening = [*_record(table, [file.name]), NO_IMPORT]
        closing = [MIGRATIONS_DDL, migrations.checksum_statement(file.name, file.checksum)]
        _run(target, database, file, [*opening, *statements, *closing])
        say(f"Applied {file.name} to {binding}")
        failures |= _build(target, binding, [each for each in indexes if each not in failures])
    if pending or steps.has_remains(found):
        with _steps_of("tidying up"):
            found = tidied(_INDEX_JOB)
    if in_steps and (wanted := [index.create() for index in missing_indexes(found) if index.create() not in failures]):
        with _steps_of("building the missing indexes"):
            if last := stepper.prepare(_INDEX_JOB, [], wanted, found, found):
                target.batch(binding, last)
                found = tidied(None)
    return _build_missing(target, binding, found, failures, say)


@contextmanager
def _steps_of(what: str) -> Iterator[None]:
    try:
        yield
    except (SqlError, NoAnswer) as error:
        cause = _cause(error) if isinstance(error, SqlError) else error
        raise ProjectError(
            f"{what} stopped between two steps, and nothing is lost: {cause}\n"
            "Remove the cause and apply again, which goes on from there. Until then, lookups may have no index"
        ) from None


def _build_missing(
    target: Target, binding: str, found: Inventory, failures: dict[str, str], say: Callable[[str], None]
) -> list[str]:
    """`failures` has the cause for each statement that has been tried."""
    missing = missing_indexes(found)
    untried = [index for index in missing if index.create() not in failures and not found.find(index.name)]
    failures |= _build(target, binding, [index.create() for index in untried])
    built = [index for index in untried if index.create() not in failures]
    for index in built:
        say(f"Built index {index.name} on {index.table} in {binding}")
    other = "an object of that name exists with another definition; drop it, then apply again"
    return [
        _report(target, binding, index, failures.get(index.create(), other)) for index in missing if index not in built
    ]


def _losses(target: Target, binding: str, database: Inventory, drops: Sequence[Cascade]) -> list[str]:
    """The drops that stored rows are in the way of. Those that a file adds are found by an assertion when it runs."""
    stored = [
        drop
        for drop in drops
        if (child := database.find(drop.child)) and {column.name for column in child.columns} >= set(drop.columns)
    ]
    answers = target.batch(binding, [f"{drop.any_row} AS found" for drop in stored]) if stored else []
    return list(dict.fromkeys(str(drop) for drop, (row,) in zip(stored, answers, strict=True) if row["found"]))


def _run(target: Target, database: DatabaseBinding, file: Migration, statements: Sequence[str]) -> None:
    """A file records itself in its own transaction, so without an answer the record says whether it has run."""
    binding = database.binding
    try:
        target.batch(binding, statements)
    except SqlError as error:
        raise ProjectError(f"{file.name} failed on {binding}, and none of it was applied: {_cause(error)}") from None
    except NoAnswer as error:
        with suppress(NoAnswer):
            if file.name in survey(target, binding, database.migrations_table).applied:
                return
        raise NoAnswer(
            f"the outcome of {file.name} on {binding} is unknown: {error}\n"
            "It runs whole or not at all, and never twice, so `migrate plan` will tell and `migrate apply` is safe. "
            "If it needs more than D1's 30 s, add --in-steps"
        ) from None


def _cause(error: SqlError) -> str:
    failed = re.search(f"({ASSERTION}.*)': SQLITE_ERROR", str(error), re.DOTALL)
    return failed[1].replace("''", "'") if failed else str(error)


def _build(target: Target, binding: str, statements: Sequence[str]) -> dict[str, str]:
    """The database's cause for each statement that fails. They go as one batch, then each alone."""
    try:
        if statements:
            target.batch(binding, statements)
    except SqlError as error:
        if len(statements) == 1:
            return {statements[0]: str(error)}
        return {sql: cause for alone in statements for sql, cause in _build(target, binding, [alone]).items()}
    except NoAnswer as error:
        raise NoAnswer(
            f"whether an index was built in {binding} is unknown: {error}\n`migrate apply` builds any that is missing. "
            "If it needs more than D1's 30 s, add --in-steps"
        ) from None
    return {}


def _report(target: Target, binding: str, index: StoredIndex, cause: str) -> str:
    def lines() -> Iterator[str]:
        yield f"Index {index.name!r} on table {index.table!r} is missing in {binding}."
        yield f"statement:   {index.create()}"
        yield f"cause:       {cause}"
        if index.unique and "UNIQUE constraint failed" in cause:
            columns = list(map(quote, index.columns))
            keys = (
                f"SELECT count(*) AS n FROM {quote(index.table)} "
                f"WHERE {' AND '.join(f'{column} IS NOT NULL' for column in columns)} "
                f"GROUP BY {', '.join(columns)} HAVING n > 1"
            )
            ((count,),) = target.batch(binding, [f"SELECT count(*) AS keys, sum(n) AS holders FROM ({keys})"])
            yield f"duplicates:  {count['holders']} rows share {count['keys']} key(s). No row was changed."
        still = ", though no write can add a duplicate" if index.unique else ""
        yield f"consequence: its lookups read the whole partition{still}. Remove the cause, then apply again."

    return "\n  ".join(lines())
