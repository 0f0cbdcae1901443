"""What wrangler deploys: the stateless Worker, and the Durable Object behind it."""

from typing import Any

from workers import Request, WorkerEntrypoint

from app import app
from auth import authenticate
from durable import runtime

edge = runtime.Edge(app, authenticate=authenticate)


class Default(WorkerEntrypoint):
    async def fetch(self, request: Request) -> Any:
        return await edge.fetch(request, self.env)


class Partition(runtime.PartitionObject):
    app = app
