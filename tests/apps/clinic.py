"""An app with roles. Actors whose names start with "staff-" get theirs from a table, and others from their tokens."""

from decimal import Decimal

import msgspec
from msgspec.structs import replace

from durable import App, BlobRef, Index, Outage, Put, Reject, Row, Schema, Table


class Visit(Row):
    id: str
    ward: str
    title: str
    note: str | None = None
    fee: Decimal | None = None
    scan: BlobRef | None = None
    photo: BlobRef | None = None
    status: str = "open"
    paid: bool = False


class Remark(Row):
    id: str
    ward: str
    text: str
    author: str = ""


class Case(Row):
    id: str
    ward: str
    patient: str
    note: str | None = None


class Staff(Row):
    id: str
    ward: str
    user: str
    role: str


class Notice(Row):
    id: str
    ward: str


class Tariff(Row):
    id: str


class Ask(msgspec.Struct):
    id: str = ""
    ward: str | None = None


class Like(msgspec.Struct):
    pattern: str


class Words(msgspec.Struct):
    text: str


class Id(msgspec.Struct):
    id: str


WARD = ["ward:{ward}"]
visits = Table(
    "visits",
    Visit,
    scopes=WARD,
    indexes=[Index("by_note", "note"), Index("by_fee", "ward", "status", "fee"), Index("by_title", "title")],
    search=["title"],
)
remarks = Table("remarks", Remark, scopes=WARD)
cases = Table("cases", Case, scopes=[*WARD, "patient:{patient}"])
staff = Table("staff", Staff, scopes=WARD, indexes=[Index("by_user", "user")])
notices = Table("notices", Notice, scopes=WARD)
tariffs = Table("tariffs", Tariff, tenant_wide=True)
SCHEMA = Schema(version=1, tables=[visits, remarks, cases, staff, notices, tariffs])
DOCTOR, CARERS = ["doctor"], ["doctor", "nurse"]


def anyone(caller, params):
    return True


def make(**settings):
    app = App(SCHEMA, **settings)
    for name, sql, params, row in (
        ("visits", "SELECT * FROM visits WHERE id > :id", Ask, Visit),
        ("cases", "SELECT * FROM cases WHERE id > :id", Ask, Case),
        ("noted", "SELECT id FROM visits unindexed WHERE note LIKE :pattern", Like, Id),
        ("dearest", "SELECT id FROM visits unindexed ORDER BY fee DESC, id", Ask, Id),
        ("open", "SELECT id FROM visits unindexed WHERE ward = 'a' AND status = 'open'", Ask, Id),
    ):
        app.query(name, sql, params=params, row=row, strict=False)
    app.query("any", "SELECT * FROM visits WHERE id = :id", params=Ask, row=Visit, privileged=anyone)
    app.search("find", visits, params=Words, row=Visit)

    app.permit(
        visits,
        read=[*CARERS, "visitor"],
        insert=[*CARERS, "kiosk"],
        update=[*CARERS, "kiosk"],
        delete=DOCTOR,
        hidden={"note": DOCTOR, "fee": DOCTOR, "scan": DOCTOR},
        read_only={"status": DOCTOR, "paid": []},
    )
    app.permit(remarks, read=["*"], insert=CARERS, update=["@author"], delete=["@author", "doctor"])
    app.fill(remarks, created_by="author")
    app.permit(cases, read=[*CARERS, "patient"], insert=CARERS, update=CARERS, hidden={"note": DOCTOR}, scopes="any")
    app.permit(staff, read=CARERS, insert=DOCTOR, update=DOCTOR, delete=DOCTOR)
    app.permit(tariffs, read=["*"], insert=DOCTOR)

    @app.resolve_scopes
    async def roles(caller):
        if caller.claims.get("down"):
            raise Outage("the directory is down")
        if not caller.actor.startswith("staff-"):
            return caller.scopes
        return {"ward": {row.ward: row.role for row in await caller.scan_by_index(staff, "by_user", caller.actor)}}

    @app.validate_row(visits)
    def careless(op):
        if op.row and op.row.title == "refused":
            raise Reject("visit.refused", repr(op.row), fields=["title"], references={"note": op.row.note or "none"})

    @app.before_write(visits)
    def also_careless(op):
        if op.row.title == "refused early" or (op.row.title == "refused when paid" and op.row.paid):
            raise Reject("visit.refused", repr(op.row))
        return op.row

    @app.command("read", Ask, authorize=anyone)
    async def read(command, params):
        ward = {"ward": ["a", "b"]}
        seen = [await command.get(visits, params.id), await command.scan(visits, ward)]
        seen += await command.count_by_index(visits, "by_note", "SECRET"), await command.sum(visits, "fee", ward)
        raise Reject("seen", repr(seen))

    async def change(command, params):
        row = await command.get(visits, params.id)
        if row is None:
            raise Reject("visit.missing")
        return [Put(visits, replace(row, ward=params.ward) if params.ward else replace(row, status="closed"))]

    app.command("change", Ask, authorize=anyone)(change)
    app.command("change_as_doctor", Ask, authorize=lambda caller, _: caller.has_role("nurse"), as_role="doctor")(change)

    @app.command("pay", Ask, authorize=anyone, as_server=True)
    async def pay(command, params):
        row = await command.get(visits, params.id)
        return [Put(visits, replace(row, paid=True), if_version=99 if params.ward else None)]

    return app


app = make(expand_mine=True)
