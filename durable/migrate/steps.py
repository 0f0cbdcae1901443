"""A migration too large for one batch: its large tables are copied in steps, and the file itself stays atomic.

All that a run has done is in tables of the database, so another run goes on from there.
"""

from collections.abc import Callable, Iterable, Sequence

from durable.migrate import alter, reindexing, size
from durable.migrate.alter import NO_IMPORT
from durable.migrate.inventory import DatabaseObject, Inventory
from durable.migrate.last_batch import SEARCH_MARKER, LastBatch
from durable.migrate.shadow import Shadow
from durable.migrate.targets import Target
from durable.project.errors import ProjectError, SqlError
from durable.schema import ddl
from durable.schema.sqltext import literal, quote
from durable.schema.system import STEPS_PREFIX

ROWS = 20_000
"""In one step, unless the user says otherwise."""
MAX_ROUNDS_BEHIND = 50

_JOB = f"{STEPS_PREFIX}job:"


def _own(database: Inventory, start: str = STEPS_PREFIX) -> list[DatabaseObject]:
    return [each for each in database.objects.values() if each.name.startswith(start)]


def under_way(database: Inventory) -> str | None:
    """The job that an earlier run has begun. A file's job is its checksum."""
    return next((each.name.removeprefix(_JOB) for each in _own(database, _JOB)), None)


def has_remains(database: Inventory) -> bool:
    return bool(_own(database))


def _no_job_but(job: str | None) -> str:
    """Asserts that no other run has begun a job meanwhile."""
    others = f"SELECT count(*) FROM sqlite_master WHERE name GLOB '{_JOB}*' AND name != {literal(_JOB + (job or ''))}"
    return alter.assertion("other migrations that run in steps", others, "0")


class Steps:
    """Runs one job on one database."""

    def __init__(self, target: Target, binding: str, rows: int, say: Callable[[str], None]) -> None:
        self._target = target
        self._binding = binding
        self._rows = rows
        self._say = say
        self.failures: dict[str, str] = {}
        """The cause for each statement of an index that duplicates have kept from being built."""

    def prepare(
        self, job: str, statements: list[str], indexes: list[str], now: Inventory, after: Inventory
    ) -> list[str]:
        """Copies the large tables, and returns the small batch that stands for `statements` and `indexes`."""
        reaches = size.reach(now, statements + indexes)
        tables = {table for each in reaches for table in each.walked if not table.startswith("_sync_")}
        begun = {table for table in tables | now.shapes.keys() if now.find(f"{STEPS_PREFIX}new:{table}")}
        large = {*size.at_least(self._target, self._binding, dict.fromkeys(tables - begun, self._rows + 1)), *begun}
        if others := large - (now.shapes.keys() & after.shapes.keys()):
            raise ProjectError(
                f"only a synced table that keeps its name can change in steps, and {min(others)!r} is none"
            )
        batch = LastBatch(statements, reaches)
        shadows = [shadow for table in sorted(large) if (shadow := batch.take_out(table, now, after))]
        if not shadows:
            return batch.statements()
        marker = quote(_JOB + job)
        ours = [each for each in now.objects.values() if each.kind == "index" and each.owner == "kit" and each.sql]
        if begin := [
            statement
            for shadow in shadows
            if shadow.name not in begun
            for statement in shadow.begin([each.name for each in ours if each.table == shadow.name])
        ]:
            start = f"SELECT 1 FROM {marker}" if under_way(now) == job else f"CREATE TABLE {marker} (unused)"
            self._target.batch(self._binding, [_no_job_but(job), NO_IMPORT, start, *begin])
        # A run whose job another has discarded must not write into the next job's copy.
        guards = [f"SELECT 1 FROM {marker}", NO_IMPORT]
        for shadow in shadows:
            self._copy(shadow, guards)
        return [*guards, *batch.statements(), f"DROP TABLE {marker}"]

    def _copy(self, shadow: Shadow, guards: list[str]) -> None:
        copied = rounds_behind = 0
        while True:
            try:
                (counts,) = self._target.batch(self._binding, [*guards, *shadow.step(self._rows)])[-2]
            except SqlError as error:
                self._give_up_index(shadow, error, guards)
                continue
            copied += counts["new"]
            self._say(f"Copied {copied:,} rows of {shadow.name} in this run")
            if counts["new"] < self._rows:
                if not counts["behind"]:
                    return
                if (rounds_behind := rounds_behind + 1) > MAX_ROUNDS_BEHIND:
                    raise ProjectError(f"{shadow.name!r} is written faster than it is copied; raise --step-rows")

    def _give_up_index(self, shadow: Shadow, error: SqlError, guards: list[str]) -> None:
        """As in one batch, duplicates cost only their unique index. Any other error is raised."""
        for index in (each for each in shadow.indexes if each.unique and each.create() not in self.failures):
            key = ", ".join(f"{shadow.copy_name}.{column}" for column in index.columns)
            if f"UNIQUE constraint failed: {key}:" in str(error):
                self.failures[index.create()] = str(error).replace(shadow.copy_name, shadow.name)
                self._target.batch(self._binding, [*guards, f"DROP INDEX IF EXISTS {quote(index.name)}"])
                return
        raise error

    def tidy(self, database: Inventory) -> None:
        """Builds the search indexes that a finished job has left empty, and removes what any job has left behind."""
        shapes = database.shapes
        for marker in _own(database, SEARCH_MARKER):
            if (shape := shapes.get(marker.name.removeprefix(SEARCH_MARKER))) and (table := shape.table()).search:
                reindexing.rebuild(self._target, self._binding, table)
                self._say(f"Rebuilt the search index of {table.name}")
        remains = _own(database)
        first = [each for each in remains if each.kind == "trigger" or each.name.startswith((_JOB, SEARCH_MARKER))]
        self._drop(first, under_way(database))
        tables = [each for each in remains if each.kind == "table" and each not in first]
        for each in (each for each in tables if ddl.PARTITION in each.key):
            name, (partition, key) = quote(each.name), (quote(column or "") for column in each.key)
            keys, first_rows = (
                f"{partition}, {key}",
                f"SELECT {partition}, {key} FROM {name} ORDER BY 1, 2 LIMIT {self._rows}",
            )
            last = f"SELECT +{partition}, +{key} FROM ({first_rows}) ORDER BY 1 DESC, 2 DESC LIMIT 1"
            some = f"DELETE FROM {name} WHERE ({keys}) <= ({last})"
            while self._target.batch(self._binding, [_no_job_but(None), some, f"SELECT 1 FROM {name} LIMIT 1"])[-1]:
                pass
        self._drop(tables, None)

    def _drop(self, objects: Iterable[DatabaseObject], job: str | None) -> None:
        statements: Sequence[str] = [f"DROP {each.kind.upper()} IF EXISTS {quote(each.name)}" for each in objects]
        if statements:
            self._target.batch(self._binding, [_no_job_but(job), *statements])
