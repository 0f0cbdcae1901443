"""The lab, as someone would run it for tenants: on two databases, with search, reactions, leases and an event hook."""

import asyncio
import json

import msgspec

from durable import App, Check, RateCap, Reaction, Reject, Retention, Row, Schema, Table
from lab import items, numbered, opaque, samples, wide


class Post(Row):
    id: str
    project_id: str = "p"
    title: str = "t"


class Words(msgspec.Struct):
    text: str


posts = Table(
    "posts", Post, scopes=["project:{project_id}"], search=["title"], checks=[Check("post.bad", "title != 'bad'")]
)
app = App(
    Schema(version=1, tables=[samples, items, numbered, opaque, wide, posts]),
    lease_ms=3_600_000,
    retention=Retention(min_commits=2, min_age_ms=3_600_000),
    rate_cap=RateCap(per_second=100_000, burst=100_000),
)
app.search("find", posts, params=Words, row=Post)


@app.validate_row(posts)
def no_markup(op):
    if op.row and "<" in op.row.title:
        raise Reject("post.markup", op.row.title)


@app.plan_reactions
def plan(commit):
    return [Reaction("mail", op.row_id) for op in commit.upserts(posts) if op.row.title == "mail"]


@app.handle_reaction("mail")
async def refuse_mail(delivery):
    if delivery.key == "slow":
        await asyncio.sleep(20)
    raise Reject("mail.refused")


@app.on_event
async def echo(event):
    await asyncio.sleep(0.001)
    if event.get("actor") == "heard":
        print("hook:", json.dumps(event), flush=True)
    if event.get("actor") == "breaks the hook":
        raise KeyError("the hook is broken")
