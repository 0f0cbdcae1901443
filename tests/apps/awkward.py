"""An app whose names are keywords, or hold quotes, and whose columns have every type."""

from __future__ import annotations

from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Literal

import msgspec

from durable import App, EpochMillis, Int64, Named, Put, Reject, Returning, Row, Schema, Table


class Date(msgspec.Struct):
    """It has the name of one of JavaScript's own."""

    label: Literal['a"b', "*/"]
    under: list[Date] = []


class Thing(Row):
    id: str
    team: str
    kind: Annotated[Literal["a", "`${b}`"], Named('cl"ass')] = "a"
    proto: Annotated[str, Named("__proto__")] = "\u2028"
    at: datetime | None = None
    millis: EpochMillis | None = None
    big: Int64 = 2**63 - 1
    price: Decimal = Decimal("1.50")
    done: bool = False
    data: bytes | None = None
    tree: Date | None = None


class Visit(Row):
    day: date
    at: datetime
    room: int


class Wanted(msgspec.Struct):
    team: str
    data: bytes | None = None
    big: Int64 = 0
    names: dict[int, str] = {}


things = Table("it's class", Thing, scopes=["team:{team}"])
visits = Table("function", Visit, primary_key=["day", "at", "room"], tenant_wide=True)
app = App(Schema(version=1, tables=[things, visits]))
app.rule("visit.room", visits)(lambda old, new: new.room > 0)
app.query("new", 'SELECT * FROM "it\'s class" WHERE team = :team', params=Wanted, row=Thing)


@app.command("delete'\"\\", Wanted, authorize=lambda caller, params: True, result=Thing)
def make(command, params):
    if params.data is None:
        raise Reject("thing.empty")
    at = datetime.fromisoformat("2026-01-02T03:04:05Z")
    thing = Thing(
        "1", params.team, at=at, millis=at, done=True, data=params.data, tree=Date(params.names[1]), big=params.big
    )
    return Returning(thing, [Put(things, thing)])
