"""An app for tests of server authority: commands, queries, reactions, invariants and search."""

import asyncio
import json

import msgspec

import durable
from durable import App, Check, Index, Limits, Put, Reaction, Reject, Row, Schema, Table

Copy, Delete = durable.Copy, durable.Delete
PROJECT = ["project:{project_id}"]


class Folder(Row):
    id: str
    project_id: str = "p"


class File(Row):
    id: str
    project_id: str = "p"
    folder: str | None = None
    name: str = ""
    size: int | None = None
    owner: str = "o"
    data: bytes | None = None


class Trail(Row):
    id: str
    project_id: str
    what: str


class Job(Row):
    id: str
    project_id: str = "p"
    url: str = ""
    attempts: int = 10


folders = Table("folders", Folder, scopes=PROJECT)
files = Table(
    "files",
    File,
    scopes=PROJECT,
    indexes=[Index("files_by_folder", "folder"), Index("files_by_owner", "owner")],
    checks=[Check("file.size", "size >= 0 AND (size < 100 OR name LIKE 'big%')")],
    search=["name"],
)
trail = Table("trail", Trail, scopes=PROJECT)
jobs = Table("jobs", Job, scopes=PROJECT)
schema = Schema(version=1, tables=[folders, files, trail, jobs])
app = App(schema, limits=Limits(query_bytes=10_000, watches_per_socket=3))
runs = []

app.reference("file.folder", files, "folder", folders)
app.immutable("file.owner", files, "owner", "data")
app.append_only("trail.final", trail)


@app.rule("file.shrinks", files, on=["update"], fields=["size"])
def only_grows(old, new):
    return (new.size or 0) >= (old.size or 0)


@app.audit(folders, into=trail)
def note_folder(op):
    row = op.row or op.stored
    return None if row.id.startswith("quiet") else Trail(f"{row.id}:{op.kind}:{op.version}", row.project_id, op.actor)


@app.resolve_scopes
async def members_by_folder(caller):
    if caller.actor != "member":
        return caller.scopes
    return {"project_id": ["p"] if await caller.get(folders, "quiet key") else []}


class Script(msgspec.Struct):
    source: str


@app.command("run", Script, authorize=lambda caller, params: caller.actor != "guest")
async def run(command, params):
    """Returns what the expression gives. It may await."""
    runs.append(command.request_id)
    scope = {**globals(), "command": command}
    exec(f"async def body(): return {params.source}", scope)
    return await scope["body"]()


def tell(*values):
    raise Reject("told", json.dumps(msgspec.to_builtins(values)))


async def linger():
    print("lingering", flush=True)
    await asyncio.sleep(600)


class Nothing(msgspec.Struct):
    pass


class Owner(msgspec.Struct):
    owner: str
    project_id: list[str] | None = None


class Typed(msgspec.Struct):
    number: int
    flag: bool
    data: bytes
    ids: list[str]
    text: str = "null"


class Echo(msgspec.Struct):
    half: int
    flag: bool
    data: bytes
    count: int
    text: str | None


class Id(msgspec.Struct):
    id: str


class Words(msgspec.Struct):
    text: str


app.query("owned", "SELECT * FROM files WHERE owner = :owner ORDER BY id DESC", params=Owner, row=File, max_rows=3)
app.query(
    "tangle",
    """WITH both AS (SELECT id FROM FILES UNION SELECT f.id FROM "folders" f LEFT JOIN files ON files.folder = f.id)
    SELECT id AS id FROM both AS unindexed  -- not :a parameter
    UNION ALL SELECT 'count:' || (SELECT count(*) FROM [files]) ORDER BY 1;""",
    params=Nothing,
    row=Id,
    strict=False,
)
app.query(
    "everyones",
    "SELECT id FROM files WHERE owner = :owner",
    params=Owner,
    row=Id,
    privileged=lambda caller, params: caller.actor == "admin",
)
app.query(
    "echo",
    "SELECT :number / 2 AS half, :flag AS flag, :data AS data, json_extract(:text, '$') AS text, "
    "(SELECT count(*) FROM json_each(:ids)) AS count",
    params=Typed,
    row=Echo,
)
app.search("find", files, params=Words, row=Id, max_rows=2)


@app.plan_reactions
def plan(commit):
    for op in commit.upserts(jobs):
        yield Reaction("call" if op.row.url else "unknown", op.row_id, op.row.url, max_attempts=op.row.attempts)


@app.handle_reaction("call")
async def call(delivery):
    from workers import fetch

    about = [delivery.idempotency_key, delivery.attempt, delivery.commit_seq]
    response = await fetch(delivery.payload, method="POST", body=json.dumps(about))
    if response.status == 410:
        raise Reject("job.gone")
    response.raise_for_status()


def put(row, **options):
    return Put(next(table for table in schema.tables.values() if isinstance(row, table.row)), row, **options)
