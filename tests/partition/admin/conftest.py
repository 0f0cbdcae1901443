from itertools import count

import httpx
import pytest

import studio
from durable.backup.api import AdminApi
from durable.cli import common
from support import ROOT
from support.projects import durable


@pytest.fixture
def operator(in_process, monkeypatch):
    """Makes the studio in process, on two databases. Its `command` runs `durable partitions` on the tenant."""

    def make(app=None, **options):
        world = in_process(app or studio.make(**options), databases=("A", "B"))
        world.api = AdminApi(world.http, "")
        transport = httpx.MockTransport(world.serve)
        monkeypatch.setattr(common, "http_client", lambda url: httpx.Client(base_url=url, transport=transport))
        monkeypatch.setattr("time.sleep", lambda _: None)
        monkeypatch.setenv("SYNC_ADMIN_SECRET", "any")

        def invoke(name, *arguments, **more):
            return durable(ROOT, "partitions", name, "tenant", *arguments, **more)

        def command(*arguments, status=0, **more):
            done = invoke(*arguments, **more)
            assert done.exit_code == status, done.output
            return done.output

        def write(actor, *mutations):
            return world.run(world.access("tenant", actor=actor).commit(str(next(keys)), mutations)).commit_seq

        keys = count()
        world.invoke, world.command, world.write = invoke, command, write
        return world

    return make


@pytest.fixture
def world(operator):
    return operator()
