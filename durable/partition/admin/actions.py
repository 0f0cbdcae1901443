"""The admin API's actions on one partition, by name."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec

from durable.partition.admin.deleter import Deleter
from durable.partition.admin.direct_reader import Shelf
from durable.partition.admin.exporter import Exporter, Wanted
from durable.partition.admin.importer import Begin, Chunk, Finish, Importer
from durable.partition.admin.listings import Inspector, OfCommit, OfRow, Page
from durable.partition.base.activity import Activity
from durable.protocol.errors import invalid

MSGPACK = "application/msgpack"
PRUNE_STEPS = 10


class Nothing(msgspec.Struct, forbid_unknown_fields=True):
    pass


class Retry(msgspec.Struct, forbid_unknown_fields=True):
    seq: int
    key: str


class Revoke(msgspec.Struct, forbid_unknown_fields=True):
    actor: str


class Controls(NamedTuple):
    """What only the partition itself can do."""

    retry: Callable[[int, str], Awaitable[bool]]
    revoke: Callable[[str], Awaitable[int]]
    prune: Callable[[], Awaitable[bool]]
    rotate: Callable[[], Awaitable[str]]


class Desk(NamedTuple):
    shelf: Shelf
    inspector: Inspector
    exporter: Exporter
    importer: Importer
    deleter: Deleter
    activity: Activity
    controls: Controls

    async def serve(self, name: str, body: bytes | bytearray, *, binary: bool) -> bytes:
        """Takes and returns msgpack if `binary`, and else JSON."""
        action, codec = ACTIONS[name], msgspec.msgpack if binary else msgspec.json
        try:
            asked = codec.decode(body, type=action.params, strict=False) if body else msgspec.convert({}, action.params)
        except msgspec.DecodeError as error:
            raise invalid(f"the parameters are not valid: {error}") from None
        return bytes(codec.encode(await action.run(self, asked)))


class Action(NamedTuple):
    method: str
    params: type[msgspec.Struct]
    run: Callable[[Desk, Any], Awaitable[object]]


async def _status(desk: Desk, _: Nothing) -> object:
    return {**await desk.inspector.status(), "activity": desk.activity.series()}


async def _retry(desk: Desk, asked: Retry) -> object:
    await desk.shelf.read([])
    return {"retried": 0 < asked.seq < 2**53 and await desk.controls.retry(asked.seq, asked.key)}


async def _revoke(desk: Desk, asked: Revoke) -> object:
    await desk.shelf.read([])
    return {"leases": await desk.controls.revoke(asked.actor)}


async def _prune(desk: Desk, _: Nothing) -> object:
    await desk.shelf.read([])
    for _step in range(PRUNE_STEPS):
        if not (more := await desk.controls.prune()):
            break
    return {"done": not more, "horizon": (await desk.shelf.read([]))[0].horizon}


async def _rotate(desk: Desk, _: Nothing) -> object:
    await desk.shelf.read([])
    return {"epoch": await desk.controls.rotate()}


ACTIONS = {
    "status": Action("GET", Nothing, _status),
    "clients": Action("GET", Page, lambda desk, page: desk.inspector.clients(page)),
    "commits": Action("GET", Page, lambda desk, page: desk.inspector.commits(page)),
    "rejections": Action("GET", Page, lambda desk, page: desk.inspector.rejections(page)),
    "failures": Action("GET", Page, lambda desk, page: desk.inspector.failures(page)),
    "reactions": Action("GET", Page, lambda desk, page: desk.inspector.reactions(page)),
    "result": Action("GET", OfCommit, lambda desk, asked: desk.inspector.result(asked)),
    "history": Action("GET", OfRow, lambda desk, asked: desk.inspector.history(asked)),
    "retry": Action("POST", Retry, _retry),
    "revoke": Action("POST", Revoke, _revoke),
    "prune": Action("POST", Nothing, _prune),
    "rotate": Action("POST", Nothing, _rotate),
    "delete": Action("POST", Nothing, lambda desk, _: desk.deleter.delete()),
    "export/mark": Action("POST", Nothing, lambda desk, _: desk.exporter.mark()),
    "export/rows": Action("POST", Wanted, lambda desk, wanted: desk.exporter.rows(wanted)),
    "export/changes": Action("POST", Wanted, lambda desk, wanted: desk.exporter.changes(wanted)),
    "export/records": Action("POST", Wanted, lambda desk, wanted: desk.exporter.records(wanted)),
    "import/begin": Action("POST", Begin, lambda desk, asked: desk.importer.begin(asked)),
    "import/load": Action("POST", Chunk, lambda desk, chunk: desk.importer.load(chunk)),
    "import/finish": Action("POST", Finish, lambda desk, asked: desk.importer.finish(asked)),
}
