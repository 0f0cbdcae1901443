"""The lab's Worker. POST /edge calls one of the Edge's methods, as an app's own code would.

POST /commit commits the mutations that a Python expression gives in the app's module.
POST /break makes the next call to an object throw, "before" or "after" it has done its work.
"""

import json

from workers import Response, WorkerEntrypoint

import app as module
from app import app
from durable import CommitRejected, Quota, Unavailable, runtime

edge = runtime.Edge(app, authenticate=runtime.hs256())
breaks = []


class Default(WorkerEntrypoint):
    async def fetch(self, request):
        if request.url.endswith("/edge"):
            method, *arguments = json.loads(await request.text())
            arguments = [Quota(**each) if isinstance(each, dict) else each for each in arguments]
            return Response(json.dumps(await getattr(edge, method)(self.env, *arguments)))
        if request.url.endswith("/break"):
            breaks.append(await request.text())
            return Response("")
        if request.url.endswith("/commit"):
            partition, key, source = json.loads(await request.text())
            try:
                return Response(json.dumps(await edge.commit(self.env, partition, key, eval(source, vars(module)))))
            except (CommitRejected, Unavailable) as error:
                return Response(json.dumps(getattr(error, "code", "unavailable")))
        return await edge.fetch(request, self.env)


class Partition(runtime.PartitionObject):
    app = app

    async def fetch(self, request):
        when = breaks.pop() if breaks else None
        response = None if when == "before" else await super().fetch(request)
        if when:
            raise RuntimeError("Durable Object reset because its code was updated.")
        return response
