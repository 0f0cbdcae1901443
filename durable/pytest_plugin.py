"""Fixtures for testing an app. pytest loads this wherever the kit is installed, so the rest loads only when used."""

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from durable.app import App
    from durable.testing import Server, Tenant


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--workerd", action="store_true", help="Run the sync_partition fixture on real workerd.")


@pytest.fixture(scope="session")
def _durable_app(pytestconfig: pytest.Config) -> tuple["App", list[str]]:
    from durable.migrate import applying, migrations
    from durable.project.errors import ProjectError
    from durable.project.source import Source, nearest_config

    try:
        project = Source.read(nearest_config(pytestconfig.rootpath))
        app = project.load_app()
        if problems := applying.check_files(project.migrations, app.schema):
            raise ProjectError(f"{problems[0]}; run `durable migrate new`")
    except ProjectError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    return app, [file.text for file in migrations.read_folder(project.migrations)]


@pytest.fixture(scope="session")
def workerd_server(pytestconfig: pytest.Config, _durable_app: object) -> Iterator["Server"]:
    """The app on real workerd, shared by all tests. It takes the tests' own tokens, whatever the app's sign-in."""
    from durable.project.source import nearest_config
    from durable.testing import Server

    with Server(nearest_config(pytestconfig.rootpath), bare=True) as server:
        yield server


@pytest.fixture
def workerd_partition(workerd_server: "Server") -> Iterator["Tenant"]:
    """A fresh partition on real workerd."""
    from durable.testing import Tenant, mistakes

    earlier = len(workerd_server.log())
    yield Tenant(workerd_server)
    workerd_server.release()
    mistakes.warn_of(workerd_server.log()[earlier:].splitlines())


@pytest.fixture
def sync_partition(request: pytest.FixtureRequest, _durable_app: tuple["App", list[str]]) -> Iterator["Tenant"]:
    """A fresh partition in this process, or with --workerd on real workerd."""
    from durable.testing import Tenant
    from durable.testing.in_process import InProcessServer

    if request.config.getoption("--workerd"):
        yield request.getfixturevalue("workerd_partition")
    else:
        with closing(InProcessServer(*_durable_app)) as local:
            yield Tenant(local)
