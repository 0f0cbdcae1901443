"""A hook's reads: their arguments checked, their number bounded, and their faults kept from the hook."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from msgspec.structs import replace

from durable.errors import DurableError
from durable.limits import MAX_KEY_BYTES, MAX_ROW_BYTES, Limits
from durable.permissions.projection import without
from durable.permissions.rights import Rights
from durable.protocol.rows import Value
from durable.schema.ddl import scope_index
from durable.schema.equality import comparable
from durable.schema.keys import Key, id_of, or_everyone, scope_texts
from durable.schema.table import Table
from durable.storage.database import Refused
from durable.storage.lookups import Lookup
from durable.storage.rows import StoredRow
from durable.storage.visibility import narrow

T = TypeVar("T")
ScopeFilter = Mapping[str, Key | Iterable[Key]] | None
Total = tuple[int, Any]
"""How many rows match, and the sum of one of their columns."""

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
    "column_not_numeric": "a sum needs an integer, float or decimal column of the table",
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


def _valid(convert: Callable[..., T], *arguments: object) -> T:
    try:
        return convert(*arguments)
    except ValueError:
        raise QueryError("invalid_value") from None


class TooLarge(Exception):
    """A read would pass its limit."""


class RowSource(Protocol):
    """The rows that a hook reads. Its methods may raise TooLarge."""

    @property
    def calls(self) -> int:
        """The D1 calls that it has made."""

    async def rule_out_shortage(self) -> None:
        """Raises a passing fault if it may have made more calls for lack of memory."""

    def has(self, table: Table[Any]) -> bool: ...

    def before(self) -> "RowSource":
        """The same without the commit that is being staged."""

    async def get(self, table: Table[Any], row_id: str) -> StoredRow | None: ...

    async def get_many(self, table: Table[Any], row_ids: Collection[str]) -> list[StoredRow | None]:
        """With at most one D1 call, and so perhaps without their long values."""

    async def scan(self, lookup: Lookup, after: str | None, limit: int) -> list[StoredRow]: ...

    async def total(self, lookup: Lookup, summed: int | None) -> Total: ...


class Deadline(Protocol):
    """The time that a hook has."""

    closed: bool

    async def wait_for_storage(self, read: Awaitable[T], misuse: tuple[type[Exception], ...]) -> T: ...


@dataclass
class _Budget:
    """What the views of one hook have used."""

    last_call: int
    reads: int = 0
    rows: int = 0


class Reads:
    """What stands behind a view."""

    def __init__(self, source: RowSource, deadline: Deadline, limits: Limits) -> None:
        self.rights: Rights | None = None
        """If set, only the rows and columns show that they allow."""
        self.lookups: dict[Lookup, None] | None = None
        """If set, it gathers each set of rows that the hook's result may depend on."""
        self._source = source
        self._deadline = deadline
        self._budget = _Budget(source.calls + limits.hook_reads)

    def before(self) -> "Reads":
        """It shares this one's budget."""
        earlier = copy(self)
        earlier._source = self._source.before()
        return earlier

    def by_scope(self, table: Table[Any], scopes: ScopeFilter) -> Lookup:
        self._check(table)
        scopes = or_everyone(table, scopes)
        if not isinstance(scopes, Mapping) or not scopes or not scopes.keys() <= table.variables.keys():
            raise QueryError("scan_requires_scope")
        used = [scope for scope in table.scopes if scope.variable in scopes]
        choices = []
        for scope in used:
            texts = set(_valid(scope_texts, table, scope.variable, scopes[scope.variable]))
            if not texts:
                raise QueryError("scan_requires_scope")
            if len(texts) > MAX_FILTER_VALUES:
                raise QueryError("scan_too_large")
            parse = table.columns[scope.position].parse_key
            choices.append(frozenset(parse(text) for text in texts if _size(text) <= MAX_KEY_BYTES) - {None})
        return Lookup(table, tuple(scope.position for scope in used), tuple(choices), scope_index(table, used[-1]))

    def by_index(self, table: Table[Any], name: str, values: tuple[object, ...]) -> Lookup:
        self._check(table)
        if table.payload_only:
            raise QueryError("index_not_materialized")
        if not isinstance(name, str) or name not in table.indexes:
            raise QueryError("index_not_found")
        positions = tuple(table.positions[column] for column in table.indexes[name].columns)
        if len(values) != len(positions):
            raise QueryError("index_value_count_mismatch")
        row: list[Value] = [None] * len(table.columns)
        for at, given in zip(positions, values, strict=True):
            column = table.columns[at]
            row[at] = value = None if given is None else _valid(column.kind.canonical, column.to_wire(given))
            if isinstance(value, str | bytes) and _size(value) > MAX_ROW_BYTES:
                raise QueryError("invalid_value")
        wanted = comparable(table, tuple(row))
        return Lookup(table, positions, tuple(frozenset([wanted[at]]) for at in positions), name)

    async def get(self, table: Table[Any], row_id: Key) -> StoredRow | None:
        self._check(table)
        text = _valid(id_of, table, row_id)
        if _size(text) > MAX_KEY_BYTES:
            return None
        if self.lookups is not None:
            self.lookups[Lookup.by_id(table, text)] = None
        row = await self._read(lambda: self._source.get(table, text))
        is_shown = row and (self.rights is None or self.rights.may("read", table, row.values))
        return self._masked(table, row) if row and is_shown else None

    async def get_many(self, table: Table[Any], row_ids: Collection[str]) -> list[StoredRow | None]:
        """For the kit's own validators, in any scope."""
        return await self._read(lambda: self._source.get_many(table, row_ids))

    async def scan(self, lookup: Lookup, after: Key | None, limit: int) -> list[StoredRow]:
        if type(limit) is not int or not 1 <= limit <= MAX_SCAN_LIMIT:
            raise QueryError("invalid_limit")
        cursor = None if after is None else _valid(id_of, lookup.table, after)
        if cursor is not None and _size(cursor) > MAX_KEY_BYTES:
            raise QueryError("invalid_value")
        rows = await self._read(lambda: self._source.scan(self._admit(lookup), cursor, limit))
        self._budget.rows += len(rows)
        return rows if self.rights is None else [self._masked(lookup.table, row) for row in rows]

    async def total(self, lookup: Lookup, column: str | None) -> Total:
        table, summed = lookup.table, None
        if column is not None:
            if table.payload_only:
                raise QueryError("index_not_materialized")
            summed = table.positions.get(column)
            if summed is None or not table.columns[summed].kind.is_number:
                raise QueryError("column_not_numeric")
        return await self._read(lambda: self._source.total(self._admit(lookup, summed), summed))

    def _admit(self, lookup: Lookup, summed: int | None = None) -> Lookup:
        if self.lookups is not None:
            self.lookups[lookup] = None
        return lookup if self.rights is None else narrow(self.rights.sight(lookup.table), lookup, summed)

    def _masked(self, table: Table[Any], row: StoredRow) -> StoredRow:
        hidden = self.rights and self.rights.hidden(table, row.values)
        return replace(row, values=without(row.values, hidden)) if hidden else row

    def _check(self, table: Table[Any]) -> None:
        if self._deadline.closed:
            raise QueryError("view_closed")
        if not isinstance(table, Table) or not self._source.has(table):
            raise QueryError("table_not_found")

    async def _read(self, read: Callable[[], Awaitable[T]]) -> T:
        budget, calls = self._budget, self._source.calls
        budget.reads += 1
        if calls >= budget.last_call:
            await self._deadline.wait_for_storage(self._source.rule_out_shortage(), misuse=())
        if calls >= budget.last_call or budget.reads > MAX_VIEW_READS or budget.rows > MAX_VIEW_ROWS:
            raise QueryError("too_many_reads")
        try:
            result = await self._deadline.wait_for_storage(read(), misuse=(TooLarge, Refused))
        except TooLarge:
            raise QueryError("scan_too_large") from None
        except Refused:
            raise QueryError("invalid_value") from None
        if self._deadline.closed:
            raise QueryError("view_closed")
        return result
