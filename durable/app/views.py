"""The read-only view of a partition that hooks get."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from durable.errors import DurableError
from durable.identity import Identity
from durable.limits import MAX_KEY_BYTES, MAX_ROW_BYTES, Limits
from durable.partition.base.hook_runner import HookRunner
from durable.partition.rows.read_cache import TooLarge
from durable.partition.rows.staged_state import StagedState
from durable.protocol.rows import Value
from durable.protocol.scopes import ScopeSets, as_sets
from durable.schema.columns import render_key
from durable.schema.ddl import scope_index
from durable.schema.table import R, Table
from durable.storage.database import Refused
from durable.storage.lookups import Lookup
from durable.storage.rows import StoredRow
from durable.storage.visibility import narrow, permits

T = TypeVar("T")
Key = str | int
ScopeFilter = Mapping[str, Key | Iterable[Key]]

MAX_SCAN_LIMIT = 1000
MAX_FILTER_VALUES = 1000
MAX_VIEW_READS = 20_000
MAX_VIEW_ROWS = 300_000
"""These count reads from memory too. A loop over those never waits, so no timer could end it."""

_MESSAGES = {
    "scan_requires_scope": "a scan needs at least one of the table's scope variables, each with a value",
    "index_not_found": "the table declares no such index",
    "index_not_materialized": "the table is payload-only, so it has no indexes or columns to read by",
    "index_value_count_mismatch": "an index lookup takes exactly one value for each column of the index",
    "invalid_limit": f"the limit must be an integer from 1 to {MAX_SCAN_LIMIT}",
    "invalid_value": "a value does not have its column's type, or is too large to look up",
    "table_not_found": "the table is not in the app's schema",
    "column_not_numeric": "a sum needs an integer or float column of the table",
    "scan_too_large": "the read covers more than the app's limits allow",
    "too_many_reads": "the hooks read more often than the limits allow",
    "view_closed": "the view is closed, because its hook has returned or run past its deadline",
}


class QueryError(DurableError):
    """A hook misused its view. `code` is stable, and the message holds no names or values."""

    def __init__(self, kind: str) -> None:
        super().__init__(_MESSAGES[kind])
        self.code = f"sync.storage.{kind}"


def _size(value: str | bytes) -> int:
    try:
        return len(value.encode() if isinstance(value, str) else value)
    except UnicodeEncodeError:
        raise QueryError("invalid_value") from None


def _key(value: object) -> str:
    if not isinstance(value, str | int):
        raise QueryError("invalid_value")
    return render_key(value)


@dataclass
class _Budget:
    last_call: int
    reads: int = 0
    rows: int = 0


class View:
    """Reads rows of this partition, in any scope. Scans go in row id order, and continue `after` an id."""

    def __init__(self, identity: Identity, candidate: StagedState, guard: HookRunner, limits: Limits) -> None:
        self.actor = identity.actor
        self.partition = identity.partition
        self.claims = identity.claims
        self._candidate = candidate
        self._guard = guard
        self._budget = _Budget(candidate.cache.reader.calls + limits.hook_reads)

    async def get(self, table: Table[R], row_id: Key) -> R | None:
        row = await self._get(table, row_id)
        return table.to_row(row.values) if row else None

    async def version(self, table: Table[Any], row_id: Key) -> int | None:
        """The row's server version, or None when there is no such row."""
        row = await self._get(table, row_id)
        return row.version if row else None

    async def scan(
        self, table: Table[R], scopes: ScopeFilter, *, after: Key | None = None, limit: int = 100
    ) -> list[R]:
        """Rows by scope. `scopes` maps scope variables to one value or to several."""
        return await self._scan(self._by_scope(table, scopes), after, limit)

    async def scan_by_index(
        self, table: Table[R], index: str, *values: Value, after: Key | None = None, limit: int = 100
    ) -> list[R]:
        """Rows by a declared index, given one value for each of its columns. None matches null."""
        return await self._scan(self._by_index(table, index, values), after, limit)

    async def count(self, table: Table[Any], scopes: ScopeFilter) -> int:
        return (await self._total(self._by_scope(table, scopes), None))[0]

    async def count_by_index(self, table: Table[Any], index: str, *values: Value) -> int:
        return (await self._total(self._by_index(table, index, values), None))[0]

    async def sum(self, table: Table[Any], column: str, scopes: ScopeFilter) -> int | float:
        """The sum of a column, with null as zero. Sums of integers are exact."""
        return (await self._total(self._by_scope(table, scopes), column))[1]

    async def sum_by_index(self, table: Table[Any], column: str, index: str, *values: Value) -> int | float:
        return (await self._total(self._by_index(table, index, values), column))[1]

    def _note(self, lookup: Lookup) -> None:
        """Called with each set of rows that the hook's result may depend on."""

    def _check(self, table: Table[Any]) -> None:
        if self._guard.closed:
            raise QueryError("view_closed")
        sql = self._candidate.cache.reader.tables.get(getattr(table, "name", ""))
        if sql is None or sql.table is not table:
            raise QueryError("table_not_found")

    def _by_scope(self, table: Table[Any], scopes: ScopeFilter) -> Lookup:
        self._check(table)
        if not isinstance(scopes, Mapping) or not scopes or not scopes.keys() <= table.variables.keys():
            raise QueryError("scan_requires_scope")
        used = [scope for scope in table.scopes if scope.variable in scopes]
        choices = []
        for scope in used:
            given = scopes[scope.variable]
            several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
            texts = {_key(value) for value in (given if several else [given])}  # type: ignore[union-attr]
            if not texts:
                raise QueryError("scan_requires_scope")
            if len(texts) > MAX_FILTER_VALUES:
                raise QueryError("scan_too_large")
            parse = table.columns[scope.position].parse_key
            choices.append(frozenset(parse(text) for text in texts if _size(text) <= MAX_KEY_BYTES) - {None})
        return Lookup(table, tuple(scope.position for scope in used), tuple(choices), scope_index(table, used[-1]))

    def _by_index(self, table: Table[Any], name: str, values: tuple[Value, ...]) -> Lookup:
        self._check(table)
        if table.payload_only:
            raise QueryError("index_not_materialized")
        if not isinstance(name, str) or name not in table.indexes:
            raise QueryError("index_not_found")
        positions = tuple(table.positions[column] for column in table.indexes[name].columns)
        if len(values) != len(positions):
            raise QueryError("index_value_count_mismatch")
        for at, value in zip(positions, values, strict=True):
            if value is not None and not table.columns[at].holds(value):
                raise QueryError("invalid_value")
            if isinstance(value, str | bytes) and _size(value) > MAX_ROW_BYTES:
                raise QueryError("invalid_value")
        return Lookup(table, positions, tuple(frozenset([value]) for value in values), name)

    async def _get(self, table: Table[Any], row_id: Key) -> StoredRow | None:
        self._check(table)
        text = _key(row_id)
        if _size(text) > MAX_KEY_BYTES:
            return None
        self._note(
            Lookup(table, (table.key_position,), (frozenset([table.columns[table.key_position].parse_key(text)]),))
        )
        return await self._read(lambda: self._candidate.get(table, text))

    async def _scan(self, lookup: Lookup, after: Key | None, limit: int) -> list[Any]:
        if type(limit) is not int or not 1 <= limit <= MAX_SCAN_LIMIT:
            raise QueryError("invalid_limit")
        cursor = None if after is None else _key(after)
        if cursor is not None and _size(cursor) > MAX_KEY_BYTES:
            raise QueryError("invalid_value")
        self._note(lookup)
        rows = await self._read(lambda: self._candidate.scan(lookup, cursor, limit))
        self._budget.rows += len(rows)
        return [lookup.table.to_row(row.values) for row in rows]

    async def _total(self, lookup: Lookup, column: str | None) -> tuple[int, int | float]:
        table, summed = lookup.table, None
        if column is not None:
            if table.payload_only:
                raise QueryError("index_not_materialized")
            summed = table.positions.get(column)
            if summed is None or table.columns[summed].type not in ("integer", "float"):
                raise QueryError("column_not_numeric")
        self._note(lookup)
        return await self._read(lambda: self._candidate.total(lookup, summed))

    async def _read(self, read: Callable[[], Awaitable[T]]) -> T:
        budget, calls = self._budget, self._candidate.cache.reader.calls
        budget.reads += 1
        if calls >= budget.last_call or budget.reads > MAX_VIEW_READS or budget.rows > MAX_VIEW_ROWS:
            raise QueryError("too_many_reads")
        try:
            result = await self._guard.wait_for_storage(read(), misuse=(TooLarge, Refused))
        except TooLarge:
            raise QueryError("scan_too_large") from None
        except Refused:
            raise QueryError("invalid_value") from None
        if self._guard.closed:
            raise QueryError("view_closed")
        return result


class Caller(View):
    """Who is asking, and the partition's committed rows."""

    def __init__(self, identity: Identity, candidate: StagedState, guard: HookRunner, limits: Limits) -> None:
        super().__init__(identity, candidate, guard, limits)
        self.scopes = {variable: list(values) for variable, values in identity.scopes.items()}
        """For a scope resolver, those that came with the identity. For an `authorize` hook, the resolved ones."""
        self._lookups: dict[Lookup, None] = {}

    def holds(self, table: Table[R], row: R) -> bool:
        """Whether the row lies within `scopes`."""
        return permits(as_sets(self.scopes), table, table.to_values(row))

    def _note(self, lookup: Lookup) -> None:
        self._lookups[lookup] = None


class Command(View):
    """What a command gets. Its reads see every earlier commit, but only the rows within the caller's scopes."""

    def __init__(
        self,
        identity: Identity,
        candidate: StagedState,
        guard: HookRunner,
        limits: Limits,
        allowed: ScopeSets,
        request_id: str,
    ) -> None:
        super().__init__(identity, candidate, guard, limits)
        self.request_id = request_id
        self._allowed = allowed

    async def _get(self, table: Table[Any], row_id: Key) -> StoredRow | None:
        row = await super()._get(table, row_id)
        return row if row and permits(self._allowed, table, row.values) else None

    async def _scan(self, lookup: Lookup, after: Key | None, limit: int) -> list[Any]:
        return await super()._scan(narrow(self._allowed, lookup), after, limit)

    async def _total(self, lookup: Lookup, column: str | None) -> tuple[int, int | float]:
        return await super()._total(narrow(self._allowed, lookup), column)
