"""A lending library, for what the app's own code does: reads, results, and schedules."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated

import msgspec

from durable import App, Index, Patch, Put, Reject, Returning, Row, Schema, Table


class Loan(Row):
    id: str
    branch: str
    reader: str = "ann"
    fine: Annotated[Decimal, msgspec.Meta(ge=0)] = Decimal("0.00")
    due: datetime | None = None
    cover: bytes | None = None
    note: str | None = None
    number: int | None = None


class Lend(msgspec.Struct):
    id: str
    branch: str = "north"


class Owed(msgspec.Struct):
    reader: str
    total: Decimal


class OfReader(msgspec.Struct):
    reader: str


loans = Table(
    "loans",
    Loan,
    scopes=["branch:{branch}"],
    indexes=[Index("by_reader", "reader"), Index("by_number", "number", unique=True)],
)
SCHEMA = Schema(version=1, tables=[loans])


def make(**settings):
    app = App(SCHEMA, **settings)
    app.fill(loans, sequence="number")
    staff = ["clerk", "chief"]
    app.permit(loans, read=staff, insert=staff, update=staff, delete=staff, hidden={"note": ["chief"]})

    @app.command("lend", Lend, authorize=lambda caller, params: caller.has_role(*staff), result=Loan)
    async def lend(command, params):
        if await command.get(loans, params.id):
            raise Reject("loan.exists")
        loan = Loan(params.id, params.branch, due=datetime(2030, 1, 2, tzinfo=UTC), cover=b"\xff", note="secret")
        return Returning(lambda after: after.get(loans, params.id), [Put(loans, loan)])

    @app.command("owed", OfReader, authorize=lambda caller, params: True, result=Owed)
    async def owed(command, params):
        return Returning(Owed(params.reader, await command.sum_by_index(loans, "fine", "by_reader", params.reader)))

    @app.command("forgive", OfReader, authorize=lambda caller, params: False)
    async def forgive(command, params):
        found = await command.scan_by_index(loans, "by_reader", params.reader)
        if any(each.fine > 100 for each in found):
            raise Reject("fine.too_large")
        return [Patch(loans, each.id, fine=Decimal(0)) for each in found if each.fine]

    sql = "SELECT reader, sum(fine) AS total FROM loans WHERE reader = :reader GROUP BY reader"
    app.query("fines", sql, params=OfReader, row=Owed, privileged=lambda caller, params: False)
    return app


app = make()
