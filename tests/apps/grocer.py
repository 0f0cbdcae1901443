"""A shop's goods, to be searched."""

from decimal import Decimal
from typing import Literal

import msgspec

from durable import App, Row, Schema, Table


class Good(Row):
    id: str
    name: str
    store: str = "a"
    about: str | None = None
    aisle: Literal["drinks", "food"] = "drinks"
    organic: bool = False
    price: Decimal = Decimal("1.0")
    supplier: str | None = None


class Words(msgspec.Struct):
    text: str
    offset: int = 0
    store: str | None = None
    aisle: list[str] | None = None
    organic: bool | None = None
    price: Decimal | None = None
    supplier: str | None = None


class Found(msgspec.Struct):
    name: str


goods = Table("goods", Good, scopes=["store:{store}"], search=["name", "about"])
app = App(Schema(version=1, tables=[goods]))
app.permit(goods, read=["*"], insert=["*"], update=["*"], delete=["*"], hidden={"supplier": ["buyer"]})
app.search("exact", goods, params=Words, row=Found)
app.search("find", goods, params=Words, row=Found, fuzzy=True, facets=["aisle", "organic", "supplier"], max_rows=5)
