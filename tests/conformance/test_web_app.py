"""The field-service example's page in Chromium. Syncular's client is not on npm, so this needs a checkout."""

import json
import os
import shlex
import shutil
import subprocess
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest
from playwright.sync_api import expect

from durable import Put
from durable.project import toolchain
from durable.testing import Server
from support import ROOT
from support.typescript import packages, tsc

CHECKOUT = os.environ.get("SYNCULAR_CHECKOUT")
pytestmark = [
    pytest.mark.workerd,
    pytest.mark.skipif(
        not CHECKOUT, reason="needs SYNCULAR_CHECKOUT to name a checkout in which `bun install` has run"
    ),
]
ACME, BOILER, ROOF = (UUID(int=n) for n in range(1, 4))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With the packages that `npm install` would bring."""
    copied = shutil.copytree(ROOT / "docs/field_service", tmp_path_factory.mktemp("web") / "app")
    web, client = copied / "web", Path(CHECKOUT) / "packages/web-client"
    installed = {
        "@syncular/client": client,
        "@sqlite.org": client / "node_modules/@sqlite.org",
        "preact": packages() / "preact",
    }
    for name, source in installed.items():
        (web / "node_modules" / name).parent.mkdir(parents=True, exist_ok=True)
        (web / "node_modules" / name).symlink_to(source)
    _, *arguments = shlex.split(json.loads((web / "package.json").read_text())["scripts"]["build"])
    esbuild = toolchain.node_modules() / ".bin/esbuild"
    subprocess.run([esbuild, *arguments, "--conditions=bun"], cwd=web, env=toolchain.environment(), check=True)
    return copied


def test_it_compiles_against_synculars_own_types(folder):
    complaints = tsc(folder / "web", "--customConditions", "bun", "--allowImportingTsExtensions").splitlines()
    assert [line for line in complaints if line.startswith(("src/", "error", "tsconfig"))] == []


def test_it_works_offline_explains_refusals_and_shows_others_changes(folder, page):
    expect.set_options(timeout=30_000)
    with Server(folder) as server:
        tables, company = server.app.schema.tables, server.access("acme")
        rows = [
            ("customers", ACME, "Acme"),
            ("teams", "north", "North"),
            ("members", "dee", "dispatcher"),
            ("members", "ned", "technician"),
            ("team_members", "north", "ned"),
            ("prices", "valve", "Valve", Decimal("9.90")),
            ("parts", "valve", 2),
            ("orders", BOILER, "north", ACME, "Fix the boiler", "open", None, Decimal("80.00"), Decimal("31.00")),
            ("orders", ROOF, "north", ACME, "<b>Mend</b> the roof"),
        ]
        server.run(company.commit("first", [Put(tables[name], tables[name].row(*values)) for name, *values in rows]))
        dee, ned = (page.context.browser.new_context().new_page() for _ in range(2))
        for tab, user in ((dee, "dee"), (ned, "ned")):
            tab.goto(server.url)
            tab.get_by_label("Paste what").fill(server.token(user, "acme", {}))
            tab.get_by_role("button", name="Sign in").click()
            expect(tab.get_by_label("Summary")).to_have_count(2)
        office, van = (tab.locator(f"[data-id='{BOILER}']") for tab in (dee, ned))
        expect(office).to_contain_text("Cost 31.00")
        expect(van).not_to_contain_text("Cost")

        ned.evaluate("navigator.serviceWorker.ready")
        ned.context.set_offline(True)
        ned.reload()
        van.get_by_label("Status").select_option("done")
        expect(van).to_contain_text("Not sent yet")
        for left in (1, 0):
            ned.get_by_role("button", name="Use one").click()
            expect(ned.locator("[data-id=valve]")).to_contain_text(f"{left} left")
        ned.reload()
        expect(ned.get_by_role("status")).to_contain_text("3 to send")

        office.get_by_label("Summary").fill("Replace the boiler")
        dee.get_by_role("button", name="Use one").click()
        expect(dee.locator("[data-id=valve]")).to_contain_text("1 left")
        expect(dee.get_by_role("status")).to_have_text("All saved")
        ned.context.set_offline(False)
        expect(ned.get_by_role("alert")).to_contain_text("Someone else has used the last one")
        expect(van.get_by_label("Summary")).to_have_value("Replace the boiler")
        expect(office.get_by_label("Status")).to_have_value("done")
        expect(dee.locator("[data-id=valve]")).to_contain_text("0 left")
        ned.get_by_role("button", name="Dismiss").click()
        expect(ned.get_by_role("alert")).to_have_count(0)

        office.get_by_role("button", name="Invoice").click()
        expect(office).to_contain_text("Invoice 1: 80.00")
        dee.get_by_label("Search").fill("rofo")
        expect(dee.get_by_label("Summary")).to_have_value("<b>Mend</b> the roof")
