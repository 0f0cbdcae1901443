"""An app for tests of what goes into a query and what comes out of it."""

import enum
import math
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NewType
from uuid import UUID

import msgspec

from durable import App, Json, Named, Row, Schema, Table


class Entry(Row):
    id: str
    project_id: str = "p"
    label: Annotated[str, Named("order by")] = ""
    number: Annotated[int | None, Named("n°")] = None
    real: float | None = None
    doc: Json | None = None
    data: bytes | None = None


class Words(msgspec.Struct):
    text: str


class Nothing(msgspec.Struct):
    pass


class Aliased(msgspec.Struct):
    id: str
    label: str
    number: int | None


class Id(msgspec.Struct):
    id: str


class Status(enum.Enum):
    OPEN = "open"


class Level(enum.Enum):
    HIGH = 7


class Project(enum.Enum):
    FIRST = "p"


class InProject(msgspec.Struct):
    project_id: Project | list[Project]


Short = Annotated[str, msgspec.Meta(max_length=20)]
KEY = "0b6f1e0e-6a3c-4a6e-9d55-0d1f6c2f7a11"
SCALARS = {
    # A type, what a client sends, and what the SQL's quote() makes of it.
    "literal": (Literal["open", "done"], "open", "'open'"),
    "literal number": (Literal[1, 7], 7, "7"),
    "literal of both": (Literal["7", 1], "7", "'7'"),
    "enum": (Status, "open", "'open'"),
    "enum number": (Level | None, 7, "7"),
    "uuid": (UUID, KEY.upper(), f"'{KEY}'"),
    "new type": (NewType("Name", str), "open", "'open'"),
    "new number": (NewType("Count", int), 7, "7"),
    "constrained": (Short | None, "open", "'open'"),
    "constrained null": (Short | None, None, "NULL"),
    "constrained number": (Annotated[int, msgspec.Meta(ge=0)] | None, 7, "7"),
    "constrained bytes": (Annotated[bytes, msgspec.Meta(max_length=9)] | None, b"\0\xff", "X'00FF'"),
    "bytearray": (bytearray, b"\0\xff", "X'00FF'"),
    "datetime": (datetime, "2026-01-02T03:04:05Z", "'2026-01-02T03:04:05Z'"),
    "javascript datetime": (datetime | None, "2026-01-02T03:04:05.120Z", "'2026-01-02T03:04:05.120Z'"),
    "date": (date, "2026-01-02", "'2026-01-02'"),
    "decimal": (Decimal, "1.50", "'1.50'"),
    "either text": (int | str, "7", "'7'"),
    "either number": (int | str, 7, "7"),
    "either float": (int | float, 1.5, "1.5"),
    "float": (float, 2, "2.0"),
    "any text": (Any, "open", "'open'"),
    "any flag": (Any, True, "1"),
    "object": (object, 7, "7"),
}
DOCUMENTS = {
    # A type, what a client sends, an expression, and its value.
    "list": (list[Status], ["open"], "(SELECT value FROM json_each(:x))", "open"),
    "set": (frozenset[UUID] | None, [KEY], "(SELECT value FROM json_each(:x))", KEY),
    "one or many": (str | list[str], "open", "(SELECT value FROM json_each(:x))", "open"),
    "any list": (Any, ["open"], "(SELECT value FROM json_each(:x))", "open"),
    "any one": (Any, "open", "(SELECT value FROM JSON_EACH ( :x ))", "open"),
    "dict": (dict[str, str], {"a": "open"}, ":x ->> 'a'", "open"),
    "struct": (Id, {"id": "open"}, "json_extract(:x, '$.id')", "open"),
    "json text": (str, '{"a":"open"}', ":x ->> 'a'", "open"),
    "constrained json text": (Short | None, '{"a":"open"}', ":x ->> 'a'", "open"),
    "unquoted": (Literal["open"], "open", "(:x ->> '$') || :x", "openopen"),
    "unquoted text": (Short | None, "open", "json_extract(:x, '$')", "open"),
}


class Defaults(msgspec.Struct):
    unset: str | msgspec.UnsetType = msgspec.UNSET
    status: Status = Status.OPEN
    most: float = math.inf
    day: datetime = datetime(2026, 1, 2)


entries = Table("entries", Entry, scopes=["project:{project_id}"], search=["order by"])
app = App(Schema(version=1, tables=[entries]))
app.search("find", entries, params=Words, row=Entry)
app.query("all", "SELECT * FROM entries ORDER BY id", params=Nothing, row=Entry, strict=False)
app.query(
    "aliased", 'SELECT id, "order by" AS label, "n°" AS number FROM entries', params=Nothing, row=Aliased, strict=False
)
app.query("in_project", "SELECT id FROM entries", params=InProject, row=Id, strict=False)
app.query("defaults", "SELECT quote(:unset) || :status || (1e300 < :most) || :day AS id", params=Defaults, row=Id)
for name, (kind, *_) in SCALARS.items():
    app.query(name, "SELECT quote(:x) AS id", params=msgspec.defstruct("X", [("x", kind)]), row=Id)
for name, (kind, _, sql, _) in DOCUMENTS.items():
    app.query(name, f"SELECT {sql} AS id", params=msgspec.defstruct("X", [("x", kind)]), row=Id)


class Sums(msgspec.Struct):
    real: float
    number: int
    rounded: int
    squared: int


class Member(msgspec.Struct):
    text: str | None
    real: float | None
    number: int | None


app.query(
    "sums",
    'SELECT total(real) AS real, sum("n°") AS number, total("n°") AS rounded, max("n°" * "n°") AS squared FROM entries',
    params=Nothing,
    row=Sums,
    strict=False,
)
app.query(
    "members",
    "SELECT CAST(doc ->> 'a' AS TEXT) AS text, CAST(doc ->> 'a' AS REAL) AS real, "
    "CAST(doc ->> 'a' AS INTEGER) AS number FROM entries ORDER BY id",
    params=Nothing,
    row=Member,
    strict=False,
)
for kind in (int, float, bool, bytes):
    row = msgspec.defstruct("X", [("x", kind)])
    app.query(f"text as {kind.__name__}", "SELECT :text AS x", params=Words, row=row)
