"""Blobs: uploads, downloads, the check at push, and the sweep."""

import asyncio
import gzip
import json
import random

import pytest

import brief
from durable.protocol.jsontext import content_id
from durable.settings import DAY_MS
from durable.storage.bucket import blob_key
from durable.testing import Reply, delete
from durable.testing.device import checked
from support.rows import commit, doc, note, notes
from support.servers import refused

MB = 1_000_000
WAYS = ["with a length", "in chunks", "gzipped"]


def put(device, data, way=WAYS[0], blob_id=None):
    path, headers, body = f"/blobs/{blob_id or content_id(data)}", dict(device.headers), data
    if way == "gzipped":
        headers["content-encoding"], body = "gzip", gzip.compress(data, 0)
    if way == "in chunks":
        body = (data[at : at + 300_001] for at in range(0, len(data), 300_001))
    return checked(device.http.put(path, content=body, headers=headers))


def get(device, data):
    return checked(device.http.get(f"/blobs/{content_id(data)}", headers=device.headers))


def ref(data):
    return json.dumps({"blobId": content_id(data), "byteLength": len(data)}, separators=(",", ":"))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("size", [0, 1000, 30 * MB])
def test_a_blob_streams_in_and_out(server, partition, way, size):
    device, data = server.device(partition), random.Random(size).randbytes(size)
    assert device.commit(note("n", attachment=ref(data))) == "blob.not_found"
    heap = server.heap_bytes()
    put(device, data, way)
    assert device.commit(note("n", attachment=ref(data))) == "applied"
    assert content_id(get(device, data).content) == content_id(data)
    assert server.heap_bytes() - heap < 15 * MB


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("size", [10, 6 * MB])
def test_wrong_bytes_replace_nothing(server, partition, way, size):
    device = server.device(partition)
    device.upload(b"right")
    before = server.r2_objects(partition)
    for blob_id in (content_id(b"right"), content_id(b"absent")):
        with refused("blob.hash_mismatch", 400):
            put(device, bytes(size), way, blob_id)
    assert server.r2_objects(partition) == before


def test_bad_uploads_get_clear_errors(server, partition):
    device = server.device(partition)
    with refused("blob.hash_mismatch"):
        put(device, b"x", blob_id="..%2Fsegments")
    path = f"/blobs/{content_id(b'x')}"
    response = server.http.put(path, content=b"x" * 50, headers={**device.headers, "content-encoding": "gzip"})
    assert response.json()["code"] == "sync.invalid_request"
    assert server.http.put(path, content=b"x").status_code == 401
    for body in (b"", b'{"byteLength":-1}', b"[" * 5000):
        assert server.http.post(f"{path}/upload-grant", content=body, headers=device.headers).is_client_error
    assert server.r2_objects(partition) == {}


@pytest.mark.parametrize("way", WAYS)
def test_the_size_cap(briefs, partition, way):
    device = briefs.device(partition)
    with refused("blob.too_large", 413):
        put(device, bytes(1001), way)
    assert (briefs.r2_objects(partition), put(device, bytes(1000), way).status_code) == ({}, 200)


def test_only_a_row_in_scope_opens_a_blob(server, partition):
    page, alice = b"<script>alert(1)</script>", server.device(partition)
    bob, abroad = server.device(partition, "bob", {"project_id": ["q"]}), server.device(f"{partition}/blobs")
    server.http.put(f"/blobs/{content_id(page)}", content=page, headers={**alice.headers, "content-type": "text/html"})
    with refused("blob.forbidden", 403):
        get(alice, page)
    alice.commit(note("1", attachment=ref(page)))
    headers = get(alice, page).headers
    assert [headers[name] for name in ("content-type", "content-disposition", "x-content-type-options")] == [
        "application/octet-stream",
        "attachment",
        "nosniff",
    ]
    with refused("blob.forbidden", 403):
        get(bob, page)
    with refused("blob.not_found", 404):
        get(abroad, page)
    assert abroad.commit(note("1", attachment=ref(page))) == "blob.not_found"
    alice.commit(note("2", "q", attachment=ref(page)))
    assert get(bob, page).content == page
    alice.commit(delete(notes, "2"))
    with refused("blob.forbidden", 403):
        get(bob, page)


def test_a_grant_allows_one_upload_and_no_download(server, partition):
    device, path = server.device(partition), f"/blobs/{content_id(b'granted')}"

    def grant(size):
        return checked(server.http.post(f"{path}/upload-grant", json={"byteLength": size}, headers=device.headers))

    with refused("blob.too_large", 413):
        grant(100 * MB + 1)
    assert server.http.put(grant(6).json()["url"], content=b"granted").json()["code"] == "blob.too_large"
    url = grant(7).json()["url"]
    elsewhere = url.replace(content_id(b"granted"), content_id(b"another"))
    assert server.http.put(elsewhere, content=b"another").json()["code"] == "blob.forbidden"
    assert server.http.put(url, content=b"granted").status_code == 200
    assert device.commit(note("1", attachment=ref(b"granted"))) == "applied"
    assert server.http.get(url).json()["code"] == "blob.forbidden"


def test_on_workerd_the_sweep_takes_only_orphans(briefs, partition):
    device = briefs.device(partition)
    assert device.commit(doc("1", file=device.upload(b"kept"))) == "applied"
    device.upload(b"orphan")
    briefs.advance_clock(800, partition)
    assert len(briefs.r2_objects(partition)) == 2
    briefs.advance_clock(200, partition)
    assert list(briefs.r2_objects(partition)) == [blob_key(partition, content_id(b"kept"))]
    assert briefs.http.get(get(device, b"kept").json()["url"]).content == b"kept"


def uploaded(world, data):
    world.device().upload(data)
    return ref(data)


def test_a_blob_goes_a_grace_period_after_its_last_reference(in_process):
    world = in_process(brief.make())
    device, file = world.device(), uploaded(world, b"x")
    device.commit(doc("1", file=file), doc("2", file=file))
    world.pass_time(100 * DAY_MS)
    device.commit(doc("1"))
    world.pass_time(100 * DAY_MS)
    device.commit(delete(brief.docs, "2"))
    world.pass_time(31 * DAY_MS - 1)
    assert list(world.bucket.objects.values()) == [b"x"]
    world.pass_time(2 * DAY_MS)
    assert (world.bucket.objects, world.sql("SELECT * FROM _sync_blobs"), world.host.alarm_at) == ({}, [], None)


@pytest.mark.parametrize("rival", ["the same instance", "another instance"])
def test_the_sweep_never_takes_a_blob_from_a_concurrent_commit(in_process, rival):
    seen = set()

    async def after(steps, work):
        for _ in range(steps):
            await asyncio.sleep(0)
        return await work

    async def race(lead, sweeper, push):
        return await asyncio.gather(after(lead, sweeper.alarm()), after(-lead, push), return_exceptions=True)

    for lead in range(-40, 40):
        world = in_process(brief.make())
        file, device = uploaded(world, b"x"), world.device()
        world.pass_time(31 * DAY_MS - 1)
        body, sweeper = device.encode([commit(doc("1", file=file))]), world.partition
        if rival == "another instance":
            world.restart()
        world.host.advance(1)
        world.run(race(lead, sweeper, world.sync(body)))
        (outcome,) = Reply(world.run(world.sync(body))).outcomes
        world.pass_time(100 * DAY_MS)
        seen.add((outcome.replace("cached", "applied"), len(world.bucket.objects)))
    assert seen == {("applied", 1), ("blob.not_found", 0)}
