"""Weather stations: the app that the samples were written with. Its declarations must stay as they are."""

from typing import Annotated

import msgspec

import durable
from durable import App, BlobRef, Check, Crdt, Encrypted, Index, Json, Named, Reaction, Reject, Row, Since, Table


class Member(Row):
    id: str
    region: str


class Station(Row):
    number: int
    region: str
    call_sign: Annotated[str, Named("call sign")]
    manned: bool
    height: float


class Reading(Row):
    id: str
    region: str
    station: int
    remark: str | None = None
    count: int | None = None
    value: float | None = None
    checked: bool | None = None
    raw: bytes | None = None
    extra: Json | None = None
    photo: BlobRef | None = None
    tags: Annotated[bytes, Crdt("byte-set")] | None = None
    secret: Annotated[bytes, Encrypted("integer")] | None = None
    unit: Annotated[str, Since(2)] | None = None


class Sealed(Row):
    id: str
    region: str
    body: bytes


class Words(msgspec.Struct):
    text: str


class Region(msgspec.Struct):
    region: str


class Found(msgspec.Struct):
    id: str


REGION = ["region:{region}"]
members = Table("members", Member, scopes=REGION)
stations = Table(
    "stations", Station, scopes=REGION, primary_key="number", indexes=[Index("by_sign", "call sign", unique=True)]
)
readings = Table(
    "readings",
    Reading,
    scopes=[*REGION, "station:{station}"],
    checks=[Check("reading.negative", "count >= 0")],
    search=["remark"],
)
sealed = Table("sealed", Sealed, scopes=REGION, payload_only=True)

app = App(
    durable.Schema(version=2, tables=[members, stations, readings, sealed]),
    limits=durable.Limits(inline_bytes=300),
    retention=durable.Retention(min_commits=2),
    signed_urls=durable.SignedUrls(downloads=True),
    mergers={"byte-set": lambda stored, pushed: bytes(sorted({*(stored or b""), *pushed}))},
    heartbeat_ms=30_000,
    lease_ms=3_600_000,
)
app.search("find", readings, params=Words, row=Found)
app.query("in_region", "SELECT id FROM readings WHERE region = :region ORDER BY id", params=Region, row=Found)
delivered = []


@app.resolve_scopes
async def regions(caller):
    if caller.claims.get("outage"):
        raise durable.Outage
    member = await caller.get(members, caller.actor)
    return {"region": [member.region if member else "*"], "station": ["*"]}


@app.validate_row(stations)
def on_land(op):
    if op.row and op.row.height < -500:
        raise Reject("station.submerged", "no land is that low", fields=["height"])


@app.command("enrol", Member, authorize=lambda caller, params: True)
def enrol(command, params):
    return [durable.Put(members, params, if_version=0)]


@app.plan_reactions
def plan(commit):
    storms = [op.row for op in commit.upserts(readings) if op.row.remark in ("storm", "hoax")]
    return [Reaction("warn", row.id, {"remark": row.remark}, version=3, max_attempts=4) for row in storms]


@app.handle_reaction("warn")
def warn(delivery):
    if delivery.payload["remark"] == "hoax":
        raise Reject("warning.refused")
    delivered.append([delivery.idempotency_key, delivery.payload, delivery.version, delivery.attempt])
