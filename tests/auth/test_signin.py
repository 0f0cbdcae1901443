"""An identity provider's tokens, cookies, and a Worker with routes of its own. The app is the one in the docs."""

import asyncio
import json
import re
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from durable.auth import jwks
from durable.errors import Unavailable
from durable.protocol.requests import PullHeader
from durable.testing import Device, Server
from support import ROOT
from support.projects import durable, examples
from support.rows import fill, task, tasks
from support.servers import references, refused, retryable, stored_ids, together

KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}
ORIGIN = "https://app.example"
BY_PROVIDER = """ways = []
{}
def authenticate(request, env):
    return ways[int(request.headers.get("x-provider") or 0)](request, env)
"""


def public(algorithm, key, kid):
    return {**jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True), "kid": kid}


@pytest.fixture(scope="module")
def provider():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            http.fetches += 1
            self.send_response(http.status)
            self.end_headers()
            self.wfile.write(json.dumps({"keys": http.keys}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.fetches, http.status = 0, 200
        http.keys = [
            {"kty": "EC", "crv": "P-256", "x": "?", "kid": "ES256"},
            *(public(a, k, a) for a, k in KEYS.items()),
        ]
        threading.Thread(target=http.serve_forever).start()
        yield http
        http.shutdown()


@pytest.fixture(scope="module")
def site(tmp_path_factory, provider):
    folder = tmp_path_factory.mktemp("site")
    for name in ("worker", "migrations"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "wrangler.toml", folder)
    (folder / "pyproject.toml").write_text('[project]\ndependencies = ["fastapi<1"]')
    (folder / "worker/entry.py").write_text(examples("docs/joining.md")[0])
    first, *recipes = (code for code in examples("docs/signin.md") if "jwks(" in code)
    local = [
        re.sub('"https://[^"]*"', f'"http://127.0.0.1:{provider.server_port}/keys"', code, count=1) for code in recipes
    ]
    parts = [first.replace("cookie=", "refetch_seconds=0, cookie="), *local]
    (folder / "worker/auth.py").write_text(
        BY_PROVIDER.format("".join(f"{code}ways.append(authenticate)\n" for code in parts))
    )
    variables = {
        "SYNC_JWKS_URL": f"http://127.0.0.1:{provider.server_port}/keys",
        "SYNC_JWT_ISSUER": "https://id.example",
        "SYNC_JWT_AUDIENCE": "sync",
        "SYNC_CORS_ORIGINS": f"{ORIGIN}, *",
        "SYNC_ADMIN_SECRET": "admin",
        "SHOP_KEY": "shop",
    }
    with (
        Server(folder, variables=variables) as server,
        httpx.Client(base_url=f"{server.url}/api/sync", trust_env=False, timeout=60) as http,
    ):
        server.mounted, server.folder = http, folder
        (folder / ".dev.vars").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
        yield server


def token(algorithm="RS256", key=None, kid=None, **changes):
    claims = {"iss": "https://id.example", "aud": ["other", "sync"], "exp": time.time() + 600, "sub": "ann"}
    claims = {**claims, "org_id": "acme", "projects": ["p", "shipping"], **changes}
    given = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(given, key or KEYS[algorithm], algorithm, {"kid": kid or algorithm})


def device(site, bearer=None, **headers):
    return Device(
        site.mounted, site.app.schema, {**({"authorization": f"Bearer {bearer}"} if bearer else {}), **headers}
    )


@pytest.mark.parametrize("algorithm", KEYS)
def test_claims_become_actor_partition_and_scopes(site, provider, partition, algorithm):
    device(site, token()).sync()
    fetches = provider.fetches
    ann = device(site, token(algorithm, org_id=partition, partition="ignored", scopes={"project_id": ["*"]}))
    assert ann.push([task("a")], [task("b", "theirs")]).outcomes == ["applied", "sync.forbidden"]
    assert (stored_ids(site, partition, "tasks"), provider.fetches) == (["a"], fetches)


def test_bad_tokens_are_refused(site):
    head, body, signature = token().split(".")
    changes = [{"iss": "x"}, {"iss": None}, {"aud": "syn"}, {"aud": None}, {"exp": 1}, {"exp": None}, {"nbf": 2**40}]
    for bad in [
        *(token(**each) for each in [*changes, {"org_id": None}, {"projects": None}, {"projects": [1]}]),
        token(key=rsa.generate_private_key(65537, 2048)),
        token("ES256", kid="RS256"),
        token("RS512", KEYS["RS256"], "RS256"),
        token("HS256", json.dumps(public("RS256", KEYS["RS256"], "RS256")["n"]), "RS256"),
        jwt.encode({"sub": "ann"}, None, "none"),
        f"{head}.{token(sub='root').split('.')[1]}.{signature}",
        f"{head}.{body}.",
        f"{head}.{body}.A",
        "a.b.c",
    ]:
        with refused("sync.auth_required", 401):
            device(site, bad).sync()


COGNITO = "https://cognito-idp.eu-west-1.amazonaws.com/eu-west-1_example"
PROVIDERS = {
    "Clerk": (
        "RS256",
        {"iss": "https://clerk.example.com", "azp": "http://localhost:5173", "sid": "sess_1", "v": 2, "fva": [7, -1]},
        lambda tenant: {"o": {"id": tenant, "rol": "admin", "slg": "acme"}, "nbf": time.time() + 1},
        [{"azp": None}, {"azp": "https://other.example"}, {"sts": "pending"}, {"o": None}, {"nbf": 2**40}],
    ),
    "Auth0": (
        "RS256",
        {
            "iss": "https://example.eu.auth0.com/",
            "aud": ["https://sync.example.com", "https://example.eu.auth0.com/userinfo"],
        },
        lambda tenant: {"org_id": tenant, "azp": "client", "scope": "openid"},
        [{"iss": "https://example.eu.auth0.com"}, {"aud": "client"}, {"aud": None}, {"org_id": None}],
    ),
    "Cognito": (
        "RS256",
        {"iss": COGNITO, "client_id": "1example23456789", "token_use": "access", "cognito:groups": ["p"], "version": 2},
        lambda tenant: {"tenant": tenant, "username": "ann", "scope": "aws.cognito.signin.user.admin"},
        [{"client_id": "other"}, {"client_id": None, "aud": "1example23456789"}, {"token_use": "id"}],
    ),
    "Firebase": (
        "RS256",
        {"iss": "https://securetoken.google.com/example-project", "aud": "example-project", "user_id": "ann"},
        lambda tenant: {"tenant": tenant, "firebase": {"identities": {}, "sign_in_provider": "password"}},
        [{"iss": "https://securetoken.google.com/other", "aud": "other"}, {"tenant": None}],
    ),
    "Supabase": (
        "ES256",
        {"iss": "https://example.supabase.co/auth/v1", "aud": "authenticated", "role": "authenticated", "aal": "aal1"},
        lambda tenant: {"app_metadata": {"provider": "email", "tenant": tenant}, "is_anonymous": False},
        [{"is_anonymous": True}, {"role": "anon"}, {"app_metadata": {}, "user_metadata": {"tenant": "acme"}}],
    ),
    "Better Auth": (
        "EdDSA",
        {"iss": "https://app.example.com", "aud": "https://app.example.com", "id": "ann", "emailVerified": True},
        lambda tenant: {"activeOrganizationId": tenant},
        [{"aud": "https://other.example"}, {"activeOrganizationId": None}],
    ),
    "Cloudflare Access": (
        "RS256",
        {"iss": "https://example.cloudflareaccess.com", "aud": ["the-aud-tag"], "type": "app"},
        lambda tenant: {"sub": "", "common_name": "ann"},
        [{"aud": ["another-tag"]}, {"common_name": None}],
    ),
}


@pytest.mark.parametrize("name", PROVIDERS)
def test_the_manuals_recipe(site, partition, name):
    algorithm, fixed, own, refusable = PROVIDERS[name]
    is_access = name == "Cloudflare Access"

    def client(headers=(), **changes):
        claims = {"aud": None, "org_id": None, "projects": None, **fixed, **own(partition), **changes}
        signed, chosen = (
            token(algorithm, **claims),
            {"x-provider": str(list(PROVIDERS).index(name) + 1), **dict(headers)},
        )
        return device(site, **chosen, **{"cf-access-jwt-assertion" if is_access else "bearer": signed})

    assert client().commit(task("a")) == "applied"
    assert stored_ids(site, "company" if is_access else partition, "tasks") == ["a"]
    with client().connect() as socket:
        assert socket.hello.actor_id == "ann"
    for changes in [*refusable, {"exp": time.time() - 10}]:
        with refused("sync.auth_required", 401):
            client(**changes).sync()
    if is_access:
        client({"origin": ORIGIN}).sync()
        with refused("sync.forbidden", 403):
            client({"origin": "https://other.example"}).sync()


def test_token_explains_a_refusal(site):
    done = durable(site.folder, "token", "--explain", f"Bearer {token(aud=None, azp=ORIGIN)}\n")
    assert (done.exit_code, f'azp: "{ORIGIN}"' in done.stdout) == (1, True)
    assert done.stdout.endswith(
        "Refused: the token has no aud claim. It has azp, which audience_claim='azp' checks in its place.\n"
    )
    for given, last in ((token(), "Accepted."), (token(exp=1), "has expired."), ("opaque", "Not enough segments.")):
        assert durable(site.folder, "token", "--explain", given, "--url", site.mounted.base_url).stdout.endswith(
            f"{last}\n"
        )


def test_fastapi_needs_no_entropy_that_cloudflare_refuses(site):
    assert "Entropy" not in site.log()


def test_a_rotation_is_followed_and_an_outage_is_no_refusal(site, provider):
    device(site, token()).sync()
    key, old = ed25519.Ed25519PrivateKey.generate(), provider.keys
    provider.keys, provider.status = [public("EdDSA", key, "new")], 500
    try:
        device(site, token()).sync()
        with retryable():
            device(site, token("EdDSA", key, "new")).sync()
        provider.status = 200
        together(*[device(site, token("EdDSA", key, "new")).sync for _ in range(8)])
        with refused("sync.auth_required"):
            device(site, token()).sync()
    finally:
        provider.keys, provider.status = old, 200


def test_keys_are_fetched_at_a_bounded_rate():
    clock, fetched, up = [0], [], [True]

    async def fetch():
        fetched.append(clock[0])
        await asyncio.sleep(0.03)
        return json.dumps({"keys": [public("EdDSA", KEYS["EdDSA"], "known")]}) if up[0] else "<html>"

    async def verifies(_):
        return True

    async def ask(at, kid):
        clock[0] = at
        return set(await asyncio.gather(*(keys.accepts({"alg": "EdDSA", "kid": kid}, verifies) for _ in range(20))))

    async def run():
        assert await ask(0, "known") == {True}
        assert [await ask(at, "unknown") for at in (29_999, 30_000, 30_001)] == [{False}] * 3
        assert await ask(630_001, "known") == {True}
        assert fetched == [0, 30_000, 630_001]
        up[0] = False
        assert await ask(80_000_000, "known") == {True}
        with pytest.raises(Unavailable):
            await ask(90_000_000, "known")
        up[0], keys._fetching = True, True  # As after a request that was cancelled in its fetch.
        assert await ask(90_010_000, "known") == {True}

    keys = jwks.KeySet(fetch, lambda: clock[0], 30_000)
    asyncio.run(run())


def test_weak_and_foreign_keys_are_left_out():
    good = public("RS256", KEYS["RS256"], "good")
    others = [
        {**good, "use": "enc"},
        {**good, "alg": "PS256"},
        {**good, "n": good["n"][:171]},
        {"kty": "oct", "k": "x"},
        7,
    ]
    assert [key.id for key in jwks.parse_key_set(json.dumps({"keys": [*others, good]}))] == ["good"]


def test_a_cookie_counts_only_from_a_known_origin(site, partition):
    cookie = f"theme=dark; session={token(org_id=partition)}"
    for origin in (ORIGIN, site.url):
        browser = device(site, cookie=cookie, origin=origin)
        assert browser.commit(task("a")) == "applied"
        with browser.connect() as live:
            assert live.hello.actor_id == "ann"
    for headers in ({"origin": "https://other.example"}, {"origin": "null"}, {"origin": "*"}, {}):
        stranger = device(site, cookie=cookie, **headers)
        for call in (stranger.sync, stranger.connect, lambda: stranger.upload(b"x")):  # noqa: B023
            with refused("sync.forbidden", 403):
                call()
    assert site.mounted.get(f"/blobs/sha256:{'0' * 64}", headers={"cookie": cookie}).json()["code"] == "blob.not_found"
    device(site, token(), cookie=cookie, origin="https://other.example").sync()


def test_the_apps_own_routes_lie_beside_the_prefix(site):
    paid = [site.http.post("/orders/7/paid", headers={"x-api-key": key}) for key in ("shop", "shop", "wrong")]
    assert [(each.status_code, each.json()) for each in paid] == [(200, {"commit": 1})] * 2 + [
        (401, {"detail": "Unauthorized"})
    ]
    assert [site.http.post(path).json()["detail"] for path in ("/sync", "/api/syncx/sync", "/api/sync/other")] == [
        "Not Found"
    ] * 3
    ann = device(site, token())
    fill(ann, (task(str(n)) for n in range(20)))
    ann.subscribe(tasks, project_id=["shipping", "p"])
    ann.pull = PullHeader(limit_snapshot_rows=5, accept=15)
    (image,) = references(ann.sync_once())
    assert (image.url.startswith(f"{site.url}/api/sync/segments/"), ann.rows(tasks)["ship-7"].title) == (
        True,
        "Ship order 7",
    )
    grant = site.mounted.post(f"/blobs/sha256:{'0' * 64}/upload-grant", json={"byteLength": 1}, headers=ann.headers)
    assert grant.json()["url"].startswith(f"{site.url}/api/sync/blobs/")
    assert site.mounted.get("/admin", follow_redirects=True).url.path == "/api/sync/admin/"
