"""The lab's Worker. POST /edge calls one of the Edge's methods, as an app's own code would."""

import json

from workers import Response, WorkerEntrypoint

from app import app
from durable import runtime

edge = runtime.Edge(app, authenticate=runtime.hs256())


class Default(WorkerEntrypoint):
    async def fetch(self, request):
        if request.url.endswith("/edge"):
            method, *arguments = json.loads(await request.text())
            return Response(json.dumps(await getattr(edge, method)(self.env, *arguments)))
        return await edge.fetch(request, self.env)


class Partition(runtime.PartitionObject):
    app = app
