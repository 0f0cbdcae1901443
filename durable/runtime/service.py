"""The sync Worker as other Workers call it, through a service binding."""

from typing import Any, ClassVar

from workers import Request, WorkerEntrypoint

from durable.app.mutations import CommitRejected
from durable.app.plain_writes import mutations_of
from durable.runtime.edge import Edge, app_of


class Service(WorkerEntrypoint):
    """Subclass it as `Default` and set `edge`. Only a Worker that is bound to this one can call more than `fetch`."""

    edge: ClassVar[Edge]

    async def fetch(self, request: Request) -> Any:
        return await self.edge.fetch(request, self.env)

    async def commit(self, partition: str, key: str, writes: object, actor: str | None = None) -> dict[str, object]:
        """As `Edge.commit`. A rejection is a result, since an error's class and fields do not cross to the caller."""
        mutations = mutations_of(app_of(self.edge).schema, writes)
        try:
            receipt = await self.edge.commit(self.env, partition, key, mutations, actor=actor or "server")
        except CommitRejected as error:
            return {"status": "rejected", "code": error.code, "message": error.message, "index": error.index}
        return {"status": "applied", "commitSeq": receipt.commit_seq, "replayed": receipt.replayed}
