"""A photo studio, with one of each thing that can stand in an undo's way."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal

import msgspec

from durable import App, BlobRef, Check, Crdt, Index, Reaction, Retention, Row, Schema, Table


class Shoot(Row):
    id: str
    team: str = "a"
    title: str = "t"
    status: Literal["open", "done"] = "open"
    code: str | None = None
    start: int = 1
    end: int = 9
    price: Decimal | None = None
    changed_at: datetime | None = None


class Photo(Row):
    id: str
    shoot: str
    team: str = "a"
    file: BlobRef | None = None
    caption: str = ""
    copy_of: str | None = None
    marks: Annotated[bytes | None, Crdt("byte-set")] = None


class Film(Row):
    id: int
    team: str = "a"
    rolls: int = 10
    shelf: str = ""
    row: str = ""
    speed: float = 1.0


class Scan(Row):
    id: str
    team: str = "a"
    data: bytes = b""
    note: str = ""


class Trail(Row):
    id: str
    team: str
    what: str


class Found(msgspec.Struct):
    id: str


class Words(msgspec.Struct):
    text: str


TEAM = ["team:{team}"]
shoots = Table(
    "shoots",
    Shoot,
    scopes=TEAM,
    indexes=[Index("shoots_by_code", "code", unique=True), Index("shoots_by_time", "status", "start")],
    checks=[Check("shoot.backwards", 'start <= "end"')],
    search=["title"],
)
photos = Table("photos", Photo, scopes=TEAM, indexes=[Index("by_shoot", "shoot"), Index("by_original", "copy_of")])
films = Table("films", Film, scopes=TEAM)
scans = Table("scans", Scan, scopes=TEAM, payload_only=True)
trail = Table("trail", Trail, scopes=TEAM)
SCHEMA = Schema(version=1, tables=[shoots, photos, films, scans, trail])


def make(**options):
    options.setdefault("retention", Retention(min_commits=3, active_ms=0))
    app = App(SCHEMA, mergers={"byte-set": lambda old, new: bytes(sorted({*(old or b""), *new}))}, **options)
    app.reference("photo.shoot", photos, "shoot", shoots, on_delete="cascade", inherit_scopes=True)
    app.reference("photo.copy", photos, "copy_of", photos, on_delete="set_null")
    app.fill(shoots, updated_at="changed_at")
    app.merge(films, counters=["rolls"], together=[["shelf", "row"]])
    app.rule("shoot.done_is_final", shoots, on=["update", "delete"])(lambda old, new: old.status != "done")
    app.rule("shoot.free", shoots)(lambda old, new: new.price != 0)
    app.rule("shoot.earlier", shoots)(lambda old, new: new.start == 1 if old is None else new.start >= old.start)
    app.search("find", shoots, params=Words, row=Found, fuzzy=True)
    app.plan_reactions(
        lambda commit: [Reaction("mail", str(op.index)) for op in commit.upserts(shoots) if op.row.title == "mail"]
    )
    app.handle_reaction("mail")(lambda delivery: None)

    @app.audit(films, into=trail)
    def record(op):
        if op.row and op.row.speed == 13 and op.actor != "alice":
            raise KeyError("a bug in the audit")
        return Trail(f"{op.row_id} {op.stored_version} {op.version}", "a", f"{op.kind} by {op.actor}")

    return app


app = make()
