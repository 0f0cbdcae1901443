"""A partition as the app's own code sees it, from outside its object."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, Generic, NamedTuple, Self, TypeVar

import msgspec

from durable import rpc
from durable.app import App, hooks_of
from durable.app.mutations import CommitRejected, Mutation, changes_of
from durable.app.reads import TooLarge, Total
from durable.app.registry import CommandHook, QueryHook
from durable.app.results import Completed, StoredResult
from durable.app.views import View
from durable.errors import Unavailable
from durable.identity import Identity
from durable.limits import MAX_KEY_BYTES
from durable.protocol import operations
from durable.protocol.errors import QUOTA_EXCEEDED, SyncError
from durable.protocol.verdict import Verdict
from durable.schema.conversion import convert_row
from durable.schema.table import Table
from durable.storage.lookups import Lookup
from durable.storage.rows import StoredRow

T = TypeVar("T")
Params = Mapping[str, Any] | msgspec.Struct | None
Send = Callable[[Identity, bytes], Awaitable[bytes]]
"""Calls `rpc.ACCESS` in the identity's partition."""

MAX_PAGE = 200
PARTITIONS_AT_ONCE = 6


class PartitionAccess(View):
    """Has a validator's reads, and runs queries, commands and commits with every right. `Edge.partition` makes one.

    Each call sees all earlier commits, and others may come between two calls. On `Unavailable`, call again.
    """

    def __init__(self, app: App, identity: Identity, send: Send, *, if_exists: bool = False) -> None:
        self._app = app
        self._object = _Object(app, identity, send, if_exists)
        super().__init__(identity, self._object, self._object, app.limits)

    async def query(self, name: str, params: Params = None) -> list[Any]:
        """Its rows, of the type that it declares. Raises SyncError."""
        if not isinstance(hook := hooks_of(self._app).operations.get(name), QueryHook):
            raise ValueError(f"the app has no query {name!r}")
        return [convert_row(row, hook.query.row) for row in await plain_query(self, name, params)]

    async def command(self, name: str, params: Params = None, *, key: str) -> Completed[Any]:
        """Once for each actor, name and key. Raises CommitRejected, or SyncError."""
        if not isinstance(hook := hooks_of(self._app).operations.get(name), CommandHook):
            raise ValueError(f"the app has no command {name!r}")
        done = await plain_command(self, name, params, key)
        return (
            done._replace(result=hook.result.to_python(done.result))
            if hook.result and done.result is not None
            else done
        )

    async def commit(self, key: str, mutations: Iterable[Mutation], *, returning: bool = False) -> Completed[list[Any]]:
        """Once for each actor and key. With `returning`, the result has each write's row as it is stored, or None."""
        done, tables = await plain_commit(self, key, mutations, returning), self._app.schema.tables
        if done.result is None:
            return done
        return done._replace(result=[row and convert_row(row, tables[name].row) for name, row in done.result])


class Page(NamedTuple, Generic[T]):
    """What some work has come to in some partitions, by their names."""

    results: dict[str, T]
    failures: dict[str, Exception]
    next: str | None
    """The `after` of the next page. None at the end."""


async def run_in_each(
    app: App,
    send: Send,
    names: Callable[[str, int], Awaitable[Sequence[str]]],
    work: Callable[[PartitionAccess], Awaitable[T]],
    after: str | None,
    limit: int,
    actor: str,
) -> Page[T]:
    """`names` gives so many partitions after one, in order."""
    if type(limit) is not int or not 1 <= limit <= MAX_PAGE:
        raise ValueError(f"the limit must be an integer from 1 to {MAX_PAGE}")
    listed, turns = await names(after or "", limit), asyncio.Semaphore(PARTITIONS_AT_ONCE)
    page: Page[T] = Page({}, {}, listed[-1] if len(listed) == limit else None)

    async def run(name: str) -> T:
        async with turns:
            return await work(PartitionAccess(app, Identity(actor, name), send, if_exists=True))

    for name, outcome in zip(listed, await asyncio.gather(*map(run, listed), return_exceptions=True), strict=True):
        if isinstance(outcome, Exception):
            page.failures[name] = outcome
        elif isinstance(outcome, BaseException):
            raise outcome
        else:
            page.results[name] = outcome
    return page


async def plain_query(access: PartitionAccess, name: str, params: Params) -> list[dict[str, Any]]:
    """This and the next two give values as a client has them."""
    reply = await access._object.ask(rpc.RunQuery, name, _plain(params))
    return list(operations.decode(reply)["rows"]) if reply else []


async def plain_command(access: PartitionAccess, name: str, params: Params, key: str) -> Completed[Any]:
    return _completed(await access._object.ask(rpc.RunCommand, name, _plain(params), checked_key(key)))


async def plain_commit(
    access: PartitionAccess, key: str, mutations: Iterable[Mutation], returning: bool
) -> Completed[Any]:
    return _completed(await access._object.ask(rpc.CommitChanges, checked_key(key), changes_of(mutations), returning))


def checked_key(key: str) -> str:
    if not isinstance(key, str) or not 0 < len(key.encode()) <= MAX_KEY_BYTES:
        raise ValueError(f"the key must be text of 1 to {MAX_KEY_BYTES} bytes")
    return key


def unconfirmed(error: Exception) -> Unavailable:
    is_over = isinstance(error, SyncError) and error.message.startswith(QUOTA_EXCEEDED)
    return Unavailable(str(error) if is_over else "the partition's object did not confirm")


def _plain(params: Params) -> object:
    return operations.plain(params if isinstance(params, msgspec.Struct) else dict(params or {}))


def _completed(answer: object) -> Completed[Any]:
    verdict, replayed = msgspec.convert(answer, tuple[Verdict, bool])
    if verdict.seq is None:
        raise CommitRejected(verdict.code or "", verdict.message or "", verdict.op_index or 0)
    stored = StoredResult.of(verdict.details)
    return Completed(verdict.seq or None, replayed, msgspec.msgpack.decode(stored.result) if stored else None)


class _Object:
    """A view's source of rows, and its deadline, which never comes."""

    calls = 0
    closed = False

    def __init__(self, app: App, identity: Identity, send: Send, if_exists: bool) -> None:
        self._app = app
        self._identity = identity
        self._send = send
        self._if_exists = if_exists

    async def ask(self, kind: Callable[..., rpc.Asked], *fields: object) -> Any:
        body, most = (
            msgspec.msgpack.encode(kind(self._app.schema.version, self._if_exists, *fields)),
            self._app.limits.request_bytes,
        )
        if len(body) > most:
            raise ValueError(f"the request is larger than {most} bytes")
        try:
            misuse, answer = msgspec.msgpack.decode(await self._send(self._identity, body))
        except Exception as error:
            if isinstance(error, SyncError) and (error.code.startswith("operation.") or error.code == "sync.not_found"):
                raise SyncError(error.code, error.message) from None
            raise unconfirmed(error) from error
        if misuse:
            raise TooLarge
        return answer

    def has(self, table: Table[Any]) -> bool:
        own = self._app.schema.tables.get(table.name)  # A test may have loaded the app a second time.
        return own is not None and own.positions == table.positions

    async def get(self, table: Table[Any], row_id: str) -> StoredRow | None:
        return next(iter(_rows(await self.ask(rpc.Get, table.name, row_id))), None)

    async def get_many(self, table: Table[Any], row_ids: Collection[str]) -> list[StoredRow | None]:
        return [await self.get(table, row_id) for row_id in row_ids]

    async def scan(self, lookup: Lookup, after: str | None, limit: int) -> list[StoredRow]:
        return _rows(await self.ask(rpc.Select, lookup.table.name, *lookup[1:4], after, limit))

    async def total(self, lookup: Lookup, summed: int | None) -> Total:
        found = await self.ask(rpc.Select, lookup.table.name, *lookup[1:4], None, None, summed)
        count, kind, text = found or (0, "int", "0")
        return count, {"int": int, "float": float, "Decimal": Decimal}[kind](text)

    def before(self) -> Self:
        return self

    async def rule_out_shortage(self) -> None:
        """It counts no D1 calls."""

    async def wait_for_storage(self, read: Awaitable[T], misuse: tuple[type[Exception], ...]) -> T:
        return await read


def _rows(found: list[tuple[str, int, list[Any]]] | None) -> list[StoredRow]:
    return [StoredRow(row_id, version, tuple(values), 0) for row_id, version, values in found or ()]
