"""The admin API's listings of what the kit records about a partition."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from durable.partition.admin.direct_reader import DirectReader, no_such_partition
from durable.partition.admin.pages import Narrowed, Page, Seq, next_of
from durable.partition.base.client_records import Clients
from durable.partition.commit.failures import Failures
from durable.storage import inspection
from durable.storage.database import NotUpgraded
from durable.storage.listing import Listing, Wanted
from durable.storage.store import Store


class OfCommit(msgspec.Struct, forbid_unknown_fields=True):
    """Names a pushed commit."""

    client: str
    commit: str


async def with_sizes(store: Store, listing: Listing, wanted: Wanted) -> list[dict[str, Any]]:
    """Partitions, whose `blob_bytes` is None in a database that is not upgraded."""
    try:
        results = await store.run(listing.statements(wanted))
    except NotUpgraded:
        results = await store.run(inspection.before_upgrade(listing).statements(wanted))
    return listing.parse(wanted, results)[0]


class Listings:
    """Answers an operator's questions about the partition."""

    def __init__(
        self,
        reader: DirectReader,
        failures: Failures,
        clients: Clients,
        cursors: Callable[[], Mapping[str, int | None]],
    ) -> None:
        """`cursors` gives those of the clients that have a socket open."""
        self._reader = reader
        self._failures = failures
        self._clients = clients
        self._cursors = cursors

    async def status(self) -> dict[str, Any]:
        reader = self._reader
        await reader.database()
        found = await with_sizes(reader.store, inspection.PARTITION, Wanted(1))
        if not found and await reader.placement.follow():
            found = await with_sizes(reader.store, inspection.PARTITION, Wanted(1))
        if not found:
            raise no_such_partition()
        return {**found[0], "database": reader.placement.name, "connected": len(self._cursors())}

    async def page(self, listing: Listing, page: Narrowed) -> dict[str, Any]:
        wanted = page.wanted(listing)
        head, results = await self._reader.read(listing.statements(wanted))
        items, position = listing.parse(wanted, results)
        return {"items": items, "next": next_of(listing, position), "seq": head.seq}

    async def clients(self, page: Narrowed) -> object:
        await self._clients.save_parked_cursors()
        found, live = await self.page(inspection.CLIENTS, page), self._cursors()
        for item in found["items"]:
            acked = live.get(item["client_id"])
            cursor = item["cursor"] = item["cursor"] if acked is None else acked
            item["lag"] = None if cursor is None else found["seq"] - cursor
            item["connected"] = item["client_id"] in live
            item["subscriptions"] = item["subscriptions"] and msgspec.json.decode(item["subscriptions"])
        return found

    async def failures(self, page: Page) -> object:
        """It asks D1 only when there are none, since D1 may be what fails."""
        start, found = page.position(0, Seq), self._failures.listing()
        if not found:
            await self._reader.read([])
        end = start + page.limit
        return {"items": found[start:end], "next": str(end) if end < len(found) else None}

    async def result(self, asked: OfCommit) -> object:
        wanted = Wanted(1, filters={"client_id": asked.client, "commit_id": asked.commit})
        _, results = await self._reader.read(inspection.RESULT.statements(wanted)[:1])
        return {"items": inspection.RESULT.parse(wanted, results)[0], "next": None}
