"""A migration too large for one batch: its large tables are copied in steps, and the file itself stays atomic.

All that a run has done is in tables of the database, so another run goes on from there.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

import apsw

from durable.migrate import alter, reindexing, size
from durable.migrate.inventory import DatabaseObject, Inventory
from durable.migrate.shadow import WORK, Shadow, on_other_table
from durable.migrate.targets import Target
from durable.project.errors import ProjectError
from durable.schema import ddl, search
from durable.schema.sqltext import quote
from durable.schema.system import STEPS_PREFIX

ROWS = 20_000
"""In one step, unless the user says otherwise."""
MAX_ROUNDS_BEHIND = 50

_JOB, _SEARCH = f"{STEPS_PREFIX}job:", f"{STEPS_PREFIX}search:"


def _own(database: Inventory, start: str = STEPS_PREFIX) -> list[DatabaseObject]:
    return [each for each in database.objects.values() if each.name.startswith(start)]


def under_way(database: Inventory) -> str | None:
    """The job that an earlier run has begun. A file's job is its checksum."""
    return next((each.name.removeprefix(_JOB) for each in _own(database, _JOB)), None)


def has_remains(database: Inventory) -> bool:
    return bool(_own(database))


class Steps:
    """Runs one job on one database."""

    def __init__(self, target: Target, binding: str, rows: int, say: Callable[[str], None]) -> None:
        self._target = target
        self._binding = binding
        self._rows = rows
        self._say = say

    def prepare(
        self, job: str, statements: list[str], indexes: list[str], now: Inventory, after: Inventory
    ) -> list[str]:
        """Copies the large tables, and returns the small batch that stands for `statements` and `indexes`."""
        walks = size.walked(now, statements + indexes)
        tables = {table for each in walks for table in each if not table.startswith("_sync_")}
        begun = {table for table in tables | now.shapes.keys() if now.find(f"{STEPS_PREFIX}new:{table}")}
        large = {*size.at_least(self._target, self._binding, dict.fromkeys(tables - begun, self._rows + 1)), *begun}
        if others := large - (now.shapes.keys() & after.shapes.keys()):
            raise ProjectError(
                f"only a synced table that keeps its name can change in steps, and {min(others)!r} is none"
            )
        batch: list[list[str]] = [[statement] for statement in statements]
        shadows = [self._replace(batch, walks, now, after, table) for table in sorted(large)]
        if not any(shadows):
            return [statement for each in batch for statement in each]
        if under_way(now) != job:
            begin = [f"CREATE TABLE {quote(_JOB + job)} (unused)"]
            for shadow in filter(None, shadows):
                ours = (each for each in now.objects.values() if each.kind == "index" and each.owner == "kit")
                begin += shadow.begin([each.name for each in ours if each.table == shadow.name and each.sql])
            self._target.batch(self._binding, begin)
        for shadow in filter(None, shadows):
            self._copy(shadow)
        return [*(statement for each in batch for statement in each), f"DROP TABLE {quote(_JOB + job)}"]

    def _replace(
        self, batch: list[list[str]], walks: list[set[str]], now: Inventory, after: Inventory, name: str
    ) -> Shadow | None:
        """Takes the table's work out of `batch`. Returns what does it instead, unless only its search index changes."""
        old, new, stored = now.shapes[name].table(), after.shapes[name].table(), now.find(name)
        assert stored is not None
        dropping = {sql for index in ddl.stored_indexes(old) for sql in alter.drop_index(index)}
        searching = search.add(new, f"{quote(name)} t") if new.search else None
        own = [at for at, each in enumerate(batch) if len(each) == 1 and on_other_table(each[0], name, WORK)]
        for at, each in enumerate(batch):
            if each == [searching]:
                batch[at] = [f"CREATE TABLE {quote(_SEARCH + name)} (unused)"]
            elif name in walks[at] and at not in own and (at < max(own, default=0) or not each[0].startswith("SELECT")):
                raise ProjectError(
                    f"`{' '.join(each[0].split())[:120]}` needs all of {name!r} at once, and has no steps"
                )
        if not any(name in each for at, each in enumerate(walks) if at in own or at >= len(batch)):
            return None
        shadow = Shadow(stored, [batch[at][0] for at in own], ddl.stored_indexes(new))
        _check_alone(shadow)
        for at, each in enumerate(batch):
            batch[at] = [] if at in own or (len(each) == 1 and each[0] in dropping) else each
        if own:
            batch[own[-1]] = shadow.finish()
        else:
            batch.append(shadow.finish())
            walks.insert(len(batch) - 1, set())
        return shadow

    def _copy(self, shadow: Shadow) -> None:
        copied = rounds_behind = 0
        while True:
            (counts,) = self._target.batch(self._binding, shadow.step(self._rows))[-2]
            copied += counts["new"]
            self._say(f"Copied {copied:,} rows of {shadow.name} in this run")
            if counts["new"] < self._rows:
                if not counts["behind"]:
                    return
                if (rounds_behind := rounds_behind + 1) > MAX_ROUNDS_BEHIND:
                    raise ProjectError(f"{shadow.name!r} is written faster than it is copied; raise --step-rows")

    def tidy(self, database: Inventory) -> None:
        """Builds the search indexes that a finished job has left empty, and removes what any job has left behind."""
        shapes = database.shapes
        for marker in _own(database, _SEARCH):
            if (shape := shapes.get(marker.name.removeprefix(_SEARCH))) and (table := shape.table()).search:
                reindexing.rebuild(self._target, self._binding, table)
                self._say(f"Rebuilt the search index of {table.name}")
        remains = _own(database)
        first = [each for each in remains if each.kind == "trigger" or each.name.startswith((_JOB, _SEARCH))]
        self._drop(first)
        tables = [each for each in remains if each.kind == "table" and each not in first]
        for each in (each for each in tables if ddl.PARTITION in each.key):
            name, (partition, key) = quote(each.name), (quote(column or "") for column in each.key)
            keys, first_rows = (
                f"{partition}, {key}",
                f"SELECT {partition}, {key} FROM {name} ORDER BY 1, 2 LIMIT {self._rows}",
            )
            last = f"SELECT +{partition}, +{key} FROM ({first_rows}) ORDER BY 1 DESC, 2 DESC LIMIT 1"
            some = f"DELETE FROM {name} WHERE ({keys}) <= ({last})"
            while self._target.batch(self._binding, [some, f"SELECT 1 FROM {name} LIMIT 1"])[1]:
                pass
        self._drop(tables)

    def _drop(self, objects: Iterable[DatabaseObject]) -> None:
        statements: Sequence[str] = [f"DROP {each.kind.upper()} IF EXISTS {quote(each.name)}" for each in objects]
        if statements:
            self._target.batch(self._binding, statements)


def _check_alone(shadow: Shadow) -> None:
    """In a database with no other table, a statement that reads beyond its own row does not compile."""
    with closing(apsw.Connection(":memory:")) as connection:
        try:
            for statement in shadow.changed(WORK):
                connection.execute(statement).fetchall()
        except apsw.Error as error:
            raise ProjectError(f"in steps, a change to {shadow.name!r} can read only its own row: {error}") from None
