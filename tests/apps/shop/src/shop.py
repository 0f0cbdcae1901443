import sqlite3
from urllib.parse import urlsplit

from workers import DurableObject, Response, WorkerEntrypoint, WorkflowEntrypoint

sqlite3.connect(":memory:").execute("SELECT random()")


class Counter(DurableObject):
    async def add(self):
        await self.ctx.storage.put("n", count := (await self.ctx.storage.get("n") or 0) + 1)
        return count


class Prices(WorkerEntrypoint):
    async def of(self, name):
        return len(name)


class Flow(WorkflowEntrypoint):
    async def run(self, event, step):
        @step.do("first")
        async def first():
            return "ran"

        @step.do("note", depends=[first])
        async def note(outcome):
            await self.env.CACHE.put("flow", outcome)

        await note()


class Default(WorkerEntrypoint):
    async def fetch(self, request):
        env, (_, route, key) = self.env, urlsplit(request.url).path.split("/")
        routes = {
            "cache": lambda: env.CACHE.get(key),
            "count": lambda: env.COUNTER.getByName(key).add(),
            "price": lambda: env.PRICES.of(key),
            "job": lambda: env.JOBS.send(key),
            "flow": lambda: env.FLOW.create(),
            "product": lambda: env.DB.prepare("SELECT name FROM products").first("name"),
            "session": lambda: env.DB.withSession().prepare("SELECT name FROM products").first("name"),
            "ai": lambda: env.AI.run(key, {}),
        }
        if route == "mail":
            return await env.MAIL.fetch("https://mail.example/")
        return Response(f"{env.GREETING} {await routes[route]()}")

    async def queue(self, batch, *_):
        await self.env.CACHE.put("job", batch.messages[0].body)

    async def scheduled(self, controller, *_):
        await self.env.CACHE.put("cron", controller.cron)
