"""The stations app on workerd, under any version of the kit. Samples are taken from it and put back into it."""

import json
import shutil
import sqlite3
import time
from base64 import b64decode
from contextlib import contextmanager
from urllib.parse import quote

import jwt
from click.testing import CliRunner
from websockets.sync.client import connect

from durable.cli import main
from durable.testing import Device, Server
from release import HERE
from release.app.worker.app import app
from release.sample import Sample, to_base64

PARTITION = "met office/é"
START_MS = 4_102_444_800_000
"""The year 2100."""
WAIT_SECONDS = 30
VARIABLES = {
    "SYNC_JWT_SECRET": "signs the tokens of the stations' users",
    "SYNC_URL_SECRET": "signs the stations' URLs",
    "SYNC_ADMIN_SECRET": "opens the stations' admin API",
}
ADMIN = {"authorization": f"Bearer {VARIABLES['SYNC_ADMIN_SECRET']}"}

_OWN = "name NOT GLOB 'sqlite_*' AND name NOT GLOB '_cf_*'"
_NOT_SHADOW = (
    "NOT EXISTS (SELECT 1 FROM sqlite_master v WHERE v.sql LIKE 'CREATE VIRTUAL%' AND m.name GLOB v.name || '_*')"
)
_OBJECTS = f"SELECT type, name, sql FROM sqlite_master m WHERE {_OWN} AND {_NOT_SHADOW} ORDER BY type != 'table', name"


def durable(folder, *arguments, status=0):
    """Runs the command line in this process, and returns what it printed."""
    arguments = ["--folder", str(folder), *map(str, arguments)]
    done = CliRunner().invoke(main, arguments, env=VARIABLES, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.output


def wait_for(check):
    deadline = time.monotonic() + WAIT_SECONDS
    while not check():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def copy_app(folder, migrations=None):
    shutil.copytree(HERE / "app", folder, ignore=shutil.ignore_patterns("__pycache__"))
    if migrations:
        shutil.copytree(migrations, folder / "migrations")
    return folder


def _statements(script):
    pending = ""
    for line in script.split("\n"):
        pending += line + "\n"
        if sqlite3.complete_statement(pending):
            yield pending
            pending = ""


def _decoded(values):
    return {key: b64decode(data) for key, data in values.items()}


class Deployment:
    def __init__(self, server):
        self.server = server
        self.http = server.http
        self.url = server.url
        self.set_clock(START_MS)

    def ask(self, action, *arguments):
        """Calls the method of that name in the app's entry.py."""
        return self.http.post(f"/sample/{action}", json=arguments).raise_for_status().json()

    def set_clock(self, now):
        self.now = now
        self.ask("clock", now)

    def ring(self, after_ms):
        """Moves the clock, and runs the object's alarm."""
        self.set_clock(self.now + after_ms)
        self._object("ring")

    def token(self, actor, partition=PARTITION, **claims):
        claims |= {"sub": actor, "partition": partition, "scopes": {}, "exp": self.now // 1000 + 30 * 86_400}
        return jwt.encode(claims, VARIABLES["SYNC_JWT_SECRET"])

    def device(self, actor, client_id, partition=PARTITION, **claims):
        headers = {"authorization": f"Bearer {self.token(actor, partition, **claims)}"}
        return Device(self.http, app.schema, headers, client_id=client_id)

    def admin(self, action, **params):
        return self.http.get(f"/admin/{action}", params=params, headers=ADMIN).raise_for_status().json()

    def partitions(self, *arguments, status=0):
        return durable(HERE, "partitions", *arguments, "--url", self.url, status=status)

    def socket(self, path, headers):
        return connect(f"ws{self.url.removeprefix('http')}{path}", additional_headers=headers, proxy=None)

    def object_path(self, action=""):
        """A request to it reaches the object as it is."""
        return f"/sample/object/{quote(PARTITION, safe='')}/{action}"

    def hibernated_socket(self, sample, tag):
        """A socket that the object finds when it wakes. Open them all straight after `restore`."""
        headers = {"x-tags": json.dumps([tag]), "x-attachment": to_base64(sample.attachments[tag])}
        return self.socket(self.object_path("socket"), headers)

    def take_sample(self):
        held = self._object("read")
        attachments = _decoded({tag: data for (tag,), data in held["sockets"]})
        stored = _decoded(held["storage"]), attachments, _decoded(self.ask("read_bucket"))
        return Sample(self._dump(), *stored, {"now": self.now})

    def restore(self, sample):
        """Replaces all that the deployment holds, and leaves nothing of the object in memory."""
        wait_for(lambda: not self._object("read")["sockets"])
        (objects,) = self.ask("sql", _OBJECTS)
        drops = [f'DROP TABLE "{name}"' for kind, name, _ in objects if kind == "table"]
        if statements := [*drops, *_statements(sample.database)]:
            self.ask("sql", *statements)
        self.ask("write_bucket", {key: to_base64(data) for key, data in sample.bucket.items()})
        self._object("write", {key: to_base64(data) for key, data in sample.storage.items()})
        self.set_clock(sample.notes["now"])
        self.ask("take", "delivered")
        self.ask("take", "calls")
        self.server.evict(PARTITION)

    def empty(self):
        """Leaves only what the migrations create."""
        self.restore(Sample("", {}, {}, {}, {"now": START_MS}))
        assert self.server.migrate() == []

    def _object(self, action, body=None):
        return self.http.post(self.object_path(action), json=body).raise_for_status().json()

    def _dump(self):
        (objects,) = self.ask("sql", _OBJECTS)
        tables = {name: sql for kind, name, sql in objects if kind == "table"}
        described = self.ask("sql", *(f'PRAGMA table_info("{name}")' for name in tables))
        values = (" || ',' || ".join(f'quote("{column[1]}")' for column in columns) for columns in described)
        found = self.ask("sql", *(f'SELECT {row} AS r FROM "{name}"' for name, row in zip(tables, values, strict=True)))
        inserts = [
            f'INSERT INTO "{name}" VALUES\n' + ",\n".join(f"({row})" for (row,) in rows)
            for name, rows in zip(tables, found, strict=True)
            if rows
        ]
        return "".join(f"{statement};\n" for statement in [*(sql for _, _, sql in objects), *inserts])


@contextmanager
def serving(folder):
    with Server(folder, variables=VARIABLES, migrate=False) as server:
        yield Deployment(server)
