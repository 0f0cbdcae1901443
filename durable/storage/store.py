"""One partition's way into D1."""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import lru_cache

from durable.errors import Unavailable
from durable.events import charge, log_error
from durable.schema.schema import Schema
from durable.schema.system import FENCE, IMPORT_PREFIX, KIT_OBJECTS, MOVE_PREFIX, STORAGE_FORMAT
from durable.storage import guards, head
from durable.storage.database import (
    Database,
    Locked,
    Misread,
    NotUpgraded,
    Record,
    Refused,
    Statement,
    Superseded,
    WrongGuess,
    are_queries,
)
from durable.storage.head import Head
from durable.storage.lookups import indexed_by
from durable.storage.rows import RowSql
from durable.storage.transfer import MOVED, MOVING

CALLS_WITHOUT_INDEX = 100
"""After so many calls that went without a missing index, it is tried again."""

_MIGRATE = "D1 is behind this code's schema. Run `durable migrate apply`, with --remote for a deployment."
_MISSING_INDEX = re.compile(r"no such index: (.+?)(?: at offset \d+)?: SQLITE_ERROR")
_DDL = ("CREATE", "DROP")
_OTHER_SCHEMA = ("no such table", "no such column", "has no column named")


class NotTheOwner(RuntimeError):
    """A write was attempted outside the partition's Durable Object, where nothing would serialize it."""


@lru_cache(maxsize=8)
def _row_sql(schema: Schema) -> dict[str, RowSql]:
    return {name: RowSql(table, schema.version) for name, table in schema.tables.items()}


class Store:
    """Runs statements for one partition. `owner` is the name of the object that this code runs in, if any."""

    def __init__(
        self,
        database: Database,
        schema: Schema,
        partition: str,
        owner: str | None = None,
        follow: Callable[[], Awaitable[bool]] | None = None,
    ) -> None:
        """After a call has met a move, `follow` says whether `database` now reaches the partition."""
        self._follow = follow
        self._database = database
        self._schema = schema
        self._owner = owner
        self._missing: dict[str, int] = {}
        self.partition = partition
        self.tables = _row_sql(schema)

    async def with_head(self, statements: Sequence[Statement]) -> tuple[Head | None, list[list[Record]]]:
        """Run the statements, and read the head from the same snapshot."""
        *results, found = await self.run([*statements, head.READ])
        if found and found[0][-1] in (MOVING, MOVED) and self._follow and await self._follow():
            *results, found = await self.run([*statements, head.READ])
        self._check(found)
        if found[0][-1] in (MOVING, MOVED):
            raise Unavailable("the partition is being moved to another database")
        if found[0][-1] is not None:
            raise Locked("the partition is locked by an import or a delete; if that was cut off, run it again")
        return head.parse(found[0]), results

    async def check_schema(self) -> int:
        """The database's schema version, if this code can serve it."""
        (found,) = await self.run([head.READ])
        self._check(found)
        return int(found[0][2])

    def _check(self, found: list[Record]) -> None:
        if not found:
            raise Unavailable(_MIGRATE)
        storage_format, oldest_code, version = found[0][:3]
        if storage_format < STORAGE_FORMAT or version < self._schema.version:
            raise Unavailable(_MIGRATE)
        if storage_format > STORAGE_FORMAT or oldest_code > self._schema.version:
            raise Unavailable(_ahead(version))

    async def run(self, statements: Sequence[Statement]) -> list[list[Record]]:
        """Raises Unavailable. Unless it is Superseded or Refused, a write may or may not have landed."""
        if self._owner != self.partition and not are_queries(statements):
            raise NotTheOwner("only the partition's Durable Object may write to the partition")
        bound = [Statement(sql, () if sql.startswith(_DDL) else (self.partition, *rest)) for sql, rest in statements]
        while True:
            try:
                charge(1)
                return await self._database.batch(self._without_missing_indexes(bound))
            except Unavailable:
                raise  # From the search for the partition's database.
            except Exception as error:
                # An index may be missing for a while, as when old duplicates keep a unique one from being
                # built. The answers are the same without it, only dearer.
                missing = _MISSING_INDEX.search(str(error))
                hint = indexed_by(missing[1]) if missing else None
                if hint is None or not any(hint in sql for sql, _ in bound):
                    fault = await self._classify(str(error))
                    if not isinstance(fault, Superseded | WrongGuess | NotUpgraded):
                        log_error("storage.fault", store="d1", cause=str(fault)[:500], statements=len(bound))
                    raise fault from error
                log_error("index.missing", partition=self.partition, cause=str(error), fix=await self._advice())
                bound = [Statement(sql.replace(hint, ""), params) for sql, params in bound]
                self._missing[hint] = CALLS_WITHOUT_INDEX

    def _without_missing_indexes(self, statements: list[Statement]) -> list[Statement]:
        for hint in [hint for hint in self._missing if any(hint in sql for sql, _ in statements)]:
            statements = [Statement(sql.replace(hint, ""), params) for sql, params in statements]
            self._missing[hint] -= 1
            if not self._missing[hint]:
                del self._missing[hint]
        return statements

    async def _classify(self, text: str) -> Unavailable:
        # D1's errors carry no code but in their text.
        if f"constraint failed: {FENCE}" in text or any(
            f"no such table: {each}" in text for each in (IMPORT_PREFIX, MOVE_PREFIX)
        ):
            return Superseded(text)
        if guards.REFUTED in text:
            return WrongGuess(text)
        if "SQLITE_CONSTRAINT" in text or "SQLITE_TOOBIG" in text:
            return Refused(text)
        if any(f"no such table: {each.name}" in text for each in KIT_OBJECTS if each.upgrade):
            return NotUpgraded(
                f"D1 lacks an upgrade of the kit's tables. Run `durable migrate new`, and apply it. ({text})"
            )
        if any(sign in text for sign in _OTHER_SCHEMA):
            return Unavailable(f"{await self._advice()} ({text})")
        return Misread(text) if "SQLITE_ERROR" in text or "SQLITE_MISMATCH" in text else Unavailable(text)

    async def _advice(self) -> str:
        """For a table, column or index that D1 lacks. A migration may not have added it yet, or have taken it away."""
        with suppress(Exception):
            charge(1)
            (((_, _, version, *_),),) = await self._database.batch([Statement(head.READ.sql, (self.partition,))])
            if version > self._schema.version:
                return _ahead(version)
        return _MIGRATE


def _ahead(version: int) -> str:
    return f"D1 is ahead of this code: it was migrated for newer code (schema version {version}). Deploy that code."
