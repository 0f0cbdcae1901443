"""The admin API's listings. Each has `items`, and `next` to pass as `after` for the following page."""

from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Annotated, Any

import msgspec

from durable.app import App
from durable.partition.admin.direct_reader import DirectReader, no_such_partition
from durable.partition.commit.failures import Failures
from durable.protocol.binary import MAX_SAFE_INTEGER
from durable.protocol.errors import SyncError, invalid
from durable.protocol.responses import Change
from durable.protocol.rows import Value
from durable.schema.table import Table
from durable.storage import commits, inspection
from durable.storage.database import NotUpgraded, Param, to_json
from durable.storage.inspection import Listing
from durable.storage.rows import READ_BYTES
from durable.storage.store import Store

SHOWN_CHARACTERS = 500


class Page(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Names one page of a listing."""

    after: str = ""
    limit: Annotated[int, msgspec.Meta(ge=1, le=500)] = 50

    def position(self, start: Any, kind: Any) -> Any:
        try:
            return msgspec.json.decode(self.after, type=kind) if self.after else start
        except msgspec.DecodeError:
            raise invalid("`after` must be the `next` of the page before") from None


class OfRow(Page):
    """Names one page of a row's history."""

    table: str
    row: str


class OfCommit(msgspec.Struct, forbid_unknown_fields=True):
    """Names a pushed commit."""

    client: str
    commit: str


_Seq = Annotated[int, msgspec.Meta(ge=0, le=MAX_SAFE_INTEGER)]


async def with_sizes(store: Store, listing: Listing, *params: Param) -> list[dict[str, Any]]:
    """Partitions, whose `blob_bytes` is None in a database that is not upgraded."""
    try:
        (found,) = await store.run([listing.statement(*params)])
    except NotUpgraded:
        (found,) = await store.run([listing.before_upgrade().statement(*params)])
    return listing.parse(found)


class Listings:
    """Answers an operator's questions about the partition."""

    def __init__(
        self, app: App, reader: DirectReader, failures: Failures, cursors: Callable[[], Mapping[str, int | None]]
    ) -> None:
        """`cursors` gives those of the clients that have a socket open."""
        self._app = app
        self._reader = reader
        self._failures = failures
        self._cursors = cursors

    async def status(self) -> dict[str, Any]:
        database = await self._reader.database()
        found = await with_sizes(self._reader.store, inspection.PARTITION)
        if not found:
            raise no_such_partition()
        return {**found[0], "database": database, "connected": len(self._cursors())}

    async def clients(self, page: Page) -> object:
        head, (found,) = await self._reader.read([inspection.CLIENTS.statement(page.after, page.limit)])
        items, live = inspection.CLIENTS.parse(found), self._cursors()
        for item in items:
            acked = live.get(item["client_id"])
            cursor = item["cursor"] = item["cursor"] if acked is None else acked
            item["lag"] = None if cursor is None else head.seq - cursor
            item["connected"] = item["client_id"] in live
            item["subscriptions"] = item["subscriptions"] and msgspec.json.decode(item["subscriptions"])
        return {"items": items, "next": items[-1]["client_id"] if len(items) == page.limit else None}

    async def commits(self, page: Page) -> object:
        return await self._list(inspection.COMMITS, page, page.position(MAX_SAFE_INTEGER, _Seq), "seq")

    async def rejections(self, page: Page) -> object:
        after = to_json(page.position((MAX_SAFE_INTEGER, "", ""), tuple[_Seq, str, str]))
        return await self._list(inspection.REJECTIONS, page, after, "created_at", "client_id", "commit_id")

    async def reactions(self, page: Page) -> object:
        after = to_json(page.position((MAX_SAFE_INTEGER, ""), tuple[_Seq, str]))
        return await self._list(inspection.REACTIONS, page, after, "seq", "key")

    async def failures(self, page: Page) -> object:
        """It asks D1 only when there are none, since D1 may be what fails."""
        start, found = page.position(0, _Seq), self._failures.listing()
        if not found:
            await self._reader.read([])
        end = start + page.limit
        return {"items": found[start:end], "next": str(end) if end < len(found) else None}

    async def result(self, asked: OfCommit) -> object:
        _, (found,) = await self._reader.read([inspection.RESULT.statement(asked.client, asked.commit)])
        return {"items": inspection.RESULT.parse(found), "next": None}

    async def history(self, asked: OfRow) -> object:
        """Newest first. A page may be empty and still have a `next`, since each searches only so far."""
        table = self._app.schema.tables.get(asked.table)
        if table is None:
            raise SyncError("sync.unknown_table", "the server has no such table")
        head, _ = await self._reader.read([])
        before = min(asked.position(MAX_SAFE_INTEGER, _Seq), head.seq + 1)
        _, (records,) = await self._reader.read([inspection.MENTIONS.statement(before, asked.row, asked.limit)])
        found = inspection.MENTIONS.parse(records)
        fitting = found[: max(1, sum(total <= READ_BYTES for total in accumulate(each["size"] for each in found)))]
        head, results = await self._reader.read([commits.between(each["seq"] - 1, each["seq"]) for each in fitting])
        items = [
            {
                **{key: about[key] for key in ("seq", "client_id", "commit_id")},
                "created_at": entry.frame.created_at_ms,
                "actor": entry.frame.actor_id,
                **self._change(table, change, entry.schema_version),
            }
            for about, parts in zip(fitting, results, strict=True)
            for entry in commits.parse_parts(parts)
            for change in reversed(entry.frame.changes)
            if change.row_id == asked.row and entry.frame.tables[change.table_index] == table.name
        ]
        cut = len(fitting) < len(found) or len(found) == asked.limit
        reached = fitting[-1]["seq"] if cut else before - inspection.HISTORY_COMMITS
        return {"items": items, "next": str(reached) if reached > head.horizon + 1 else None}

    def _change(self, table: Table[Any], change: Change, version: int) -> dict[str, object]:
        row = None
        if change.row is not None and self._app.schema.serves(version):
            codec = table.layout(version).codec
            row = {column.name: _shown(v) for column, v in zip(codec.columns, codec.decode(change.row), strict=True)}
        return {"op": change.op, "version": change.row_version, "scopes": change.scopes, "row": row}

    async def _list(self, listing: Listing, page: Page, after: int | bytes, *key: str) -> object:
        _, (found,) = await self._reader.read([listing.statement(after, page.limit)])
        items = listing.parse(found)
        if len(items) < page.limit:
            return {"items": items, "next": None}
        last = [items[-1][name] for name in key]
        return {"items": items, "next": to_json(last if len(last) > 1 else last[0]).decode()}


def _shown(value: Value) -> object:
    if isinstance(value, bytes):
        return f"({len(value)} bytes)"
    return value[:SHOWN_CHARACTERS] + "…" if isinstance(value, str) and len(value) > SHOWN_CHARACTERS else value
