"""An app for tests: odd tables, and hooks that do what a row or a token tells them to."""

import asyncio
import gzip
import json
from collections import Counter
from typing import Annotated

import msgspec

from durable import App, BlobRef, Crdt, Index, Json, Limits, Named, QueryError, Reject, Row, Schema, Table, Unavailable

PROJECT = ["project:{project_id}"]


class Sample(Row):
    id: str
    project_id: str
    text: str | None = None
    number: int | None = None
    real: float | None = None
    flag: bool | None = None
    doc: Json | None = None
    data: bytes | None = None
    file: BlobRef | None = None
    shared: Annotated[bytes, Crdt()] | None = None


class Item(Row):
    id: str
    org_id: str = "o"
    project_id: str = "p"
    kind: str | None = None
    amount: int | None = None
    ratio: float | None = None
    slug: str | None = None


class Numbered(Row):
    id: int
    shelf: int
    order: Annotated[str, Named('order "by"')] = ""


class Probe(Row):
    id: str
    project_id: str
    script: Json


class Member(Row):
    id: str
    project_id: str
    user: str


Wide = msgspec.defstruct("Wide", [("id", str), ("project_id", str), *((f"c{n}", str) for n in range(95))], bases=(Row,))

samples = Table(
    "samples",
    Sample,
    scopes=PROJECT,
    indexes=[Index("samples_by_text", "text"), Index("samples_by_real", "real"), Index("samples_by_data", "data")],
)
items = Table(
    "items",
    Item,
    scopes={"org:{org_id}": "org_id", "project:{projectId}": "project_id"},
    indexes=[Index("items_by_kind", "project_id", "kind"), Index("items_by_slug", "slug", unique=True)],
)
numbered = Table("select", Numbered, scopes=["shelf:{shelf}"], indexes=[Index("by 'order'", 'order "by"')])
opaque = Table("opaque", Sample, scopes=PROJECT, payload_only=True)
wide = Table("wide", Wide, scopes=PROJECT)
probes = Table("probes", Probe, scopes=PROJECT)
members = Table("members", Member, scopes=PROJECT, indexes=[Index("members_by_user", "user")])

schema = Schema(version=1, tables=[samples, items, numbered, opaque, wide, probes, members])
app = App(schema, limits=Limits(aggregate_rows=300, queued_commits=600, crdt_bytes=40 * 2**20))
runs = Counter()
directory = {}


async def linger():
    print("lingering", flush=True)
    await asyncio.sleep(600)


@app.resolve_scopes
async def scopes(caller):
    match caller.actor.partition(":")[0]:
        case "member":
            try:
                rows = await caller.scan_by_index(members, "members_by_user", caller.actor)
            except Exception:
                return {}  # Swallowing a storage fault must not revoke anything.
            return {"project_id": [row.project_id for row in rows]}
        case "listed":
            return {"project_id": directory[caller.actor]}
        case "buggy":
            raise KeyError("secret cause")
        case "down":
            raise ConnectionError("the directory is down")
        case "slow":
            await linger()
    return caller.scopes


@app.validate_row(items)
def items_are_sane(op):
    if op.row and op.row.kind == "bad":
        raise Reject(
            "item.bad", "no bad items", fields=["kind"], reason="bad_kind", references={"row": f"row-{op.row_id}"}
        )
    if op.kind == "delete" and op.stored.kind == "pinned":
        raise Reject("item.pinned")


@app.validate_commit
async def run_probes(commit):
    """Runs each probe's steps. What they return comes back as a rejection's message, if the last step is "report"."""
    for op in commit.upserts(probes):
        runs[commit.client_commit_id] += 1
        seen = []
        for name, *arguments in json.loads(op.row.script):
            if name == "report":
                raise Reject("probe.report", json.dumps(seen), at=op)
            try:
                seen.append(await step(commit, name, *arguments))
            except QueryError as error:
                seen.append([error.code, str(error)])


async def step(commit, name, *arguments):
    match name, *arguments:
        case "call", method, table, positional, named:
            found = await getattr(commit, method)(schema.tables[table], *positional, **named)
            if isinstance(found, list):
                return [schema.tables[table].row_id(row) for row in found]
            return msgspec.to_builtins(found)
        case "before", *inner:
            return await step(commit.before, *inner)
        case "page", method, table, positional, limit:
            found, after = [], None
            while page := await getattr(commit, method)(schema.tables[table], *positional, after=after, limit=limit):
                found += [row.id for row in page]
                after = page[-1].id
            return found
        case "find_again", table, index, column:
            (op,) = commit.upserts(schema.tables[table])
            return [row.id for row in await commit.scan_by_index(op.table, index, getattr(op.row, column))]
        case "evidence", count:
            return [
                [
                    op.index,
                    op.kind,
                    op.row_id,
                    op.stored and op.stored.kind,
                    op.row and [op.row.kind, op.row.project_id],
                    op.stored_version,
                    op.version,
                ]
                for op in commit.operations[:count]
            ]
        case "swallow", *inner:
            try:
                return await step(commit, *inner)
            except BaseException:
                return "swallowed"
        case "sleep", seconds:
            return await asyncio.sleep(seconds)
        case "outlive", key:
            try:
                await linger()
            except asyncio.CancelledError:
                try:
                    await commit.get(items, "a")
                except QueryError as error:
                    runs[key] = error.code
            return None
        case ("read_for_ever",):
            for number in range(10_000):
                await commit.get(items, str(number))
        case "access_changed", actor:
            return commit.access_changed(actor)
        case "grant", actor, projects:
            directory[actor] = projects
            return None
        case "runs", key:
            return runs[key]
        case "blame", index:
            raise Reject("probe.blamed", at=index)
        case "raise", kind:
            raise {"bug": KeyError, "network": ConnectionError, "unavailable": Unavailable}[kind]("secret cause")
        case ("wrap_a_network_error",):
            try:
                raise ConnectionError
            except ConnectionError:
                raise RuntimeError("the lookup failed") from None
        case ("unzip_junk",):
            return gzip.decompress(b"junk")
        case ("forget_to_page",):
            while await commit.scan(probes, {"project_id": "p"}):
                pass
        case ("fail_in_javascript",):
            import js

            return await js.Promise.reject(js.Error.new("Network connection lost."))
    raise AssertionError(name)
