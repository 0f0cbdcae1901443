"""What is done to a deployment to make each sample. It uses only public names, so any release can play it."""

import gzip
import hashlib
import json
import tempfile
from base64 import b64decode
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from durable import Delete, Put
from durable.client import Client, ClientError
from durable.testing import delete, upsert
from release import replica, watching
from release.app.worker.app import Member, Reading, Sealed, Station, app, members, readings, sealed, stations
from release.deployment import PARTITION, wait_for
from release.sample import to_base64

DAY_MS = 86_400_000
NORTH = "region:north"
PHOTO, LATE_PHOTO = b"\x89PNG\x00 a cloud", b"\xff\xd8 taken offline"
NOISE = to_base64(hashlib.shake_128(b"noise").digest(5700))
"""Too long for a socket's attachment, even compressed."""
ACCEPT_SIGNED_URLS = 8


def subscribe_all(device, *regions):
    for table in app.schema.tables.values():
        device.subscribe(table, region=regions or ["north"])
    return device


def in_use(deployment):
    """A partition with something in each of the kit's tables, and with its clients in the middle of their work."""
    deployment.empty()
    notes = {"pushes": {}, "devices": {}}
    with tempfile.TemporaryDirectory() as scratch:
        _Scenario(deployment, notes).play_until_sockets()
        ann = subscribe_all(deployment.device("ann", "ann-socket"))
        bob = subscribe_all(deployment.device("bob", "bob-socket", padding=NOISE))
        with ann.connect() as small, bob.connect() as large:
            _work_offline(deployment, Path(scratch, "replica"))
            for connection, document in ((small, {"at": "desk"}), (large, {"noise": NOISE})):
                connection.sync()
                connection.publish(NORTH, document)
                connection.drain()
            with deployment.socket("/operations/realtime", ann.headers) as socket:
                _watch(deployment, socket)
                deployment.partitions("export", PARTITION, Path(scratch, "backup"))
                sample = deployment.take_sample()
        sample.files["replica.sql"] = replica.dump(Path(scratch, "replica"))
        sample.files["backup.jsonl"] = Path(scratch, "backup").read_bytes()
    deployment.ask("edge", "rotate_epoch", PARTITION)
    sample.notes |= {**notes, "calls": _first_of_each_route(deployment.ask("take", "calls"))}
    return sample


class _Scenario:
    def __init__(self, deployment, notes):
        self.deployment = deployment
        self.notes = notes
        self.ann = subscribe_all(deployment.device("ann", "ann-phone"))

    def play_until_sockets(self):
        self._first_day()
        self.deployment.ring(2 * DAY_MS)  # Leaves a pruning pass under way.
        self._third_day()
        self._transfers()
        for method, *arguments in (("access_changed", "eve"), ("revoke_lease", "none"), ("retry_reaction", 1, "none")):
            self.deployment.ask("edge", method, PARTITION, *arguments)

    def _push(self, commit_id, outcome, *operations):
        """Notes the request's bytes, to send them again."""
        sent = []
        self.ann.http.event_hooks["request"].append(sent.append)
        try:
            assert self.ann.commit(*operations, commit_id=commit_id) == outcome
        finally:
            self.ann.http.event_hooks["request"].pop()
        self.notes["pushes"][commit_id] = to_base64(sent[-1].content)

    def _keep(self, actor, device):
        positions = {name: [each.cursor, each.bootstrap_state] for name, each in device.subscriptions.items()}
        self.notes["devices"][device.client_id] = {"actor": actor, "epoch": device.epoch, "positions": positions}

    def _first_day(self):
        deployment, ann = self.deployment, self.ann
        self._push("pruned", "applied", upsert(sealed, Sealed("s", "north", b"\x00\xff")))
        assert deployment.ask("server_write", PARTITION) == [2, False]
        places = Station(1, "north", "Ærø", True, 0.1), Station(-2, "north", "it's\n2", False, -1.5e2)
        self._push("stations", "applied", *(upsert(stations, place) for place in places))
        self._push("storm", "applied", upsert(readings, Reading("delivered", "north", 1, "storm")))
        self._push("hoax", "applied", upsert(readings, Reading("dead", "north", 1, "hoax")))
        deployment.ring(0)
        wait_for(lambda: _reactions(deployment) == {"completed", "dead-letter"})
        ann.sync()
        self._keep("ann", ann)
        deployment.ring(6000)

    def _third_day(self):
        deployment, ann = self.deployment, self.ann
        values = "Snow in Zürich ☃", 2**53 - 1, 1 / 3, False, b"\x00'\xfe", '{ "a": [1.0] }', ann.upload(PHOTO)
        full = Reading("full", "north", 1, *values, b"b", b"\x01cipher", "°C")
        self._push("full", "applied", upsert(readings, full), upsert(readings, Reading("empty", "north", -2)))
        self._push("merged", "applied", upsert(readings, replace(full, tags=b"a"), 1), delete(readings, "delivered"))
        self._push("conflict", "sync.version_conflict", upsert(readings, replace(full, count=0), 1))
        self._push("rule", "station.submerged", upsert(stations, Station(3, "north", "deep", False, -900.0)))
        self._push("check", "reading.negative", upsert(readings, Reading("minus", "north", 1, count=-1)))
        twin = upsert(stations, Station(4, "north", "Ærø", False, 1.0))
        self._push("unique", "sync.constraint_violation", upsert(members, Member("kim", "north")), twin)
        self._push("forbidden", "sync.forbidden", upsert(members, Member("eve", "south")))
        self._push("pending", "applied", upsert(readings, Reading("pending", "north", 1, "storm")))
        assert ann.command("enrol", "enrol-once", id="cy", region="north")["status"] == "applied"
        ann.sync()
        halfway = deployment.device("bob", "bob-halfway")
        halfway.subscribe(readings, region=["north"])
        halfway.pull = replace(halfway.pull, limit_snapshot_rows=1, max_snapshot_pages=1)
        halfway.sync_once()
        self._keep("bob", halfway)

    def _transfers(self):
        """A segment in R2, and a signed URL of each kind."""
        http, device = self.deployment.http, self.deployment.device("bob", "bob-segments")
        device.subscribe(readings, region=["north"])
        device.pull = replace(device.pull, accept=device.pull.accept | ACCEPT_SIGNED_URLS)
        (segment,) = device.sync_once().sections["readings"].body
        device.download(device.subscriptions["readings"], replace(segment, url=None))
        grant = http.post(f"{blob_path(LATE_PHOTO)}/upload-grant", json={"byteLength": 99}, headers=device.headers)
        download = http.get(blob_path(PHOTO), headers=device.headers)
        urls = {"segment": segment.url, "download": download.json()["url"], "upload": grant.json()["url"]}
        self.notes["urls"] = {name: url.removeprefix(self.deployment.url) for name, url in urls.items()}


def blob_path(data):
    return f"/blobs/sha256:{hashlib.sha256(data).hexdigest()}"


def _reactions(deployment):
    return {item["status"] for item in deployment.admin("reactions", partition=PARTITION)["items"]}


def _work_offline(deployment, path):
    """Leaves an applied commit, a conflict, a commit whose reply was lost, and two that were never sent."""
    with Client(deployment.url, app.schema, path, token=deployment.token("bob"), retries=0) as client:
        for table in (stations, readings):
            client.subscribe(table, region="north")
        client.sync()
        client.commit([Put(stations, Station(5, "north", "five", True, 5.0))])
        client.commit([Put(stations, Station(1, "north", "late", True, 0.0), if_version=0)])
        client.sync()
        client.commit([Put(readings, Reading("unanswered", "north", 5), if_version=0)])
        deployment.server.inject("after", match="INSERT INTO _sync_results")
        with suppress(ClientError):
            client.sync()
        offline = Reading("offline", "north", 5, "fog", raw=b"\x00", photo=client.put_blob(LATE_PHOTO))
        client.commit([Put(readings, offline), Delete(readings, "empty")])
        client.commit([Put(readings, replace(offline, count=2), if_version=client.version(readings, "offline"))])
        assert len(client.pending()) == 3


def _watch(deployment, socket):
    """Leaves one watch that has its rows, and one that awaits a retry."""
    watching.watch(socket, "served", "north")
    watching.next_result(socket)
    deployment.server.inject("before", match="ORDER BY id")
    watching.watch(socket, "failed", "north")
    assert watching.next_result(socket) == ("failed", "sync.idempotency_cache_miss")


def _first_of_each_route(calls):
    found = {}
    for header, body in calls:
        call = b64decode(header).decode()
        found.setdefault(json.loads(call)["route"], {"call": call, "body": body})
    return found


def half_imported(deployment):
    """An import over older data, cut off after its first step. That holds some of the rows, and no blob."""
    deployment.empty()
    source = deployment.device("root", "source")
    for start in (0, 350, 700):
        assert source.commit(*(upsert(members, Member(str(n), "n")) for n in range(start, start + 350))) == "applied"
    last = upsert(readings, Reading("last", "n", 1, "hail", photo=source.upload(PHOTO)))
    assert source.commit(last, commit_id="last") == "applied"
    with tempfile.TemporaryDirectory() as scratch:
        backup = Path(scratch, "backup")
        deployment.partitions("export", PARTITION, backup)
        deployment.empty()
        old = deployment.device("root", "old")
        assert old.commit(upsert(members, Member("replaced", "n"))) == "applied"
        deployment.ask("cut_off_import", 1)
        deployment.partitions("import", PARTITION, backup, status=1)
        deployment.ask("cut_off_import", None)
        sample = deployment.take_sample()
        sample.files["backup.jsonl.gz"] = gzip.compress(backup.read_bytes(), mtime=0)
    sample.notes["old epoch"] = old.epoch
    return sample
