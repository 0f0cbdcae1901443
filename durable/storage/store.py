"""One partition's way into D1."""

import re
from collections.abc import Sequence
from functools import lru_cache

from durable.log import charge, log_error
from durable.schema.schema import Schema
from durable.schema.system import FENCE, STORAGE_FORMAT
from durable.storage import head
from durable.storage.database import Database, Locked, Misread, Record, Refused, Statement, Superseded, Unavailable
from durable.storage.head import Head
from durable.storage.lookups import indexed_by
from durable.storage.rows import RowSql

_APPLY = "Run `durable migrate apply`, with --remote for a deployment."
_MIGRATE = f"D1 is behind this code's schema. {_APPLY}"
_MISSING_INDEX = re.compile(r"no such index: (.+?)(?: at offset \d+)?: SQLITE_ERROR")
_BEHIND = ("no such table", "no such column", "has no column named")


class NotTheOwner(RuntimeError):
    """A write was attempted outside the partition's Durable Object, where nothing would serialize it."""


@lru_cache(maxsize=8)
def _row_sql(schema: Schema) -> dict[str, RowSql]:
    return {name: RowSql(table, schema.version) for name, table in schema.tables.items()}


class Store:
    """Runs statements for one partition. `owner` is the name of the object that this code runs in, if any."""

    def __init__(self, database: Database, schema: Schema, partition: str, owner: str | None = None) -> None:
        self._database = database
        self._schema = schema
        self._owner = owner
        self.partition = partition
        self.tables = _row_sql(schema)

    async def with_head(self, statements: Sequence[Statement]) -> tuple[Head | None, list[list[Record]]]:
        """Run the statements, and read the head from the same snapshot."""
        *results, found = await self.run([*statements, head.READ])
        self._check(found)
        if found[0][-1] is not None:
            raise Locked("the partition is locked by an import or a delete; if that was cut off, run it again")
        return head.parse(found[0]), results

    async def check_schema(self) -> None:
        self._check((await self.run([head.READ]))[0])

    def _check(self, found: list[Record]) -> None:
        if not found:
            raise Unavailable(_MIGRATE)
        storage_format, oldest_code, version = found[0][:3]
        if storage_format < STORAGE_FORMAT or version < self._schema.version:
            raise Unavailable(_MIGRATE)
        if storage_format > STORAGE_FORMAT or oldest_code > self._schema.version:
            raise Unavailable(f"D1 was migrated for newer code (schema version {version}). Deploy that code.")

    async def run(self, statements: Sequence[Statement]) -> list[list[Record]]:
        """Raises Unavailable. Unless it is Superseded or Refused, a write may or may not have landed."""
        if self._owner != self.partition and not all(sql.startswith(("SELECT", "WITH")) for sql, _ in statements):
            raise NotTheOwner("only the partition's Durable Object may write to the partition")
        bound = [Statement(sql, (self.partition, *rest)) for sql, rest in statements]
        while True:
            try:
                charge(1)
                return await self._database.batch(bound)
            except Unavailable:
                raise  # From the search for the partition's database.
            except Exception as error:
                # An index may be missing for a while, as when old duplicates keep a unique one from being
                # built. The answers are the same without it, only dearer.
                missing = _MISSING_INDEX.search(str(error))
                hint = indexed_by(missing[1]) if missing else None
                if hint is None or not any(hint in sql for sql, _ in bound):
                    fault = _classify(str(error))
                    if not isinstance(fault, Superseded):
                        log_error("storage.fault", store="d1", cause=str(fault)[:500], statements=len(bound))
                    raise fault from error
                log_error("index.missing", partition=self.partition, cause=str(error), fix=_APPLY)
                bound = [Statement(sql.replace(hint, ""), params) for sql, params in bound]


def _classify(text: str) -> Unavailable:
    # D1's errors carry no code but in their text.
    if f"constraint failed: {FENCE}" in text:
        return Superseded(text)
    if "SQLITE_CONSTRAINT" in text or "SQLITE_TOOBIG" in text:
        return Refused(text)
    if any(sign in text for sign in _BEHIND):
        return Unavailable(f"{_MIGRATE} ({text})")
    return Misread(text) if "SQLITE_ERROR" in text or "SQLITE_MISMATCH" in text else Unavailable(text)
