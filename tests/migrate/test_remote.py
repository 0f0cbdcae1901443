"""`--remote` through the real wrangler, against a stand-in for Cloudflare's API."""

import json

import pytest

from durable.doctor import secrets
from durable.migrate import targets
from durable.migrate.targets import Wrangler
from durable.project.config import Configuration, Project
from durable.project.errors import NoAnswer, ProjectError
from support.cloudflare import ACCOUNT, Cloudflare
from support.projects import durable, write

STAGING = [{"binding": "DB", "database_name": "shop-staging"}, {"binding": "shop-staging", "database_id": "live"}]
CONFIG = {
    "name": "shop",
    "main": "src/entry.py",
    "compatibility_flags": ["python_workers"],
    "d1_databases": [{"binding": "DB", "database_id": "live"}],
    "env": {"staging": {"d1_databases": STAGING}},
}


@pytest.fixture
def api(tmp_path, monkeypatch):
    write(tmp_path, {"wrangler.jsonc": json.dumps(CONFIG), "src/entry.py": "hs256()"})
    with Cloudflare({"shop": "live", "shop-staging": "test"}, {"shop": ["SYNC_JWT_SECRET"], "shop-staging": []}) as api:
        for name, value in api.variables.items():
            monkeypatch.setenv(name, value)
        yield api


def tables(api, database):
    return [name for (name,) in api.databases[database].execute("SELECT name FROM sqlite_master WHERE name GLOB 't?'")]


def test_files_apply_once_through_a_lost_reply_a_timeout_and_an_error(api, tmp_path):
    long = "".join(
        f"INSERT INTO t1 VALUES ('é%PATH% $HOME \"{'x' * 50_000}');" for _ in range(3)
    )  # No command line is.
    texts = [f"CREATE TABLE t1 (a); {long}", "CREATE TABLE t2 (a);", "CREATE TABLE t3 (a); SELECT * FROM absent;"]
    write(tmp_path, {f"migrations/{at + 1}.sql": text for at, text in enumerate(texts)})
    api.faults += [("lose", "TABLE t1"), ("timeout", "TABLE t2")]
    first = durable(tmp_path, "migrate", "apply", "--remote", "--env", "staging")
    assert "the remote database DB (shop-staging) of the environment staging" in first.stderr
    assert (first.exit_code, first.stdout, tables(api, "test")) == (1, "Applied 1.sql to DB\n", ["t1"])
    assert all(part in first.stderr for part in ("outcome of 2.sql on DB is unknown", "exceeded timeout", "--in-steps"))
    second = durable(tmp_path, "migrate", "apply", "--remote", "--env", "staging")
    assert (second.stdout, tables(api, "test"), tables(api, "live")) == ("Applied 2.sql to DB\n", ["t1", "t2"], [])
    assert (
        "3.sql failed on DB, and none of it was applied" in second.stderr and "no such table: absent" in second.stderr
    )
    assert api.databases["test"].execute("SELECT count(*), substr(a, 1, 13) FROM t1").get == (3, "é%PATH% $HOME")


def test_each_way_to_get_no_answer_is_named(api, tmp_path, monkeypatch):
    target = Wrangler(Project(tmp_path))
    api.faults += [("gateway", ""), ("hang", "")]
    with pytest.raises(NoAnswer, match="504"):
        target.batch("DB", ["SELECT 1"])
    with monkeypatch.context() as patch, pytest.raises(NoAnswer, match="no answer after 1 s"):
        patch.setattr(targets, "ANSWER_SECONDS", 1)
        target.batch("DB", ["SELECT 1"])
    monkeypatch.setenv("CLOUDFLARE_API_TOKEN", "another")
    with pytest.raises(NoAnswer, match="not authorized"):
        target.batch("DB", ["SELECT 1"])


def test_a_binding_that_wrangler_would_take_for_another_is_refused(api, tmp_path):
    with pytest.raises(ProjectError, match="for the database_name of DB"):
        Wrangler(Project(Configuration(tmp_path, "staging"))).batch("shop-staging", ["SELECT 1"])


def test_only_the_flag_loads_an_environments_own_account(api, tmp_path, monkeypatch):
    monkeypatch.delenv("CLOUDFLARE_ACCOUNT_ID")
    monkeypatch.setenv("CLOUDFLARE_ENV", "staging")
    write(tmp_path, {".env": f"CLOUDFLARE_ACCOUNT_ID={ACCOUNT}", ".env.staging": "CLOUDFLARE_ACCOUNT_ID=another"})
    Wrangler(Project(tmp_path)).batch("DB", ["CREATE TABLE t1 (a)"])
    assert tables(api, "test") == ["t1"]


def test_doctor_looks_at_the_secrets_of_the_environments_worker(api, tmp_path):
    assert secrets.secret(Project(tmp_path), remote=True, flags="") == "SYNC_JWT_SECRET"
    with pytest.raises(ProjectError, match="secret put SYNC_JWT_SECRET --env staging"):
        secrets.secret(Project(Configuration(tmp_path, "staging")), remote=True, flags=" --env staging")
