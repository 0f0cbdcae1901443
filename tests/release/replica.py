"""A Python client's file as SQL, and back."""

import sqlite3
from contextlib import closing

from durable.client import Client
from release.app.worker.app import app


def dump(path):
    with closing(sqlite3.connect(path)) as file:
        marks = (f"PRAGMA {name} = {file.execute(f'PRAGMA {name}').fetchone()[0]};" for name in _MARKS)
        return "\n".join([*marks, *file.iterdump(), ""]).encode()


def reopen(deployment, sample, path, **options):
    with closing(sqlite3.connect(path)) as file:
        file.executescript(sample.files["replica.sql"].decode())
    return Client(deployment.url, app.schema, path, token=deployment.token("bob"), **options)


_MARKS = ("application_id", "user_version")
