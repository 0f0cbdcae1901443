"""An app at its second version, with each feature of the data model that a client can notice."""

from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import msgspec
from msgspec.structs import replace

from durable import App, EpochMillis, Index, Int64, Put, RenamedFrom, Row, Schema, Since, Table


class Order(Row):
    id: UUID
    team: str
    summary: Annotated[str, RenamedFrom("title", 2)]
    status: Literal["open", "done"]
    due: datetime | None
    day: date | None
    price: Decimal
    views: Int64
    tags: list[str]
    number: int | None
    created: EpochMillis | None
    rank: Annotated[int, Since(2)] = 3


class Item(Row):
    order_id: UUID
    line: int
    team: str


class Price(Row):
    id: str
    amount: Decimal


class Move(msgspec.Struct):
    id: UUID


orders = Table("orders", Order, scopes=["team:{team}"], indexes=[Index("by_number", "number", unique=True)])
items = Table(
    "items", Item, primary_key=["order_id", "line"], scopes=["team:{team}"], indexes=[Index("by_order", "order_id")]
)
prices = Table("prices", Price, tenant_wide=True)

app = App(Schema(version=2, tables=[orders, items, prices]))
app.fill(orders, sequence="number", created_at="created")
app.reference("item.order", items, "order_id", orders, on_delete="cascade", inherit_scopes=True)


@app.command("move", Move, authorize=lambda caller, params: True)
async def move(command, params):
    return [Put(orders, replace(await command.get(orders, params.id), team="b"))]
