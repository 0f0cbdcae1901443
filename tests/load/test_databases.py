"""Adopting a whole database: its proposal, unedited, takes all of its rows."""

import shutil
import sqlite3
from contextlib import closing, nullcontext
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from click.testing import CliRunner

from durable import Delete
from durable.backup import api
from durable.cli import main
from support import ROOT
from support.projects import durable

SOURCE = """
CREATE TABLE "Blog Post" (
    id INTEGER PRIMARY KEY, made DATETIME, seen DATETIME DEFAULT CURRENT_TIMESTAMP, either TIMESTAMP, seconds DATETIME,
    day DATE, price DECIMAL(10, 2) check /* ( */ (price >= 0), views BIGINT, mixed INT, anything,
    state TEXT CHECK (state IN ('new', 'it''s old')), author INT REFERENCES staff ON DELETE SET NULL ON UPDATE CASCADE,
    next INT REFERENCES "blog post"(ID), lost INT REFERENCES staff, CHECK (seen > '2000'));
CREATE TABLE post_tags (post INT NOT NULL REFERENCES "Blog Post" ON DELETE CASCADE, tag TEXT, PRIMARY KEY (post, tag));
CREATE TABLE staff (id INTEGER PRIMARY KEY, email TEXT, office TEXT REFERENCES offices ON DELETE SET DEFAULT,
    UNIQUE (email COLLATE nocase) ON CONFLICT REPLACE);
CREATE TABLE offices (code TEXT PRIMARY KEY, boss INT NOT NULL REFERENCES staff) WITHOUT ROWID;
CREATE TABLE _Pairs (A TEXT NOT NULL, B TEXT NOT NULL REFERENCES staff (email),
    FOREIGN KEY (A, B) REFERENCES post_tags);
CREATE UNIQUE INDEX pairs ON _Pairs (A, B);
CREATE UNIQUE INDEX one_new ON "Blog Post" (author) WHERE state = 'new';
CREATE TABLE profile (staff_id INTEGER PRIMARY KEY REFERENCES staff, joined datetime);
CREATE TABLE log (line TEXT);
CREATE TRIGGER stamp AFTER INSERT ON LOG BEGIN SELECT 1; END;
CREATE VIEW recent AS SELECT 1;
CREATE VIRTUAL TABLE words USING fts5(text);
INSERT INTO "Blog Post" VALUES
    (1, 1700000000000, '2024-05-06 07:08:09', 1700000000001, 1700000000, '2024-02-29', 12.5, 9007199254740993, 1, x'00',
     'new', 1, 2, 999),
    (2, NULL, NULL, '2024-05-06T07:08:09.5+02:00', NULL, NULL, 3, 1, 'two', 'text', NULL, NULL, 1, NULL);
INSERT INTO post_tags VALUES (1, 'a,b'), (2, 'a');
INSERT INTO _Pairs VALUES ('x', 'y');
INSERT INTO profile VALUES (1, '2024-01-01 10:00:00.123456');
INSERT INTO log VALUES ('same'), ('same');
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "old.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(SOURCE)
        database.executemany("INSERT INTO staff VALUES (?, ?, ?)", [(n, f"{n}@x", f"o{n}") for n in range(1, 301)])
        database.execute("INSERT INTO offices SELECT office, id FROM staff")
        database.commit()
    return path


@pytest.fixture(scope="module")
def proposal(source):
    return CliRunner().invoke(main, ["migrate", "propose", "--file", str(source)], catch_exceptions=False).stdout


def test_types_are_judged_from_the_stored_values(proposal):
    types = {"made": "EpochMillis", "seen": "datetime", "either": "datetime", "seconds": "int", "day": "date"}
    types |= {"price": "Decimal", "views": "Int64", "mixed": "str", "anything": "bytes", "joined": "str"}
    assert [name for name, kind in types.items() if f"    {name}: {kind} | None\n" not in proposal] == []


def test_what_the_source_enforces_is_declared_or_listed(proposal):
    declared, _, listed = proposal.partition("# What the source has")
    for text in (
        'primary_key=["post", "tag"]',
        'primary_key=["A", "B"]',
        '"price >= 0")',
        "\"state IN ('new', 'it''s old')\")",
        '"post", Blog_Post, on_delete="cascade")',
        '"author", staff, on_delete="set_null")',
        '"next", Blog_Post)',
    ):
        assert text in declared
    for text in (
        "Blog Post: CHECK (seen > '2000')",
        "Blog Post: the foreign key (lost) to staff: 1 rows have no such parent",
        "Blog Post: a foreign key has an ON UPDATE action",
        "Blog Post: unique index one_new is partial",
        "staff: a key compares by nocase",
        "staff: a constraint has ON CONFLICT REPLACE",
        "ON DELETE SET DEFAULT becomes a restriction",
        "_Pairs: the foreign key (B) to staff",
        "_Pairs: the foreign key (A, B) to post_tags",
        "log: trigger stamp will not fire",
        "log: it has no usable key",
        "profile: column joined has times finer than milliseconds",
        "recent: a view",
        "words: a view or virtual table",
    ):
        assert text in listed


def test_a_copy_that_is_cut_off_resumes_and_ends_equal(source, proposal, tmp_path, in_process, monkeypatch):
    (tmp_path / "worker").mkdir()
    (tmp_path / "worker/app.py").write_text(proposal)
    for name in ("wrangler.toml", "worker/entry.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    names = {"__name__": "declarations"}
    exec(proposal, names)
    world = in_process(names["app"])
    tables = world.app.schema.tables
    monkeypatch.setattr("durable.cli.adopt_database.http_client", lambda url: nullcontext(world.http))
    monkeypatch.setattr(api, "ATTEMPTS", 1)
    monkeypatch.setenv("SYNC_ADMIN_SECRET", "secret")

    def copy():
        return durable(tmp_path, "migrate", "copy", "--file", source, "--partition", "tenant")

    world.inject("after", match="INSERT INTO _sync_results")
    assert "Run the same command again to resume" in copy().stderr
    assert copy().stdout == "108 rows copied, 500 already there, 0 refused.\n"
    posts = tables["Blog_Post"]
    moments = (datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC), datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC))
    first = (1, *moments, moments[0].replace(microsecond=1000), 1700000000, date(2024, 2, 29), Decimal("12.50"))
    assert world.rows(posts)["1"] == posts.row(*first, 2**53 + 1, "1", b"\0", "new", 1, 2, 999)
    assert world.sql("SELECT price, either FROM Blog_Post WHERE id = 2") == [("3.00", "2024-05-06T05:08:09.500Z")]
    with closing(sqlite3.connect(source)) as database:
        for name, columns in {
            "staff": "id, email, office",
            "offices": "code, boss",
            "post_tags": "post, tag",
            "log": "line",
        }.items():
            sql = f"SELECT {columns} FROM {name} ORDER BY 1"
            assert world.sql(sql) == database.execute(sql).fetchall()
    assert world.device().commit(Delete(tables["log"], 1)) == "applied"
    assert copy().stdout == "0 rows copied, 608 already there, 0 refused.\n"
    assert len(world.rows(tables["log"])) == 1
