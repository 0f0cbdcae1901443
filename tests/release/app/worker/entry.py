"""The stations' Worker. Routes under /sample/ read and write what the platform stores, past the kit.

The clock stands still at a time that the tests set, far in the future. So nothing in a sample expires, whatever the
date, and an alarm rings only when a test asks for it.
"""

import json
from base64 import b64decode, b64encode
from urllib.parse import unquote

import js
from pyodide.ffi import to_js
from workers import Response, WorkerEntrypoint

from app import Member, app, delivered, members, sealed
from durable import Copy, Delete, Put, runtime

CALL_HEADER = "x-durable-call"
edge = runtime.Edge(app, authenticate=runtime.hs256())
calls = []
cut_off = {"loads_left": None}


def text(data):
    return b64encode(data.to_bytes() if hasattr(data, "to_bytes") else bytes(data)).decode()


class Default(WorkerEntrypoint):
    async def fetch(self, request):
        _, is_sample, path = request.url.partition("/sample/")
        if path.startswith("object/"):
            return await self.env.PARTITION.getByName(unquote(path.split("/")[1])).fetch(request)
        if is_sample:
            return Response(json.dumps(await getattr(self, f"_{path}")(*json.loads(await request.text()))))
        if "/admin/import/load" in request.url and cut_off["loads_left"] is not None:
            cut_off["loads_left"] -= 1
            if cut_off["loads_left"] < 0:
                await request.bytes()
                return Response("cut off", status=400)
        return await edge.fetch(request, self.env)

    async def _clock(self, now):
        if not hasattr(js, "sampleClock"):
            js.sampleClock = js.Object.new()
            js.Date.now = js.Reflect.get.bind(None, js.sampleClock, "now")
        js.sampleClock.now = js.Number(str(now))

    async def _sql(self, *statements):
        results = await self.env.DB.batch([self.env.DB.prepare(statement) for statement in statements])
        return [[list(row.values()) for row in result["results"]] for result in results]

    async def _read_bucket(self):
        bucket = self.env.BUCKET
        keys = [each.key for each in (await bucket.list()).objects]
        return {key: text(await (await bucket.get(key)).arrayBuffer()) for key in keys}

    async def _write_bucket(self, objects):
        for key in await self._read_bucket():
            await self.env.BUCKET.delete(key)
        for key, data in objects.items():
            await self.env.BUCKET.put(key, to_js(b64decode(data)))

    async def _edge(self, method, *arguments):
        return await getattr(edge, method)(self.env, *arguments)

    async def _server_write(self, partition):
        mutations = [
            Put(members, Member("ann", "north"), if_absent=True),
            Put(members, Member("bob", "north"), if_version=0),
            Delete(members, "nobody"),
            Copy(sealed, {"region": "north"}, id_prefix="copy/", values={"region": "south"}, limit=7),
        ]
        return await edge.commit(self.env, partition, "set-up", mutations)

    async def _cut_off_import(self, after_loads):
        cut_off["loads_left"] = after_loads

    async def _take(self, name):
        """What has been noted since the last time."""
        noted = {"calls": calls, "delivered": delivered}[name]
        taken, noted[:] = noted[:], []
        return taken


class Partition(runtime.PartitionObject):
    app = app

    async def fetch(self, request):
        raw = request.js_object
        if raw.headers.has(CALL_HEADER):
            calls.append([raw.headers.get(CALL_HEADER), text(await raw.clone().arrayBuffer())])
            return await super().fetch(request)
        state, action = self.ctx._ctx, request.url.rpartition("/")[2]
        if action == "socket":
            client, server = js.Object.values(js.WebSocketPair.new())
            state.acceptWebSocket(server, to_js(json.loads(raw.headers.get("x-tags"))))
            server.serializeAttachment(to_js(b64decode(raw.headers.get("x-attachment"))))
            return js.Response.new(None, status=101, webSocket=client)
        if action == "ring":
            await self.alarm()
        if action == "write":
            values = json.loads(await request.text())
            await state.storage.deleteAll()
            for key, data in values.items():
                state.storage.kv.put(key, to_js(b64decode(data)))
        storage = {key: text(value) for key, value in js.Array.from_(state.storage.kv.list())}
        sockets = [[list(state.getTags(each)), text(each.deserializeAttachment())] for each in state.getWebSockets()]
        return Response(json.dumps({"storage": storage, "sockets": sockets}))
