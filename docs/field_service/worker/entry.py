"""What wrangler deploys: the stateless Worker, and the Durable Object behind it."""

import hmac
from datetime import datetime
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlsplit

import msgspec
from workers import Request, Response, WorkerEntrypoint

from app import app
from auth import authenticate
from billing import Payment, billed, mark_paid
from durable import Unavailable, runtime

MAX_PAYMENT_BYTES = 4096

edge = runtime.Edge(app, authenticate=authenticate)


class Report(msgspec.Struct):
    since: Annotated[datetime, msgspec.Meta(tz=True)]
    after: str | None = None


class Default(WorkerEntrypoint):
    async def fetch(self, request: Request) -> Any:
        try:
            match request.method, urlsplit(request.url).path:
                case "POST", "/webhooks/payment":
                    return await payment(request, self.env)
                case "GET", "/report":
                    return await report(request, self.env)
        except Unavailable:
            return Response("Try again", status=503)
        except ValueError as error:
            return Response(str(error), status=400)
        return await edge.fetch(request, self.env)


async def payment(request: Request, env: Any) -> Response:
    if not bears(request, env, "PAYMENT_SECRET"):
        return Response("Forbidden", status=403)
    if not 0 < int(request.headers.get("content-length") or 0) <= MAX_PAYMENT_BYTES:
        return Response("The body needs a length of at most 4096 bytes", status=413)
    paid = msgspec.json.decode(await request.text(), type=Payment)
    is_known = await mark_paid(edge.partition(env, paid.company, actor="payments"), paid)
    return Response("Marked" if is_known else "There is no such invoice", status=200 if is_known else 404)


async def report(request: Request, env: Any) -> Response:
    """What each company has billed, for the owner of the service."""
    if not bears(request, env, "OWNER_SECRET"):
        return Response("Forbidden", status=403)
    asked = msgspec.convert(dict(parse_qsl(urlsplit(request.url).query)), Report)
    page = await edge.each_partition(env, lambda company: billed(company, asked.since), after=asked.after)
    found = {"billed": page.results, "failed": list(page.failures), "next": page.next}
    return Response(msgspec.json.encode(found).decode(), headers={"content-type": "application/json"})


def bears(request: Request, env: Any, variable: str) -> bool:
    secret, given = getattr(env, variable, None), runtime.bearer_token(request) or ""
    return bool(secret) and hmac.compare_digest(given.encode(), str(secret).encode())


class Partition(runtime.PartitionObject):
    app = app
