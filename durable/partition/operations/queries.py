"""Running a registered query, for a request or for a watch (REMOTE.md §3)."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

import msgspec

from durable.app import App
from durable.app.registry import QueryHook
from durable.errors import Unavailable
from durable.identity import Identity
from durable.limits import KIB, MIB
from durable.partition.access.resolver import Access
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.base.requests import check_client_id, taken_client_id
from durable.partition.base.single_flight import SingleFlight
from durable.partition.jobs.search_terms import SearchTerms
from durable.partition.memory.account import Account
from durable.partition.memory.reservation import Outgrown, WorkMemory
from durable.partition.operations.gate import Gate, params_of
from durable.permissions.rights import Rights, all_rights
from durable.protocol import operations
from durable.protocol.operations import QueryRequest, Watch
from durable.protocol.scopes import ScopeSets
from durable.storage import clients as clients_sql
from durable.storage import search_terms
from durable.storage.app_query import Query
from durable.storage.database import Misread, Refused, Statement
from durable.storage.search_query import Search

QUERY_ATTEMPTS = 3
RESULT_COPIES = 8
"""A result passes through JavaScript and JSON, and each value is then tagged."""
LEAST_BYTES = 256 * KIB
"""A query first runs in what memory is spare, and at least this. It waits for more only if its result needs that."""
SHARED_BYTES = 4 * MIB
"""Of the results that are kept for equal watches."""


class _Asked(NamedTuple):
    """A query with its parameters and scopes. `owner` finds the actor of a client id that is to be checked."""

    name: str
    query: Query
    statement: Statement
    owner: tuple[Statement, ...]


class _Result(NamedTuple):
    """What D1 answered."""

    rows: msgspec.Raw
    seq: int
    owners: list[str]


class Queries:
    """Its methods give the fields of a result or a snapshot."""

    def __init__(self, app: App, host: Host, account: Account, ledger: Ledger, gate: Gate, terms: SearchTerms) -> None:
        self._terms = terms
        self._limits = app.limits
        self._server = all_rights(app.schema.variables)
        self._account = account
        self._ledger = ledger
        self._gate = gate
        self._flights: SingleFlight[_Result] = SingleFlight(host)
        self._shared: dict[_Asked, _Result] = {}
        self._shared_at = 0, "", 0
        self._shared_bytes = 0
        self._record_size = account.cache(self.stop_sharing)

    async def answer(self, identity: Identity, request: QueryRequest, memory: WorkMemory) -> dict[str, object]:
        async def read(asked: _Asked) -> _Result:
            memory.release()
            return await memory.run(partial(self._read, asked, memory))

        return await self._run(identity, request, None, memory, read, new_client=True)

    async def as_server(self, identity: Identity, name: str, given: object, memory: WorkMemory) -> dict[str, object]:
        """With every right, and no `authorize`."""
        query, sent = self._gate.find(name, QueryHook).query, given if isinstance(given, dict) else {}
        statement = query.statement(identity.partition, params_of(given, query.params), sent, self._server)
        rows, seq, _ = await memory.run(partial(self._read, _Asked(name, query, statement, ()), memory))
        return {"operationId": name, "rows": rows, "maxCommitSeq": seq}

    async def snapshot(
        self, identity: Identity, request: Watch, access: Access | None, *, new_client: bool
    ) -> dict[str, object]:
        """Watches that ask the same after the same commit share one run, until `stop_sharing`."""
        with WorkMemory(self._account, identity.actor) as memory:
            read = partial(self._read_once, identity.actor)
            return await self._run(identity, request, access, memory, read, new_client=new_client)

    def stop_sharing(self) -> None:
        self._shared, self._shared_bytes = {}, 0
        self._record_size(0)

    def visible(self, request: Watch, rights: Rights) -> dict[str, ScopeSets]:
        """For each table that the query reads, the scopes of the rows that can bear on it. Raises SyncError."""
        query = self._gate.find(request.operation_id, QueryHook).query
        return query.visible(params_of(request.params, query.params), _sent(request), rights)

    async def _run(
        self,
        identity: Identity,
        request: QueryRequest | Watch,
        access: Access | None,
        memory: WorkMemory,
        read: Callable[[_Asked], Awaitable[_Result]],
        *,
        new_client: bool,
    ) -> dict[str, object]:
        check_client_id(request.client_id)
        gate, name = self._gate, request.operation_id
        query, authorize, _ = gate.find(name, QueryHook)
        params = params_of(request.params, query.params)
        owner = tuple(clients_sql.actors([request.client_id] if new_client else []))
        access = access or await gate.resolve(identity)
        for _attempt in range(QUERY_ATTEMPTS):
            allowed = access.allowed
            if authorize is not None:
                await gate.authorize(identity, allowed, name, authorize, params, memory)
            statement = query.statement(identity.partition, params, _sent(request), allowed)
            rows, seq, owners = await read(_Asked(name, query, statement, owner))
            if any(actor != identity.actor for actor in owners):
                raise taken_client_id()
            if gate.is_outdated(access):
                access = await gate.resolve(identity, memory)
            if access.allowed == allowed:
                return {"operationId": name, "rows": rows, "maxCommitSeq": seq}
        raise Unavailable("the actor's access kept changing")

    async def _read_once(self, actor: str, asked: _Asked) -> _Result:
        # A watch may have been sent a commit whose write is still on its way, and must not go back from there.
        at = self._ledger.generation, self._ledger.epoch, self._ledger.seen
        if at != self._shared_at:
            self.stop_sharing()
            self._shared_at = at

        async def read() -> _Result:
            with WorkMemory(self._account, actor) as memory:
                result = await memory.run(partial(self._read, asked, memory))
            if at == self._shared_at and not asked.owner and self._shared_bytes < SHARED_BYTES:
                self._shared[asked] = result
                self._shared_bytes += len(result.rows) + sum([len(str(each)) for each in asked.statement.params]) + KIB
                self._record_size(self._shared_bytes)
            return result

        return self._shared.get(asked) or await self._flights.join((at, asked), read)

    async def _read(self, asked: _Asked, memory: WorkMemory) -> _Result:
        """A search asks in the same call whether its index lacks terms."""
        if not isinstance(query := asked.query, Search):
            return (await self._read_with(asked, memory))[0]
        store = self._ledger.store
        result, lacks = await self._read_with(
            asked, memory, search_terms.any_lacking(store.tables[query.table.name], store.partition)
        )
        if not lacks:
            return result
        del result
        await self._terms.catch_up(query.table, memory)
        return (await self._read_with(asked, memory))[0]

    async def _read_with(self, asked: _Asked, memory: WorkMemory, *probe: Statement) -> tuple[_Result, bool]:
        name, query, statement, owner = asked
        most = RESULT_COPIES * self._limits.query_bytes
        with (
            memory.using(min(LEAST_BYTES, most), most) as size,
            self._gate.blaming(name, "operation.query_failed", (Misread, Refused, ValueError)),
        ):
            head, (records, *bound) = await self._ledger.read(
                [query.within(statement, size // RESULT_COPIES), *owner, *probe]
            )
            if size < most and not query.fits(records):
                raise Outgrown(most)
            rows = operations.encoded(query.rows(records))
        memory.keep_only(2 * len(rows))
        is_found = bool(probe and bound.pop())
        return _Result(rows, head.seq, [actor for found in bound for _, actor in found]), is_found


def _sent(request: QueryRequest | Watch) -> dict[str, object]:
    return request.params if isinstance(request.params, dict) else {}
