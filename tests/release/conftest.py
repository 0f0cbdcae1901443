import pytest

from release import RECORDS
from release.deployment import copy_app, serving
from release.sample import Sample

collect_ignore = ["records"]


@pytest.fixture(scope="session", params=sorted(RECORDS.iterdir()), ids=lambda folder: folder.name)
def record(request):
    """One release's folder."""
    return request.param


@pytest.fixture(scope="module")
def stations(record, tmp_path_factory):
    """The stations app with the release's migrations, and no later one."""
    return copy_app(tmp_path_factory.mktemp("release") / "stations", record / "migrations")


@pytest.fixture(scope="module")
def deployment(stations):
    """It has today's kit."""
    with serving(stations) as started:
        yield started


@pytest.fixture
def in_use(record):
    return Sample.load(record / "in_use")
