"""The admin API's actions on one partition, by name."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import msgspec

from durable.limits import MIB
from durable.partition.admin.check.checker import Checker, CheckFrom
from durable.partition.admin.controls import Controls, Retry, Revoke, SetQuota, Suspend
from durable.partition.admin.deleter import Deleter
from durable.partition.admin.direct_reader import DirectReader
from durable.partition.admin.exporter import Exporter, Wanted
from durable.partition.admin.importer import Begin, Chunk, Finish, Importer
from durable.partition.admin.listings import Listings, OfCommit
from durable.partition.admin.loader import Batch, Loader
from durable.partition.admin.move.mover import Mover, MoveTo
from durable.partition.admin.pages import Narrowed, Page
from durable.partition.admin.row_browser import OfRow, OfSeq, OfTable, RowBrowser
from durable.partition.admin.undo.selection import Asked, Selection
from durable.partition.admin.undo.undo import Undo
from durable.partition.base.activity import Activity
from durable.partition.memory.reservation import WorkMemory
from durable.protocol.errors import invalid
from durable.storage import inspection
from durable.storage.listing import Listing

_LISTING_BYTES, _PAGE_BYTES, _COMMIT_BYTES = 4 * MIB, 16 * MIB, 32 * MIB
"""A page of the log may be one commit of the largest size."""
_BODY_COPIES = 16

Effect = Literal["reads", "changes", "changes in steps"]


class Nothing(msgspec.Struct, forbid_unknown_fields=True):
    """The parameters of an action that takes none."""


class AdminActions(NamedTuple):
    """Checks an action's parameters, and runs it."""

    reader: DirectReader
    listings: Listings
    browser: RowBrowser
    exporter: Exporter
    importer: Importer
    loader: Loader
    deleter: Deleter
    mover: Mover
    undo: Undo
    checker: Checker
    activity: Activity
    controls: Controls
    schedules: Callable[[], list[dict[str, object]]]

    async def serve(self, name: str, body: bytes | bytearray, memory: WorkMemory, *, binary: bool) -> bytes:
        """Takes and returns msgpack if `binary`, and else JSON."""
        action, codec = ACTIONS[name], msgspec.msgpack if binary else msgspec.json
        await memory.reserve(action.memory_bytes + _BODY_COPIES * len(body) if action.memory_bytes else 0)
        try:
            asked = codec.decode(body, type=action.params, strict=False) if body else msgspec.convert({}, action.params)
        except msgspec.DecodeError as error:
            raise invalid(f"the parameters are not valid: {error}") from None
        return bytes(codec.encode(await action.run(self, asked, memory)))


class Action(NamedTuple):
    """One action: its HTTP method, its parameters' type, its function, and the memory that a step of it takes."""

    method: str
    effect: Effect
    params: type[msgspec.Struct]
    run: Callable[[AdminActions, Any, WorkMemory], Awaitable[object]]
    memory_bytes: int = 0
    """0 for one that takes little or reserves its own. It then works in an isolate that is short of memory too."""


async def _status(admin: AdminActions, *_: object) -> object:
    quotas, found = admin.controls.quotas, await admin.listings.status()
    about = {"quota": quotas.current, "has_own_quota": quotas.own is not None, "activity": admin.activity.series()}
    jobs = {"move": admin.mover.progress, "undo": admin.undo.unfinished}
    if (suspended := admin.controls.suspensions.current).partition is not None and found["state"] == "ready":
        found["state"] = "suspended"
    return {**found, **about, **jobs, "suspended": suspended}


async def _schedules(admin: AdminActions, *_: object) -> object:
    await admin.reader.read([])
    return {"items": admin.schedules(), "next": None}


async def _load(admin: AdminActions, batch: Batch, _: WorkMemory) -> object:
    if batch.trial:
        await admin.reader.read([])  # It is not to bring the partition into being.
    return await admin.loader.load(batch)


async def _begin_import(admin: AdminActions, asked: Begin, _: WorkMemory) -> object:
    await admin.mover.rule_out()
    return await admin.importer.begin(asked)


def _listing(listing: Listing) -> Action:
    return _get(Narrowed, lambda admin, page, _: admin.listings.page(listing, page), _LISTING_BYTES)


def _browsing(params: type[msgspec.Struct], read: Callable[[RowBrowser, Any, WorkMemory], Awaitable[object]]) -> Action:
    return _get(params, lambda admin, asked, memory: memory.run(lambda: read(admin.browser, asked, memory)))


_get = partial(Action, "GET", "reads")
_export = partial(Action, "POST", "reads")
_change = partial(Action, "POST", "changes")
_step = partial(Action, "POST", "changes in steps")

ACTIONS = {
    "status": _get(Nothing, _status),
    "clients": _get(Narrowed, lambda admin, page, _: admin.listings.clients(page), _PAGE_BYTES),
    "actors": _listing(inspection.ACTORS),
    "commits": _listing(inspection.COMMITS),
    "rejections": _listing(inspection.REJECTIONS),
    "results": _listing(inspection.RESULTS),
    "reactions": _listing(inspection.REACTIONS),
    "failures": _get(Page, lambda admin, page, _: admin.listings.failures(page)),
    "schedules": _get(Page, _schedules),
    "result": _get(OfCommit, lambda admin, asked, _: admin.listings.result(asked)),
    "rows": _browsing(OfTable, RowBrowser.rows),
    "history": _browsing(OfRow, RowBrowser.history),
    "changes": _browsing(OfSeq, RowBrowser.changes),
    "check": _get(CheckFrom, lambda admin, asked, memory: admin.checker.check(asked, memory, fixes=False)),
    "check/fix": _step(CheckFrom, lambda admin, asked, memory: admin.checker.check(asked, memory, fixes=True)),
    "undo/preview": _get(Asked, lambda admin, asked, memory: admin.undo.preview(asked, memory)),
    "undo": _step(Selection, lambda admin, selection, memory: admin.undo.run(selection, memory)),
    "move": _step(MoveTo, lambda admin, asked, _: admin.mover.move(asked)),
    "move/cancel": _step(Nothing, lambda admin, *_: admin.mover.cancel()),
    "suspend": _change(Suspend, lambda admin, asked, _: admin.controls.suspend(asked)),
    "resume": _change(Suspend, lambda admin, asked, _: admin.controls.resume(asked)),
    "retry": _change(Retry, lambda admin, asked, _: admin.controls.retry(asked)),
    "revoke": _change(Revoke, lambda admin, asked, _: admin.controls.revoke(asked)),
    "rotate": _change(Nothing, lambda admin, *_: admin.controls.rotate()),
    "quota": _change(SetQuota, lambda admin, asked, _: admin.controls.set_quota(asked)),
    "prune": _step(Nothing, lambda admin, *_: admin.controls.prune()),
    "recount": _step(Nothing, lambda admin, *_: admin.controls.recount()),
    "delete": _step(Nothing, lambda admin, *_: admin.deleter.delete()),
    "load": _step(Batch, _load),
    "export/mark": _export(Nothing, lambda admin, *_: admin.exporter.mark()),
    "export/rows": _export(Wanted, lambda admin, wanted, _: admin.exporter.rows(wanted), _PAGE_BYTES),
    "export/changes": _export(Wanted, lambda admin, wanted, _: admin.exporter.changes(wanted), _COMMIT_BYTES),
    "export/records": _export(Wanted, lambda admin, wanted, _: admin.exporter.records(wanted), _PAGE_BYTES),
    "import/begin": _step(Begin, _begin_import),
    "import/load": _step(Chunk, lambda admin, chunk, _: admin.importer.load(chunk), _LISTING_BYTES),
    "import/finish": _step(Finish, lambda admin, asked, _: admin.importer.finish(asked)),
}
