"""The app, and what is checked after each batch and at the end."""

import json
from typing import Annotated

import msgspec

from durable import App, BlobRef, Crdt, Outage, Retention, Row, Schema, Table
from durable.storage.bucket import blob_key
from simulation.chance import require
from simulation.features.model import GRACE_MS, LEASE_MS, Doc, Model
from simulation.objects import Site
from simulation.storage import Database
from simulation.world import World
from support.sizes import measured_size

ACTORS = ("ann", "bob")


class Document(Row):
    id: str
    project: str
    title: str
    marks: Annotated[bytes, Crdt("set")] | None
    file: BlobRef | None


class Nothing(msgspec.Struct):
    pass


class Titled(msgspec.Struct):
    id: str
    title: str


docs = Table("docs", Document, scopes=["project:{project}"])
SCHEMA = Schema(version=1, tables=[docs])


def doc_of(project, title, marks, file):
    return Doc(project, title, marks, file and json.loads(file)["blobId"])


class _Database(Database):
    def __init__(self, chance, model, bucket):
        super().__init__(chance, {}, SCHEMA)
        self._model = model
        self._bucket = bucket

    @property
    def epoch(self):
        return self._sql("SELECT epoch FROM _sync_partitions")[0][0]

    def check(self):
        ((size,),) = self._sql("SELECT row_bytes FROM _sync_partitions")
        require(size == measured_size(SCHEMA, "one", self._sql), "size", "it is counted as", size, "bytes")

    def _observe(self, readings):
        model = self._model
        for record in self._sql("SELECT commit_id, seq, code FROM journal ORDER BY rowid"):
            model.stored(*record)
        self._sql("DELETE FROM journal")
        found = {
            row_id: doc_of(*rest) for row_id, *rest in self._sql("SELECT id, project, title, marks, file FROM docs")
        }
        marks = [{row_id: doc.marks for row_id, doc in each.items()} for each in (found, model.states.last)]
        require(marks[0] == marks[1], "crdt", "D1 has", marks[0], "in place of", marks[1])
        require(found == model.states.last, "serial order", "D1 has", found, "in place of", model.states.last)
        lost = [blob for blob in sorted(model.referenced) if blob_key("one", blob) not in self._bucket.objects]
        require(not lost, "blobs", "a row refers to", lost, "which R2 lacks")


class FeatureWorld(World):
    def _make_sites(self):
        self.model = Model(self.chance, ACTORS)
        return [Site(self, "one", self.model, None)], _Database(self.chance, self.model, self.bucket)

    def build_app(self, site, instance):
        chance, model = self.chance, self.model

        async def union(stored, pushed):
            await chance.loop.sleep(chance.latency())
            if chance.strikes("hook.fails"):
                raise ConnectionResetError("the service is down")
            return bytes(sorted({*(stored or b""), *pushed}))

        retention = Retention(min_commits=2, min_age_ms=5000, max_age_ms=5000, active_ms=60_000, blob_grace_ms=GRACE_MS)
        app = App(SCHEMA, mergers={"set": union}, lease_ms=LEASE_MS, retention=retention)
        app.query("titles", "SELECT id, title FROM docs ORDER BY id", params=Nothing, row=Titled, strict=False)

        @app.resolve_scopes
        async def from_the_directory(caller):
            grant, is_down = model.grants[caller.actor].last, model.is_down.last
            if not is_down:
                model.answers[caller.actor].append((model.now, grant))
            await chance.loop.sleep(chance.latency())
            if is_down:
                raise Outage("the directory is down")
            return {"project": sorted(grant)}

        return app

    async def _settle(self):
        await self.chance.loop.idle()
        require(all(caller.done() for caller in self._callers), "progress", "a request was never answered")
        self.database.check()
        self._check_memory()
