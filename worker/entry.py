"""What wrangler deploys: the stateless Worker, and the Durable Object behind it."""

from typing import Any

from workers import Request, WorkerEntrypoint

from app import app
from auth import authenticate
from durable import Put, runtime
from schema import Label, labels

edge = runtime.Edge(app, authenticate=authenticate)


class Default(WorkerEntrypoint):
    async def fetch(self, request: Request) -> Any:
        return await edge.fetch(request, self.env)

    async def onboard(self, partition: str, project_id: str) -> None:
        """Gives a new project its first label. Another Worker calls this through a service binding."""
        label = Label(f"{project_id}/inbox", project_id, "Inbox")
        await edge.commit(self.env, partition, f"onboard/{project_id}", [Put(labels, label, if_absent=True)])


class Partition(runtime.PartitionObject):
    app = app
