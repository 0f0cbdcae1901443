"""Serving a check's calls. Each takes some steps, and gives the faults found and the place at which to go on."""

import asyncio
from functools import partial
from typing import Any

import msgspec

from durable.app import App
from durable.partition.admin.check.findings import LISTED_FAULTS, Checking
from durable.partition.admin.check.log import LogCheck
from durable.partition.admin.check.rows import check_entries, check_rows, key_after
from durable.partition.admin.check.size import Count, check_blob_sizes, check_size
from durable.partition.admin.direct_reader import DirectReader, conflict
from durable.partition.admin.row_set import SET_BYTES
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.jobs.recount import Recount
from durable.partition.memory.account import Account
from durable.partition.memory.reservation import WorkMemory
from durable.protocol.errors import invalid
from durable.storage import checking
from durable.storage.bucket import Bucket

STEPS_PER_CALL = 8
RECOUNT_STEPS = 10
_BAD_PLACE = "`after` must be the `next` of the call before"


class CheckFrom(msgspec.Struct, forbid_unknown_fields=True):
    """The first call has no `after`."""

    after: str = ""


class _Place(msgspec.Struct):
    """How far a check has got. The caller holds it."""

    id: str
    epoch: str
    version: int
    part: int = 0
    after: Any = None


class Checker:
    """It goes through the log, each table, each search index, and the sizes."""

    def __init__(
        self,
        app: App,
        host: Host,
        account: Account,
        ledger: Ledger,
        reader: DirectReader,
        bucket: Bucket,
        recount: Recount,
    ) -> None:
        self._app = app
        self._host = host
        self._ledger = ledger
        self._reader = reader
        self._bucket = bucket
        self._recount = recount
        tables = app.schema.tables
        self._parts = [
            ("log", ""),
            *(("rows", name) for name in tables),
            *(("entries", name) for name, table in tables.items() if table.search),
            *((part, "") for part in ("recount", "size", "blobs")),
        ]
        self._turn = asyncio.Lock()
        self._log: LogCheck | None = None
        self._record_size = account.cache(self._drop_log)

    async def check(self, asked: CheckFrom, memory: WorkMemory, *, fixes: bool) -> object:
        async with self._turn:
            head, (names,) = await self._reader.read([checking.NAMES])
            version, partition = self._app.schema.version, self._ledger.store.partition
            if head.database_version != version:
                raise conflict("the database is migrated for newer code; deploy that first")
            reader = PinnedReader(self._ledger, head)
            run = Checking(self._app, reader, self._bucket, partition, memory, fixes, {name for (name,) in names})
            try:
                place = (
                    msgspec.json.decode(asked.after, type=_Place)
                    if asked.after
                    else _Place(self._host.token(), head.epoch, version)
                )
                if (place.epoch, place.version) != (head.epoch, version):
                    raise conflict("the partition was reset or migrated during the check; run it again")
                for _ in range(STEPS_PER_CALL):
                    if 0 <= place.part < len(self._parts) and len(run.faults) < LISTED_FAULTS // 2:
                        place.after = await memory.run_aside(partial(self._step, run, place))
                        place.part += place.after is None
            except msgspec.DecodeError:
                raise invalid(_BAD_PLACE) from None
            if is_done := not 0 <= place.part < len(self._parts):
                self._drop_log()
            following = None if is_done else msgspec.json.encode(place).decode()
            return {"faults": run.faults, "unlisted": run.unlisted, "checked": run.checked, "next": following}

    def _drop_log(self) -> None:
        self._log = None
        self._record_size(0)

    async def _step(self, run: Checking, place: _Place) -> object:
        """Returns where to go on in this part, or None at its end."""
        (part, name), log = self._parts[place.part], self._log if self._log and self._log.id == place.id else None
        if part == "log":
            if log is None or place.after != log.next_seq:  # As after an eviction, or a lost reply.
                log = self._log = LogCheck(place.id, run.reader.head.seq)
                self._record_size(SET_BYTES)
            return await log.step(run)
        if part == "rows":
            table = self._app.schema.tables[name]
            rows = await check_rows(run, table, msgspec.convert(place.after, list[Any] | None))
            if log is not None:
                await log.check_known(run, table, rows)
            return key_after(rows) if rows else None
        if part == "entries":
            return await check_entries(run, self._app.schema.tables[name], msgspec.convert(place.after or 0, int))
        if part == "recount":  # Until one that is due has run, as after an import, the size is not claimed to be right.
            return True if self._recount.is_due(run.reader.head) and await self._recount.step() else None
        if part == "blobs":
            return await check_blob_sizes(run, msgspec.convert(place.after or "", str))
        faults = len(run.faults)
        count = await check_size(run, msgspec.convert(place.after, Count | None))
        if run.fixes and len(run.faults) > faults:
            await self._recount.run(RECOUNT_STEPS)
        return count and msgspec.to_builtins(count)
