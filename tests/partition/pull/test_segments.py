"""Segments by reference, and SQLite images."""

import asyncio
import base64
import json
import sqlite3
from contextlib import closing
from typing import Annotated

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

import brief
import lab
from durable import App, Encrypted, Limits, Row, Schema, Table
from durable.auth.signed_urls import Signer
from durable.partition.pull import images
from durable.protocol.requests import ACCEPT_EXTERNAL, ACCEPT_INLINE, ACCEPT_SIGNED_URLS, ACCEPT_SQLITE, PullHeader
from durable.settings import DAY_MS
from durable.testing import upsert
from durable.testing.credentials import SECRET
from support.rows import commit, doc, example_app, fill, item, task, tasks
from support.servers import d1_cost, eventually, references, refused, stored_ids, together

IMAGES = ACCEPT_INLINE | ACCEPT_EXTERNAL | ACCEPT_SQLITE


def reader(device, accept, table=tasks, page=0, projects=("p",)):
    device.pull = PullHeader(limit_snapshot_rows=page, accept=accept)
    device.subscribe(table, project_id=projects)
    return device


def test_a_download_is_authorized_again(server, partition):
    fill(server.device(partition), [task("1"), task("2", "q")])
    device = reader(server.device(partition), ACCEPT_EXTERNAL, projects=("p", "q"))
    (reference,) = references(device.sync_once())
    assert (reference.media_type, reference.url, list(device.rows(tasks))) == ("rows", None, ["1", "2"])
    subscription = device.subscriptions["tasks"]
    for scopes in (["p"], ["r"]):
        with refused("sync.forbidden", 403):
            server.device(partition, "bob", {"project_id": scopes}).download(subscription, reference)
    with refused("sync.not_found", 404):
        server.device(f"{partition}-other").download(subscription, reference)
    path = f"/segments/{reference.segment_id}"
    assert server.http.get(path).status_code == 401
    assert server.http.get(path, headers=device.headers).json()["code"] == "sync.invalid_request"


def test_large_pages_go_by_reference_with_gzip_and_an_etag(server, partition):
    fill(server.device(partition), [task(str(n), meta=json.dumps("x" * 3000)) for n in range(100)])
    device = reader(server.device(partition), ACCEPT_INLINE | ACCEPT_EXTERNAL)
    (reference,) = references(device.sync_once())
    written = server.r2_objects(partition)
    assert references(reader(server.device(partition), ACCEPT_EXTERNAL).sync_once()) == [reference]
    assert (len(written), server.r2_objects(partition)) == (1, written)
    assert references(reader(server.device(partition), ACCEPT_INLINE).sync_once()) == []

    path, headers = f"/segments/{reference.segment_id}", {**device.headers, "x-syncular-scopes": '{"project_id":["p"]}'}
    response = server.http.get(path, headers={**headers, "accept-encoding": "gzip"})
    assert (response.headers["content-encoding"], len(response.content)) == ("gzip", reference.byte_length)
    assert response.headers["cache-control"] == "private, max-age=0"
    headers["if-none-match"] = response.headers["etag"]
    assert server.http.get(path, headers=headers).status_code == 304
    stranger = server.device(partition, "bob", {"project_id": ["q"]})
    assert server.http.get(path, headers=headers | stranger.headers).status_code == 403


def test_a_signed_url_opens_its_own_segment_only(server, partition):
    fill(server.device(partition), [task("1"), task("2", "q")])
    devices = [reader(server.device(partition), ACCEPT_EXTERNAL | ACCEPT_SIGNED_URLS, projects=[p]) for p in "pq"]
    (one,), (other,) = (references(device.sync_once()) for device in devices)
    assert [list(device.rows(tasks)) for device in devices] == [["1"], ["2"]]
    path, token = one.url.split("?st=")
    payload, signature = token.split(".")
    claims = base64.urlsafe_b64decode(payload + "==")
    assert partition.encode() not in claims
    extended = base64.urlsafe_b64encode(claims.replace(b'"exp":', b'"exp":9')).decode().rstrip("=")
    for url in (f"/segments/{other.segment_id}?st={token}", f"{path}?st={extended}.{signature}", f"{path}?st=%ff."):
        assert server.http.get(url).json()["code"] == "sync.forbidden"
    assert server.http.get(f"/blobs/{one.segment_id}?st={token}").json()["code"] == "blob.forbidden"


class OpenSsl:
    async def encrypt(self, key, nonce, data):
        return AESGCM(key).encrypt(nonce, data, None)

    async def decrypt(self, key, nonce, data):
        return AESGCM(key).decrypt(nonce, data, None)


def verified(token, now=0, secret="secret", subject="s"):
    return asyncio.run(Signer(secret, OpenSsl()).verify(token, "seg", subject, now, "sync.forbidden"))


FIRST_RELEASES_TOKEN = (
    "eyJ2IjoxLCJzZWciOiJzIiwiYXVkIjoibHRSMjNJTE5ZbFFTNUZteTQ3a0RKaUpvRFk3V1NKM3hfaGZkemVtS3pqX1N2Y0pkc2pu"
    "RjNwNGdmUDFCV2YzbiIsImV4cCI6NX0.KrLJV2staakhgfhTqPSmYS7KaPp96y85iVwnt0wBp0U"
)


def test_a_signed_url_of_this_release_or_the_first_works_until_it_expires():
    link = asyncio.run(Signer("secret", OpenSsl()).link("", "tenant é", {"seg": "s"}, 5000))
    for token in (link.url.removeprefix("?st="), FIRST_RELEASES_TOKEN):
        assert verified(token, 4999)[0] == "tenant é"
        for wrong in ({"now": 5000}, {"secret": "another"}, {"subject": "t"}):
            with refused("sync.forbidden"):
                verified(token, **wrong)


def test_the_audience_is_the_partition_under_aes_gcm_and_the_same_in_all_its_urls(server, partition):
    fill(server.device(partition), [task("1"), task("2", "q")])
    devices = [reader(server.device(partition), ACCEPT_EXTERNAL | ACCEPT_SIGNED_URLS, projects=[p]) for p in "pq"]
    found = [each for device in devices for each in references(device.sync_once())]
    (one, claims), (other, others) = (verified(r.url.split("?st=")[1], 0, SECRET, r.segment_id) for r in found)
    assert (one, other, claims["aud"]) == (partition, partition, others["aud"])


def test_a_segment_expires_and_is_swept(in_process):
    world = in_process(brief.make())
    world.device().commit(doc("1"))
    device = reader(world.device(), ACCEPT_EXTERNAL, brief.docs)
    (reference,) = references(device.sync_once())
    world.host.advance(DAY_MS)
    with refused("sync.segment_expired"):
        device.download(device.subscriptions["docs"], reference)
    world.pass_time(1)
    assert (world.bucket.objects, world.sql("SELECT * FROM _sync_segments")) == ({}, [])


def test_fifty_clients_cause_one_image(server, partition):
    fill(server.device(partition), [task(str(n), done=n % 2 == 0, priority=n + 2) for n in range(2500)])
    devices = [reader(server.device(partition), IMAGES) for _ in range(50)]
    for device in devices:
        device.encode([])
    with d1_cost(server) as cost:
        replies = together(*(lambda d=device: d.send([d.pull, *d.subscriptions.values()]) for device in devices))
    (reference,) = references(replies[0])
    assert [references(reply) for reply in replies] == [[reference]] * 50
    assert (reference.media_type, reference.row_count, reference.as_of_commit_seq) == ("sqlite", 2500, 5)
    written = server.r2_objects(partition)
    with d1_cost(server) as one_build:
        server.device(partition).commit(task("elsewhere", "q"))
        assert references(reader(server.device(partition), IMAGES).sync_once()) != [reference]
    assert (len(written), cost["rows_read"] < 1.2 * one_build["rows_read"]) == (1, True)

    written = server.r2_objects(partition)
    server.evict(partition)
    late, by_rows = reader(server.device(partition), IMAGES), reader(server.device(partition), ACCEPT_INLINE)
    late.sync()
    by_rows.sync()
    assert server.r2_objects(partition) == written
    assert (len(late.rows(tasks)), late.rows(tasks)) == (2500, by_rows.rows(tasks))


@pytest.mark.parametrize("table", [lab.samples, lab.opaque], ids=lambda table: table.name)
def test_an_image_holds_every_value_exactly(labs, partition, table):
    rows = [
        lab.Sample("a", "p"),
        lab.Sample("007", "p", "1e3", 2**53 - 1, float("inf"), True, '{ "a": 1.0 }', b""),
        lab.Sample("é\0😀", "p", "a\0b😀", -(2**53) + 1, 5e-324, False, "12", bytes(range(256))),
    ]
    fill(labs.device(partition), [upsert(table, row) for row in [*rows, rows[0]]])
    device = reader(labs.device(partition), IMAGES, table, page=2)
    (reference,) = references(device.sync_once())
    assert (device.rows(table), device.versions(table)["a"]) == ({row.id: row for row in rows}, 2)
    with closing(sqlite3.connect(":memory:")) as image:
        image.deserialize(device.download(device.subscriptions[table.name], reference))
        about = image.execute("SELECT * FROM _syncular_segment").fetchall()
    assert about == [(1, table.name, 1, 1, reference.scope_digest, 3)]


@pytest.mark.parametrize("limits", [Limits(image_rows=29), Limits(image_bytes=4096)])
def test_a_table_too_large_for_an_image_comes_as_rows(in_process, limits):
    world = in_process(brief.make(limits=limits))
    fill(world.device(), [doc(str(n)) for n in range(30)])
    device = reader(world.device(), IMAGES, brief.docs, page=5)
    device.sync()
    assert (len(device.rows(brief.docs)), world.bucket.puts) == (30, 0)


def test_an_encrypted_table_comes_as_rows(in_process):
    class Secret(Row):
        id: str
        project_id: str
        text: Annotated[bytes, Encrypted("string")]

    secrets = Table("secrets", Secret, scopes=["project:{project_id}"])
    world = in_process(App(Schema(version=1, tables=[secrets])))
    fill(world.device(), [upsert(secrets, Secret(str(n), "p", b"x")) for n in range(3)])
    device = reader(world.device(), IMAGES, secrets, page=1)
    assert (references(device.sync_once()), len(device.rows(secrets))) == ([], 3)


def test_an_image_holds_the_write_that_its_reply_acknowledges(server, partition, pool):
    first, second = (reader(server.device(partition), IMAGES, page=1) for _ in range(2))
    fill(first, [task("1"), task("2")])
    server.inject("hold", match="INTO _sync_segments")
    building = pool.submit(first.sync_once)
    server.wait_until_held()
    pushing = pool.submit(second.send, [commit(task("3")), second.pull, *second.subscriptions.values()])
    eventually(lambda: "3" in stored_ids(server, partition, "tasks"))
    server.release()
    assert [references(each.result())[0].row_count for each in (building, pushing)] == [2, 3]


def test_an_image_build_gives_up_among_rows_that_it_omits(in_process, monkeypatch):
    monkeypatch.setattr(images, "ROWS_PER_READ", 5)
    monkeypatch.setattr(images, "SPARE_ROWS", 15)
    world = in_process(App(lab.schema, limits=Limits(image_rows=10), mergers={"yjs-doc": max}))
    fill(world.device(), [item(str(n), org_id="o" if n < 3 else "other") for n in range(100)])
    device = world.device()
    device.pull = PullHeader(limit_snapshot_rows=2, max_snapshot_pages=50, accept=IMAGES)
    device.subscribe(lab.items, org_id="o", projectId="p")
    device.sync()
    assert (len(device.rows(lab.items)), world.bucket.puts) == (3, 0)


@pytest.mark.parametrize("size", [30, 1000, 2100, 4200, 20_000])
def test_an_image_is_near_the_size_of_its_rows(in_process, size):
    world = in_process(example_app)
    device, count = world.device(), min(2_000_000 // size, 4000)
    fill(device, [task(f"{n:05}", meta=f'"{"x" * size}"') for n in range(count)])
    device.pull = PullHeader(limit_snapshot_rows=10, accept=IMAGES)
    device.subscribe(tasks, project_id="p")
    (image,) = references(device.sync_once())
    assert len(device.rows(tasks)) == count and image.byte_length < 1.35 * count * (size + 30) + 65_536
