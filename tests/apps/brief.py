"""An app for tests with every optional setting on, and with a retention of minutes."""

import asyncio
from typing import Annotated

from durable import App, BlobRef, Crdt, Limits, Outage, Retention, Row, Schema, SignedUrls, Table


class Doc(Row):
    id: str
    project_id: str = "p"
    tags: Annotated[bytes, Crdt("byte-set")] | None = None
    file: BlobRef | None = None


docs = Table("docs", Doc, scopes=["project:{project_id}"])
schema = Schema(version=1, tables=[docs])


def union(stored, pushed):
    if pushed == b"slow":
        print("lingering", flush=True)
        return asyncio.sleep(600)
    if pushed == b"offline":
        raise ConnectionError
    if pushed == b"junk":
        raise ValueError
    return bytes(sorted({*(stored or b""), *pushed}))


def scopes(caller):
    if "down" in caller.scopes["project_id"]:
        raise Outage
    return caller.scopes


def make(**settings):
    made = App(schema, mergers={"byte-set": union}, **settings)
    made.resolve_scopes(scopes)
    return made


app = make(
    limits=Limits(blob_bytes=1000, database_warning_bytes=100_000),
    retention=Retention(
        min_commits=2, min_age_ms=600_000, active_ms=900_000, segment_ms=900_000, blob_grace_ms=900_000
    ),
    signed_urls=SignedUrls(downloads=True),
    lease_ms=600_000,
)
