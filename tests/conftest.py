import os
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hypothesis
import pytest
from playwright.sync_api import sync_playwright

from durable.testing import Server
from support import ROOT
from support.admin import ADMIN_SECRET, READ_SECRET
from support.in_process import InProcess
from support.installing import copy_kit
from support.projects import make_project
from support.scans import scanning_queries
from support.servers import reset

hypothesis.settings.register_profile("kit", deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("kit")
_checked = {}
"""For each shared server, the statements whose plans have been looked at."""


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The modules that install come first and the quick ones last, so that both processes end together."""
    installing = {item.path for item in items if item.get_closest_marker("install")}
    long = {item.path for item in items if not item.get_closest_marker("quick")}
    items.sort(key=lambda item: (item.path not in installing, item.path not in long))


def lacking(what):
    """Skips the test, except in CI, where a skip would go unseen."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


@pytest.fixture(scope="session", autouse=True)
def own_registry(tmp_path_factory):
    """So that the tests' dev servers and the developer's do not find each other."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WRANGLER_REGISTRY_PATH", str(tmp_path_factory.mktemp("registry")))
        yield


@pytest.fixture(scope="session")
def fixtures():
    folder = os.environ.get("SSP2_FIXTURES")
    if not folder:
        lacking("SSP2_FIXTURES is not set; it names a folder with Syncular's vectors/ and schemas/")
    return Path(folder)


@pytest.fixture(scope="session")
def example_server():
    with Server(ROOT, variables={"SYNC_CORS_ORIGINS": "https://app.example, https://other.example/"}) as server:
        yield server


@pytest.fixture(scope="session")
def kit_source(tmp_path_factory):
    return copy_kit(tmp_path_factory.mktemp("kit"))


def shared(server):
    """Lends the server to one test, which fails if it makes the kit send a statement that scans."""
    yield server
    reset(server)
    assert scanning_queries(server, _checked.setdefault(server, set())) == []


def serve(name, tmp_path_factory):
    folder = make_project(tmp_path_factory.mktemp(name), (ROOT / f"tests/apps/{name}.py").read_text())
    with Server(folder) as server:
        yield server


@pytest.fixture(scope="session")
def lab_server(tmp_path_factory):
    yield from serve("lab", tmp_path_factory)


@pytest.fixture(scope="session")
def brief_server(tmp_path_factory):
    yield from serve("brief", tmp_path_factory)


@pytest.fixture(scope="session")
def office_server(tmp_path_factory):
    yield from serve("office", tmp_path_factory)


@pytest.fixture(scope="session")
def clinic_server(tmp_path_factory):
    yield from serve("clinic", tmp_path_factory)


@pytest.fixture(scope="session")
def workshop_server(tmp_path_factory):
    yield from serve("workshop", tmp_path_factory)


@pytest.fixture(scope="session")
def library_server(tmp_path_factory):
    yield from serve("library", tmp_path_factory)


@pytest.fixture(scope="session")
def grocer_server(tmp_path_factory):
    yield from serve("grocer", tmp_path_factory)


@pytest.fixture(scope="session")
def operated_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operated")
    (folder / "worker").mkdir()
    shutil.copy(ROOT / "tests/apps/lab.py", folder / "worker")
    make_project(folder, (ROOT / "tests/apps/operated.py").read_text())
    config = (folder / "wrangler.toml").read_text().replace('SYNC_DATABASES = "DB"', 'SYNC_DATABASES = "DB, MORE"')
    (folder / "wrangler.toml").write_text(f'{config}\n[[d1_databases]]\nbinding = "MORE"\ndatabase_name = "more"\n')
    variables = {"SYNC_ADMIN_SECRET": ADMIN_SECRET, "SYNC_JURISDICTION": "eu", "SYNC_LOCATION_HINT": "weur"}
    with Server(folder, variables={**variables, "SYNC_ADMIN_READ_SECRET": READ_SECRET}) as server:
        yield server


@pytest.fixture
def operated(operated_server, monkeypatch):
    """The app in operated.py on workerd. The command line is pointed at it."""
    monkeypatch.setenv("SYNC_ADMIN_SECRET", ADMIN_SECRET)
    monkeypatch.setenv("SYNC_URL", operated_server.url)
    yield operated_server
    reset(operated_server)


@pytest.fixture
def briefs(brief_server):
    """The app in brief.py on workerd."""
    yield from shared(brief_server)


@pytest.fixture
def clinics(clinic_server):
    """The app in clinic.py on workerd."""
    yield from shared(clinic_server)


@pytest.fixture
def workshops(workshop_server):
    """The app in workshop.py on workerd."""
    yield from shared(workshop_server)


@pytest.fixture
def offices(office_server):
    """The app in office.py on workerd."""
    yield from shared(office_server)


@pytest.fixture
def server(example_server):
    """The example app on workerd."""
    yield from shared(example_server)


@pytest.fixture
def labs(lab_server):
    """The app in lab.py on workerd."""
    yield from shared(lab_server)


@pytest.fixture
def page():
    """A tab of headless Chromium."""
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        lacking("no chromium on PATH, and CHROMIUM names none")
    quiet = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=quiet) as browser:
        yield browser.new_page()


@pytest.fixture
def partition():
    return f"tenant-{uuid.uuid4()}"


@pytest.fixture
def pool():
    with ThreadPoolExecutor(40) as executor:
        yield executor


@pytest.fixture
def in_process():
    made = []
    yield lambda *args, **kwargs: made.append(InProcess(*args, **kwargs)) or made[-1]
    for world in made:
        world.close()
