"""The sync Worker as other Workers call it, through a service binding."""

from collections.abc import Awaitable, Callable
from typing import Any, ClassVar

from workers import Request, WorkerEntrypoint

from durable.app.mutations import CommitRejected
from durable.app.plain_reads import PlainReads
from durable.app.plain_writes import mutations_of
from durable.app.results import Completed
from durable.runtime.edge import Edge, app_of
from durable.server_access import PartitionAccess, plain_command, plain_commit, plain_query

Options = dict[str, Any] | None


class Service(WorkerEntrypoint):
    """Subclass it as `Default` and set `edge`. Only a Worker that is bound to this one can call more than `fetch`.

    Rows are as a client has them. A rejection is a result, since an error's class and fields do not reach the caller.
    """

    edge: ClassVar[Edge]

    async def fetch(self, request: Request) -> Any:
        return await self.edge.fetch(request, self.env)

    async def commit(
        self, partition: str, key: str, writes: object, actor: str | None = None, options: Options = None
    ) -> dict[str, object]:
        """As `Edge.commit`. With the option `returning`, it has `rows`."""
        mutations = mutations_of(app_of(self.edge).schema, writes)
        try:
            if not (options or {}).get("returning"):
                return _applied(*await self.edge.commit(self.env, partition, key, mutations, actor=actor or "server"))
            done = await plain_commit(_access(self, partition, actor), key, mutations, True)
        except CommitRejected as error:
            return _rejected(error)
        return _applied(*done[:2]) | {"rows": [row for _, row in done.result or ()]}

    async def get(self, partition: str, table: str, row_id: Any) -> dict[str, object] | None:
        return await _reads(self, partition, table).get(row_id)

    async def scan(self, partition: str, table: str, selection: Options = None) -> list[dict[str, object]]:
        return await _reads(self, partition, table).scan(selection)

    async def count(self, partition: str, table: str, selection: Options = None) -> int:
        return await _reads(self, partition, table).count(selection)

    async def sum(self, partition: str, table: str, column: str, selection: Options = None) -> object:
        return await _reads(self, partition, table).sum(column, selection)

    async def query(self, partition: str, name: str, params: Options = None) -> list[dict[str, Any]]:
        return await plain_query(_access(self, partition), name, params)

    async def command(
        self, partition: str, key: str, name: str, params: Options = None, actor: str | None = None
    ) -> dict[str, object]:
        return await _commanded(plain_command(_access(self, partition, actor), name, params, key))

    async def queryEach(self, name: str, params: Options = None, page: Options = None) -> dict[str, object]:
        return await _in_each(self, lambda each: plain_query(each, name, params), page)

    async def commandEach(self, key: str, name: str, params: Options = None, page: Options = None) -> dict[str, object]:
        return await _in_each(self, lambda each: _commanded(plain_command(each, name, params, key)), page)


# These are no methods, since every method can be called through the binding.


def _access(service: Service, partition: str, actor: str | None = None) -> PartitionAccess:
    return service.edge.partition(service.env, partition, actor=actor or "server")


def _reads(service: Service, partition: str, table: str) -> PlainReads:
    return PlainReads(_access(service, partition), app_of(service.edge).schema, table)


async def _in_each(
    service: Service, work: Callable[[PartitionAccess], Awaitable[object]], page: Options
) -> dict[str, object]:
    results, failures, following = await service.edge.each_partition(service.env, work, **(page or {}))
    return {
        "results": [{"partition": name, "value": value} for name, value in results.items()],
        "failures": [
            {"partition": name, "code": getattr(error, "code", "unavailable"), "message": str(error)}
            for name, error in failures.items()
        ],
        "next": following,
    }


async def _commanded(running: Awaitable[Completed[Any]]) -> dict[str, object]:
    try:
        done = await running
    except CommitRejected as error:
        return _rejected(error)
    return _applied(*done[:2]) | {"result": done.result}


def _applied(commit_seq: int | None, replayed: bool) -> dict[str, object]:
    return {"status": "applied", "commitSeq": commit_seq, "replayed": replayed}


def _rejected(error: CommitRejected) -> dict[str, object]:
    return {"status": "rejected", "code": error.code, "message": error.message, "index": error.index}
