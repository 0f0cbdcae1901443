"""The Worker: authentication, CORS, content types, compression and whole-request limits."""

import base64
import gzip
import json
import time

import jwt
import pytest

from durable import Identity
from durable.protocol.envelope import CONTENT_TYPE
from durable.protocol.requests import PullHeader
from durable.rpc import CALL_HEADER, Call, decode_call
from durable.testing import Reply, Server
from support import ROOT
from support.rows import commit, task, tasks
from support.servers import d1_cost, eventually, refused, stored

SECRET = "a secret that only this test server knows"
NEVER = 4_000_000_000


def claims(**changes):
    given = {"sub": "alice", "partition": "auth", "scopes": {"project_id": ["p"]}, "exp": NEVER, **changes}
    return {name: value for name, value in given.items() if value is not None}


def status_with(server, token):
    device = server.device("auth")
    return device.post(device.encode([PullHeader()]), {"authorization": f"Bearer {token}"}).status_code


def test_a_token_from_another_library_is_accepted(server):
    assert status_with(server, jwt.encode(claims(), SECRET)) == 200
    assert status_with(server, jwt.encode(claims(scopes={"project_id": "*"}, iss="me", nbf=0), SECRET)) == 200


@pytest.mark.parametrize(
    "changes",
    [
        {"exp": None},
        {"exp": 1},
        {"exp": "4000000000"},
        {"exp": True},
        {"nbf": NEVER},
        {"sub": None},
        {"sub": ""},
        {"sub": 7},
        {"partition": None},
        {"partition": "x" * 257},
        {"scopes": ["p"]},
        {"scopes": {"project_id": [1]}},
    ],
)
def test_bad_claims_are_refused(server, changes):
    assert status_with(server, jwt.api_jws.encode(json.dumps(claims(**changes)).encode(), SECRET)) == 401


def test_expiry_has_no_leeway(server):
    assert status_with(server, jwt.encode(claims(exp=time.time() - 0.5), SECRET)) == 401


def test_forged_tokens_are_refused(server):
    good = jwt.encode(claims(), SECRET)
    head, _, signature = good.split(".")
    other = jwt.encode(claims(partition="theirs"), SECRET).split(".")[1]
    forged = [
        jwt.encode(claims(), "x" * 40),
        jwt.encode(claims(), None, "none"),
        jwt.encode(claims(), SECRET * 2, "HS512"),
    ]
    for token in [*forged, f"{head}.{other}.{signature}", good + "A", "a.b", "..", "junk"]:
        assert status_with(server, token) == 401


def test_an_error_has_the_catalogs_shape(server):
    response = server.http.post("/sync", params={"access_token": jwt.encode(claims(), SECRET)}, content=b"")
    assert response.status_code == 401
    assert response.json() == {
        "code": "sync.auth_required",
        "category": "auth-required",
        "retryable": True,
        "recommendedAction": "refreshAuth",
        "message": "the request has no valid credentials",
    }


def test_without_a_secret_every_request_is_refused_and_the_log_says_why():
    with Server(ROOT, variables={"SYNC_JWT_SECRET": ""}) as server:
        with refused("sync.auth_required", 401):
            server.device("p").sync()
        eventually(lambda: "SYNC_JWT_SECRET is not set" in server.log())


def test_a_client_cannot_supply_the_identity(server, partition):
    device = server.device(partition, "mallory", {"project_id": ["mine"]})
    forged = Call(1, "sync", Identity("root", partition, {"project_id": ["*"]})).encode()
    response = device.post(device.encode([commit(task("a", "theirs"))]), {CALL_HEADER: forged})
    assert Reply(response.content).outcomes == ["sync.forbidden"]


def test_the_call_to_the_object_is_versioned():
    def header(**fields):
        return base64.b64encode(
            json.dumps({"route": "sync", "identity": {"actor": "a", "partition": "p"}, **fields}).encode()
        )

    assert decode_call(header(version=1, added_later=True)).identity == Identity("a", "p")
    with pytest.raises(ValueError, match="version 2"):
        decode_call(header(version=2))


def test_routes_methods_and_content_types(server, partition):
    device = server.device(partition)
    body = device.encode([PullHeader()])
    assert server.http.get("/nowhere").json()["code"] == "sync.not_found"
    assert server.http.get("/sync").status_code == 405
    assert server.http.post("/__dev/sql", content="{}").status_code == 404
    assert device.post(body, {"content-type": "application/json"}).status_code == 415
    assert device.post(body, {"content-encoding": "br"}).status_code == 415
    assert (
        device.post(body, {"content-type": f"{CONTENT_TYPE}; charset=binary"}).headers["content-type"] == CONTENT_TYPE
    )


def test_cors_answers_allowed_origins_on_errors_too(server, partition):
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization,content-type"}
    preflight = server.http.options("/sync", headers={"origin": "https://other.example", **asking})
    assert preflight.status_code == 204
    assert preflight.headers["access-control-allow-origin"] == "https://other.example"
    assert "authorization" in preflight.headers["access-control-allow-headers"]
    device, origin = server.device(partition), {"origin": "https://app.example"}
    for response, status in [
        (device.post(device.encode([PullHeader()]), origin), 200),
        (device.post(b"junk", origin), 400),
        (server.http.post("/sync", headers=origin), 401),
        (server.http.get("/nowhere", headers=origin), 404),
    ]:
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (
            status,
            "https://app.example",
        )
    stranger = server.http.options("/sync", headers={"origin": "https://app.example.evil.example", **asking})
    assert "access-control-allow-origin" not in stranger.headers


def test_gzip_works_both_ways(server, partition):
    device = server.device(partition)
    device.subscribe(tasks, project_id="p")
    body = device.encode(
        [commit(task("a", meta=json.dumps("x" * 200_000))), PullHeader(), *device.subscriptions.values()]
    )
    two_members = gzip.compress(body[:100]) + gzip.compress(body[100:])
    response = device.post(two_members, {"content-encoding": "gzip", "accept-encoding": "zstd, gzip"})
    assert response.headers["content-encoding"] == "gzip"
    assert response.num_bytes_downloaded < 10_000 < len(response.content)
    assert Reply(response.content).outcomes == ["applied"]
    for refusing in ("identity", "gzip;q=0"):
        plain = device.post(body, {"accept-encoding": refusing})
        assert "content-encoding" not in plain.headers
        assert Reply(plain.content).outcomes == ["cached"]


def test_malformed_bodies_are_refused_and_store_nothing(server, partition):
    device = server.device(partition)
    body = device.encode([commit(task("a"))])
    packed = gzip.compress(body)
    with d1_cost(server) as cost:
        for bad, headers in [(b"", {}), (body[:-1], {}), (body + b"\0", {}), (packed, {})] + [
            (bad, {"content-encoding": "gzip"}) for bad in (body, packed[:-3], packed + b"junk", b"")
        ]:
            response = device.post(bad, headers)
            assert (response.status_code, response.json()["code"]) == (400, "sync.invalid_request")
    assert cost["calls"] == 0


def test_an_oversized_request_gets_413(server, partition):
    device = server.device(partition)
    megabyte = bytes(1_000_000)
    for body, headers in [
        (megabyte * 90, {}),
        ((megabyte for _ in range(20)), {}),
        (gzip.compress(megabyte * 90), {"content-encoding": "gzip"}),
    ]:
        response = device.post(body, headers)
        assert (response.status_code, response.json()["code"]) == (413, "sync.invalid_request")
    assert stored(server, partition, "_sync_partitions") == []
    assert device.commit(task("a")) == "applied"
