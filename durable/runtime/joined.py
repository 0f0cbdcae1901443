"""The sync routes in front of an entrypoint that the app has already."""

import inspect
from typing import Any

from pyodide.code import relaxed_call
from workers import Request, Response, WorkerEntrypoint

from durable.runtime.edge import Edge


def with_routes(entrypoint: type[WorkerEntrypoint], edge: Edge) -> type[WorkerEntrypoint]:
    """A subclass to export as `Default`. The edge gets the requests that it handles, and `entrypoint` all else."""
    own_fetch = getattr(entrypoint, "fetch", lambda: Response("Not found", status=404))

    async def fetch(self: Any, request: Request, *more: object) -> Any:
        if edge.handles(request):
            return await edge.fetch(request, self.env)
        # As Cloudflare does, this passes only as many arguments as the method takes.
        response = relaxed_call(own_fetch, self, request, *more)
        return await response if inspect.isawaitable(response) else response

    return type("Default", (entrypoint,), {"fetch": fetch})
