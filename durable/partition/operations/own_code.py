"""Serving what the app's own code asks of a partition: reads, queries, commands and commits, with every right."""

from collections.abc import Awaitable, Callable

import msgspec

from durable import rpc
from durable.app import App
from durable.app.reads import TooLarge
from durable.errors import Unavailable
from durable.identity import Identity
from durable.partition.base.ledger import Ledger
from durable.partition.commit.server_writes import Writer
from durable.partition.memory.reservation import WorkMemory
from durable.partition.operations.calls import Calls
from durable.partition.operations.queries import Queries
from durable.partition.rows.staged_state import StagedState
from durable.protocol import operations
from durable.protocol.errors import SyncError
from durable.storage.lookups import Lookup

_REPLY_COPIES = 3


class OwnCode:
    """`exists` asks D1 without creating the partition."""

    def __init__(
        self,
        app: App,
        ledger: Ledger,
        exists: Callable[[], Awaitable[bool]],
        queries: Queries,
        calls: Calls,
        writer: Writer,
    ) -> None:
        self._app = app
        self._ledger = ledger
        self._exists = exists
        self._queries = queries
        self._calls = calls
        self._writer = writer

    async def serve(self, identity: Identity, asked: rpc.Asked, memory: WorkMemory) -> bytes:
        if asked.schema_version != self._app.schema.version:
            raise Unavailable("the Worker and the object have different schemas, as during a deploy")
        is_read = isinstance(asked, rpc.Get | rpc.Select | rpc.RunQuery)
        if (is_read or asked.if_exists) and not self._ledger.epoch and not await self._exists():
            if asked.if_exists:
                raise SyncError("sync.not_found", "there is no such partition")
            return msgspec.msgpack.encode((None, None))
        try:
            return msgspec.msgpack.encode((None, await self._answer(identity, asked, memory)))
        except TooLarge:
            return msgspec.msgpack.encode(("scan_too_large", None))

    async def _answer(self, identity: Identity, asked: rpc.Asked, memory: WorkMemory) -> object:
        match asked:
            case rpc.Get() | rpc.Select():
                return await memory.run(lambda: self._read(asked, memory))
            case rpc.RunQuery():
                return operations.encode(
                    "query", **await self._queries.as_server(identity, asked.name, asked.params, memory)
                )
            case rpc.RunCommand():
                answer = await self._calls.as_server(identity, asked.name, asked.params, asked.key)
            case rpc.CommitChanges():
                request = rpc.ServerCommit(asked.key, asked.schema_version, asked.changes)
                answer = await self._writer.commit(identity, request, returning=asked.returning)
        return msgspec.structs.replace(answer.verdict, row=None), answer.replayed

    async def _read(self, asked: rpc.Get | rpc.Select, memory: WorkMemory) -> object:
        state = await StagedState.committed(self._ledger, self._app.limits, memory)
        table = self._app.schema.tables[asked.table]
        if isinstance(asked, rpc.Get):
            rows = [row] if (row := await state.get(table, asked.row_id)) else []
        else:
            lookup = Lookup(table, asked.positions, asked.choices, asked.through)
            if asked.limit is None:
                count, total = await state.total(lookup, asked.summed)
                return count, type(total).__name__, str(total)
            rows = await state.scan(lookup, asked.after, asked.limit)
        memory.use(_REPLY_COPIES * sum([row.size for row in rows]))
        return [(row.row_id, row.version, row.values) for row in rows]
