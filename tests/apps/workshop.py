"""An app at its second version, whose tables merge."""

from decimal import Decimal
from typing import Annotated

import msgspec
from msgspec.structs import replace

from durable import App, Crdt, Encrypted, Index, Int64, Put, Reject, RenamedFrom, Row, Schema, Since, Table


class Part(Row):
    id: str
    shop: str
    name: str = "bolt"
    bin: str = "a"
    stock: int = 10
    code: str | None = None


class Job(Row):
    id: str
    shop: str
    title: Annotated[str, RenamedFrom("name", 2)] = "job"
    start: int = 1
    end: int = 2
    tags: list[str] = msgspec.field(default_factory=list)
    hours: Decimal = Decimal("1.10")
    views: Int64 = 0
    cost: int | None = None
    status: str = "open"
    sealed: Annotated[bytes | None, Encrypted("string")] = None
    body: Annotated[bytes | None, Crdt("union")] = None
    editor: str = ""
    rank: Annotated[int, Since(2)] = 3


class Step(Row):
    id: str
    shop: str
    job: str
    name: str = "step"
    done: bool = False


class Move(msgspec.Struct):
    id: str


SHOP = ["shop:{shop}"]
parts = Table("parts", Part, scopes=SHOP, indexes=[Index("by_name_and_code", "name", "code", unique=True)])
drafts = Table("drafts", Part, scopes=SHOP)
plain = Table("plain", Part, scopes=SHOP)
jobs = Table("jobs", Job, scopes=SHOP)
steps = Table("steps", Step, scopes=SHOP, indexes=[Index("by_job", "job")])
SCHEMA = Schema(version=2, tables=[parts, drafts, plain, jobs, steps])


def both(base, stored, pushed):
    if "refuse" in pushed:
        raise Reject("tags.refused")
    return sorted({*stored, *pushed} - (set(base) - set(stored)) - (set(base) - set(pushed)))


def make(**settings):
    app = App(SCHEMA, mergers={"union": lambda stored, pushed: bytes(sorted({*(stored or b""), *pushed}))}, **settings)
    app.merge(parts, counters=["stock"])
    app.merge(drafts, counters=["stock"], together=[["name", "bin"]], last_writer_wins=True, restore_deleted=True)
    app.merge(jobs, counters=["hours", "views"], together=[["start", "end"]], resolve={"tags": both})
    app.merge(steps)
    app.rule("stock.negative", parts)(lambda old, new: new.stock >= 0)
    app.fill(jobs, updated_by="editor")
    app.before_write(jobs)(lambda op: replace(op.row, title=op.row.title.strip()))
    app.reference("step.job", steps, "job", jobs, on_delete="cascade", inherit_scopes=True)
    everyone, office = ["office", "tech"], ["office"]
    app.permit(
        jobs,
        read=everyone,
        insert=office,
        update=[*everyone, "robot"],
        delete=office,
        hidden={"cost": office},
        read_only={"status": office},
    )

    @app.command("move", Move, authorize=lambda caller, params: True)
    async def move(command, params):
        return [Put(jobs, replace(await command.get(jobs, params.id), shop="t"))]

    return app


app = make()
