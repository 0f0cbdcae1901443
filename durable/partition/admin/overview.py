"""The admin API's reads of whole databases. The Worker makes them, since no one object can."""

from typing import Any

import msgspec

from durable.errors import Unavailable
from durable.partition.admin.listings import Page
from durable.partition.base.host import Databases
from durable.protocol.errors import RETRY_LATER, SyncError, invalid
from durable.schema.schema import Schema
from durable.schema.shape import TableShape
from durable.storage import inspection, transfer
from durable.storage.database import Record, Statement
from durable.storage.store import Store


async def _ask_all(
    schema: Schema, databases: Databases, partition: str, statement: Statement
) -> dict[str, list[Record]]:
    found = {}
    for name, database in databases.bound.items():
        try:
            (found[name],) = await Store(database, schema, partition).run([statement])
        except Unavailable as error:
            raise SyncError(RETRY_LATER, f"{name}: {error}") from None
    return found


async def describe(schema: Schema, databases: Databases) -> object:
    indexes = await _ask_all(schema, databases, "", transfer.UNIQUE_INDEXES)
    return {
        "version": schema.version,
        "floor": schema.floor,
        "tables": list(map(TableShape.of, schema.tables.values())),
        "unique_indexes": {name: [record[0] for record in found] for name, found in indexes.items()},
    }


async def partitions(schema: Schema, databases: Databases, params: dict[str, str]) -> object:
    try:
        page = msgspec.convert(params, Page, strict=False)
    except msgspec.ValidationError as error:
        raise invalid(f"the parameters are not valid: {error}") from None
    items: list[dict[str, Any]] = []
    for name, found in (
        await _ask_all(schema, databases, page.after, inspection.PARTITIONS.statement(page.limit))
    ).items():
        items += ({**item, "database": name} for item in inspection.PARTITIONS.parse(found))
    items = sorted(items, key=lambda item: item["name"])[: page.limit]
    return {"partitions": items, "next": items[-1]["name"] if len(items) == page.limit else None}
