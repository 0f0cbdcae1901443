"""The admin API's reads of whole databases. The Worker makes them, since no one object can."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import msgspec

from durable.errors import Unavailable
from durable.partition.admin.listings import with_sizes
from durable.partition.admin.pages import Narrowed, next_of
from durable.partition.admin.row_browser import filters_of
from durable.partition.base.host import Databases
from durable.protocol.errors import RETRY_LATER, SyncError, invalid
from durable.schema.schema import Schema
from durable.schema.shape import TableShape
from durable.storage import inspection, transfer
from durable.storage.store import Store

T = TypeVar("T")


async def _ask_all(
    schema: Schema, databases: Databases, partition: str, ask: Callable[[Store], Awaitable[T]]
) -> dict[str, T]:
    found = {}
    for name, database in databases.bound.items():
        try:
            found[name] = await ask(Store(database, schema, partition))
        except Unavailable as error:
            raise SyncError(RETRY_LATER, f"{name}: {error}") from None
    return found


async def describe(schema: Schema, databases: Databases) -> object:
    indexes = await _ask_all(schema, databases, "", lambda store: store.run([transfer.UNIQUE_INDEXES]))
    return {
        "version": schema.version,
        "floor": schema.floor,
        "tables": list(map(TableShape.of, schema.tables.values())),
        "unique_indexes": {name: [record[0] for record in found] for name, (found,) in indexes.items()},
        "records": {kind: kept.key for kind, kept in transfer.KEPT.items()},
        "filters": {name: list(filters_of(table)) for name, table in schema.tables.items()},
    }


async def names(schema: Schema, databases: Databases, after: str, limit: int) -> list[str]:
    """Of the partitions in all the databases, in order. Raises Unavailable."""
    stores = [Store(database, schema, after) for database in databases.bound.values()]
    found = {record[0] for store in stores for record in (await store.run([inspection.names(limit)]))[0]}
    return sorted(found)[:limit]


async def partitions(
    schema: Schema, databases: Databases, params: dict[str, str], suspended: Sequence[str] = ()
) -> object:
    listing, only = inspection.PARTITIONS, params.pop("database", None)
    if only not in (None, *databases.bound):
        raise invalid(f"there is no database {only}; the server has {', '.join(databases.bound)}")
    try:
        page = msgspec.convert(params, Narrowed, strict=False)
    except msgspec.ValidationError as error:
        raise invalid(f"the parameters are not valid: {error}") from None
    if not page.order and (page.search or page.state):
        page.order = "name"  # Then no database stops its search early.
    wanted, asked = (
        page.wanted(listing)._replace(marked=suspended),
        {name: each for name, each in databases.bound.items() if only in (None, name)},
    )
    found = await _ask_all(
        schema, databases._replace(bound=asked), "", lambda store: with_sizes(store, listing, wanted)
    )
    items = [{**item, "database": name} for name, each in found.items() for item in each]
    items = sorted(items, key=lambda item: listing.position(wanted, item), reverse=page.order.startswith("-"))[
        : page.limit
    ]
    position = listing.position(wanted, items[-1]) if len(items) == page.limit else None
    return {"partitions": items, "next": next_of(listing, position)}
