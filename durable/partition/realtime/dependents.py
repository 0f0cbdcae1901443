"""Which sockets' scopes depend on which rows."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import product

from durable.app.operation import StagedWrite
from durable.partition.realtime.session import Dependency, Session
from durable.protocol.rows import Value
from durable.schema.equality import comparable
from durable.storage.lookups import Lookup

MAX_DEPENDENCIES = 64
"""A socket with more depends on the whole of each table."""


def _digest(values: Iterable[Value]) -> bytes:
    # Equal numbers must give one digest, whether they came as integers or as floats.
    plain = [float(value) + 0.0 if isinstance(value, int | float) else value for value in values]
    return hashlib.blake2b(repr(plain).encode(), digest_size=8).digest()


def dependencies_of(lookups: Sequence[Lookup]) -> list[Dependency]:
    found: dict[Dependency, None] = {}
    for lookup in lookups:
        columns = tuple(lookup.table.columns[at].name for at in lookup.positions)
        for values in product(*lookup.choices):
            found[lookup.table.name, columns, _digest(values)] = None
            if len(found) > MAX_DEPENDENCIES:
                return [(name, (), _digest(())) for name in sorted({lookup.table.name for lookup in lookups})]
    return sorted(found)


class Dependents:
    """Finds the sockets whose resolver read a row that has changed."""

    def __init__(self) -> None:
        self._tables: dict[str, dict[tuple[str, ...], dict[bytes, dict[Session, None]]]] = {}

    def set(self, session: Session, dependencies: list[Dependency]) -> None:
        for table, columns, digest in session.dependencies:
            by_digest = self._tables[table][columns]
            del by_digest[digest][session]
            if not by_digest[digest]:
                del by_digest[digest]
        session.dependencies = dependencies
        for table, columns, digest in dependencies:
            self._tables.setdefault(table, {}).setdefault(columns, {}).setdefault(digest, {})[session] = None

    def affected(self, writes: Iterable[StagedWrite]) -> dict[Session, None]:
        """The sockets whose resolver saw, or would now see, a row that these writes changed."""
        found: dict[Session, None] = {}
        for write in writes:
            positions = write.table.positions
            for columns, by_digest in self._tables.get(write.table.name, {}).items():
                for row in filter(None, (write.old, write.new)):
                    if row.whole and all(name in positions for name in columns):
                        values = comparable(write.table, row.values)
                        found |= by_digest.get(_digest(values[positions[name]] for name in columns), {})
                    else:
                        for sessions in by_digest.values():
                            found |= sessions
        return found
