"""The admin API's actions on one partition, by name."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec

from durable.limits import MIB
from durable.partition.admin.deleter import Deleter
from durable.partition.admin.direct_reader import DirectReader
from durable.partition.admin.exporter import Exporter, Wanted
from durable.partition.admin.importer import Begin, Chunk, Finish, Importer
from durable.partition.admin.listings import Listings, OfCommit, OfRow, Page
from durable.partition.admin.loader import Batch, Loader
from durable.partition.base.activity import Activity
from durable.partition.jobs.recount import Recount
from durable.partition.memory.reservation import WorkMemory
from durable.partition.usage.quotas import Quotas
from durable.protocol.errors import invalid
from durable.settings import Quota

PRUNE_STEPS = 10
_LISTING_BYTES, _PAGE_BYTES, _COMMIT_BYTES = 4 * MIB, 16 * MIB, 32 * MIB
"""A page of the log may be one commit of the largest size."""
_BODY_COPIES = 16


class Nothing(msgspec.Struct, forbid_unknown_fields=True):
    """The parameters of an action that takes none."""


class Retry(msgspec.Struct, forbid_unknown_fields=True):
    """Names a reaction to try again."""

    seq: int
    key: str


class Revoke(msgspec.Struct, forbid_unknown_fields=True):
    """Names an actor whose leases end."""

    actor: str


class SetQuota(msgspec.Struct, forbid_unknown_fields=True):
    """The partition's own quota, or None for the app's."""

    quota: Quota | None


class Controls(NamedTuple):
    """What only the partition itself can do."""

    retry: Callable[[int, str], Awaitable[bool]]
    revoke: Callable[[str], Awaitable[int]]
    prune: Callable[[], Awaitable[bool]]
    rotate: Callable[[], Awaitable[str]]
    recount: Recount
    quotas: Quotas
    set_quota: Callable[[Quota | None], None]
    schedules: Callable[[], list[dict[str, object]]]


class AdminActions(NamedTuple):
    """Checks an action's method and parameters, and runs it."""

    reader: DirectReader
    listings: Listings
    exporter: Exporter
    importer: Importer
    loader: Loader
    deleter: Deleter
    activity: Activity
    controls: Controls

    async def serve(self, name: str, body: bytes | bytearray, memory: WorkMemory, *, binary: bool) -> bytes:
        """Takes and returns msgpack if `binary`, and else JSON."""
        action, codec = ACTIONS[name], msgspec.msgpack if binary else msgspec.json
        await memory.reserve(action.memory_bytes + _BODY_COPIES * len(body) if action.memory_bytes else 0)
        try:
            asked = codec.decode(body, type=action.params, strict=False) if body else msgspec.convert({}, action.params)
        except msgspec.DecodeError as error:
            raise invalid(f"the parameters are not valid: {error}") from None
        return bytes(codec.encode(await action.run(self, asked)))


class Action(NamedTuple):
    """One action: its HTTP method, its parameters' type, its function, and the memory that a step of it takes."""

    method: str
    params: type[msgspec.Struct]
    run: Callable[[AdminActions, Any], Awaitable[object]]
    memory_bytes: int = 0
    """0 for one that takes little or reserves its own. It then works in an isolate that is short of memory too."""


async def _status(admin: AdminActions, _: Nothing) -> object:
    quotas = admin.controls.quotas
    about = {"quota": quotas.current, "has_own_quota": quotas.own is not None, "activity": admin.activity.series()}
    return {**await admin.listings.status(), **about}


async def _schedules(admin: AdminActions, _: Page) -> object:
    await admin.reader.read([])
    return {"items": admin.controls.schedules(), "next": None}


async def _set_quota(admin: AdminActions, asked: SetQuota) -> object:
    await admin.reader.read([])
    admin.controls.set_quota(asked.quota)
    return {"quota": admin.controls.quotas.current}


async def _recount(admin: AdminActions, _: Nothing) -> object:
    await admin.reader.read([])
    admin.controls.recount.start_over()
    for _step in range(PRUNE_STEPS):
        if not (more := await admin.controls.recount.step()):
            break
    return {"done": not more}


async def _retry(admin: AdminActions, asked: Retry) -> object:
    await admin.reader.read([])
    return {"retried": 0 < asked.seq < 2**53 and await admin.controls.retry(asked.seq, asked.key)}


async def _revoke(admin: AdminActions, asked: Revoke) -> object:
    await admin.reader.read([])
    return {"leases": await admin.controls.revoke(asked.actor)}


async def _prune(admin: AdminActions, _: Nothing) -> object:
    await admin.reader.read([])
    for _step in range(PRUNE_STEPS):
        if not (more := await admin.controls.prune()):
            break
    return {"done": not more, "horizon": (await admin.reader.read([]))[0].horizon}


async def _rotate(admin: AdminActions, _: Nothing) -> object:
    await admin.reader.read([])
    return {"epoch": await admin.controls.rotate()}


async def _load(admin: AdminActions, batch: Batch) -> object:
    if batch.trial:
        await admin.reader.read([])  # It is not to bring the partition into being.
    return await admin.loader.load(batch)


ACTIONS = {
    "status": Action("GET", Nothing, _status),
    "clients": Action("GET", Page, lambda admin, page: admin.listings.clients(page), _PAGE_BYTES),
    "commits": Action("GET", Page, lambda admin, page: admin.listings.commits(page), _LISTING_BYTES),
    "rejections": Action("GET", Page, lambda admin, page: admin.listings.rejections(page), _LISTING_BYTES),
    "failures": Action("GET", Page, lambda admin, page: admin.listings.failures(page)),
    "reactions": Action("GET", Page, lambda admin, page: admin.listings.reactions(page), _LISTING_BYTES),
    "schedules": Action("GET", Page, _schedules),
    "result": Action("GET", OfCommit, lambda admin, asked: admin.listings.result(asked)),
    "history": Action("GET", OfRow, lambda admin, asked: admin.listings.history(asked), _COMMIT_BYTES),
    "retry": Action("POST", Retry, _retry),
    "revoke": Action("POST", Revoke, _revoke),
    "prune": Action("POST", Nothing, _prune),
    "rotate": Action("POST", Nothing, _rotate),
    "quota": Action("POST", SetQuota, _set_quota),
    "recount": Action("POST", Nothing, _recount),
    "delete": Action("POST", Nothing, lambda admin, _: admin.deleter.delete()),
    "load": Action("POST", Batch, _load),
    "export/mark": Action("POST", Nothing, lambda admin, _: admin.exporter.mark()),
    "export/rows": Action("POST", Wanted, lambda admin, wanted: admin.exporter.rows(wanted), _PAGE_BYTES),
    "export/changes": Action("POST", Wanted, lambda admin, wanted: admin.exporter.changes(wanted), _COMMIT_BYTES),
    "export/records": Action("POST", Wanted, lambda admin, wanted: admin.exporter.records(wanted), _PAGE_BYTES),
    "import/begin": Action("POST", Begin, lambda admin, asked: admin.importer.begin(asked)),
    "import/load": Action("POST", Chunk, lambda admin, chunk: admin.importer.load(chunk), _LISTING_BYTES),
    "import/finish": Action("POST", Finish, lambda admin, asked: admin.importer.finish(asked)),
}
