"""What is left of a migration's statements once its large tables change in steps, and whether they can."""

from collections.abc import Sequence
from contextlib import closing

import apsw

from durable.migrate import alter
from durable.migrate.inventory import Inventory
from durable.migrate.shadow import WORK, Shadow, on_other_table
from durable.migrate.size import Reach
from durable.project.errors import ProjectError
from durable.schema import ddl, search
from durable.schema.sqltext import quote
from durable.schema.system import STEPS_PREFIX

SEARCH_MARKER = f"{STEPS_PREFIX}search:"
"""Of an empty table which says that a search index has yet to be filled."""


class LastBatch:
    """`reaches` are those of the statements, and then of the indexes that are built after them."""

    def __init__(self, statements: Sequence[str], reaches: Sequence[Reach]) -> None:
        self._given = statements
        self._reaches = reaches
        self._first: list[str] = []
        self._instead: dict[int, list[str]] = {}

    def statements(self) -> list[str]:
        return self._first + [each for at, given in enumerate(self._given) for each in self._instead.get(at, [given])]

    def take_out(self, name: str, now: Inventory, after: Inventory) -> Shadow | None:
        """Returns what does the table's work instead, unless only its search index changes.

        The copy takes the table's place where the last of its own statements stood. So no other may touch it before.
        """
        old, new, stored = now.shapes[name].table(), after.shapes[name].table(), now.find(name)
        assert stored is not None
        dropping = {sql for index in ddl.stored_indexes(old) for sql in alter.drop_index(index)}
        searching = search.add(new, f"{quote(name)} t") if new.search else None
        own = [at for at, each in enumerate(self._given) if on_other_table(each, name, WORK)]
        for at, (each, reach) in enumerate(zip(self._given, self._reaches, strict=False)):
            is_early = name in reach.touched and at < max(own, default=0)
            if each == searching:
                self._instead[at] = [f"CREATE TABLE {quote(SEARCH_MARKER + name)} (unused)"]
            elif at in own or each in dropping:
                continue
            elif is_early or (name in reach.walked and not each.startswith("SELECT")):
                raise ProjectError(f"`{' '.join(each.split())[:120]}` needs {name!r} as a whole, and has no steps")
        if not any(name in each.walked for at, each in enumerate(self._reaches) if at in own or at >= len(self._given)):
            return None
        shadow = Shadow(stored, [self._given[at] for at in own], ddl.stored_indexes(new))
        _check_alone(shadow)
        self._instead |= {at: [] for at, each in enumerate(self._given) if at in own or each in dropping}
        if own:
            self._instead[own[-1]] = shadow.finish()
        else:
            self._first += shadow.finish()
        return shadow


def _check_alone(shadow: Shadow) -> None:
    """In a database with no other table, a statement that reads beyond its own row does not compile."""
    with closing(apsw.Connection(":memory:")) as connection:
        key: list[str] = []

        def keep_the_key(action: int, table: str | None, column: str | None, *_: object) -> int:
            if (action, table) == (apsw.SQLITE_UPDATE, WORK) and column in key:
                raise ProjectError(f"in steps, a change to {shadow.name!r} cannot set its key {column!r}")
            return apsw.SQLITE_OK

        connection.authorizer = keep_the_key
        try:
            for statement in shadow.changed(WORK):
                connection.execute(statement).fetchall()
                key[:] = (
                    row[0] for row in connection.execute("SELECT name FROM pragma_table_info(?) WHERE pk", [WORK])
                )
        except apsw.Error as error:
            raise ProjectError(f"in steps, a change to {shadow.name!r} can read only its own row: {error}") from None
