"""The second example: its own tests, and on workerd its largest cascade and the loading of its tables."""

import subprocess
import sys
from datetime import date
from decimal import Decimal
from uuid import UUID

import pytest

from durable import Delete, Limits, Put
from durable.auth.tokens import sign
from durable.limits import MIB
from durable.testing import Server
from support import ROOT
from support.admin import ADMIN_SECRET
from support.projects import durable
from support.servers import d1_cost

FOLDER = ROOT / "docs/field_service"
SECRET = "a secret for the tests of this example"
ACME, ORDER = UUID(int=1), UUID(int=2)


@pytest.mark.workerd
def test_its_own_tests_pass_on_workerd():
    command = [sys.executable, "-m", "pytest", "--workerd", "-p", "no:cacheprovider"]
    done = subprocess.run(command, cwd=FOLDER, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.fixture(scope="module")
def field_server():
    secrets = {
        "SYNC_ADMIN_SECRET": ADMIN_SECRET,
        "SYNC_JWT_SECRET": SECRET,
        "PAYMENT_SECRET": "pay",
        "OWNER_SECRET": "own",
    }
    with Server(FOLDER, variables=secrets) as server:
        yield server


@pytest.fixture
def run(field_server, monkeypatch):
    monkeypatch.setenv("SYNC_ADMIN_SECRET", ADMIN_SECRET)
    monkeypatch.setenv("SYNC_URL", field_server.url)
    return lambda *arguments: durable(FOLDER, "partitions", *arguments)


def test_the_largest_cascade_moves_and_deletes_in_a_few_calls(field_server, partition):
    server, tables, count = field_server, field_server.app.schema.tables, Limits().cascade_rows - 1
    customers, teams, orders, items = (tables[name] for name in ("customers", "teams", "orders", "line_items"))
    server.sql("INSERT INTO members VALUES (?, 'alice', 'admin', NULL, 1)", partition)
    device = server.device(partition)
    rows = [Put(customers, customers.row(ACME, "Acme")), Put(orders, orders.row(ORDER, "a", ACME, "Large"))]
    assert device.commit(*rows, *(Put(teams, teams.row(name, name)) for name in "ab")) == "applied"
    server.sql(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?3) INSERT INTO line_items "
        "SELECT ?1, printf('00000000-0000-0000-0000-%012d', i), ?2, NULL, 1, '9.90', 'a', ?4, 1 FROM n",
        *(partition, str(ORDER), count, str(ACME)),
    )
    device.subscribe(items, team_id="b")
    device.sync()
    with d1_cost(server) as moving:
        assert device.command("hand_over", order_id=str(ORDER), team_id="b")["status"] == "applied"
    device.sync()
    assert len(device.rows(items)) == count
    with d1_cost(server) as deleting:
        assert device.commit(Delete(customers, ACME)) == "applied"
    device.sync()
    assert (device.rows(items), moving["calls"], deleting["calls"]) == ({}, 10, 10)
    assert server.heap_bytes() <= 96 * MIB


def test_the_smoke_test_makes_up_a_row_of_typed_columns(field_server, run, partition):
    token = sign({"sub": "olga", "partition": partition, "owner": True, "exp": 2**32}, SECRET)
    for table in ("prices", "customers"):
        done = durable(
            FOLDER, "smoke", "--url", field_server.url, "--partition", partition, "--token", token, "--table", table
        )
        assert (done.exit_code, f"a row of {table}" in done.output) == (0, True), done.output


def test_a_price_list_is_loaded_and_written_out(field_server, run, partition, tmp_path):
    path = tmp_path / "Prices.CSV"
    path.write_text("Price list\nSKU;Name;Amount\nv;=Valve;9,90\np;Pipe;-1\n", "utf-8-sig")
    refused = run("load", partition, "prices", path)
    assert "line 4, column amount: '-1': it must be >= 0" in refused.stderr and "nothing was loaded" in refused.stderr
    path.write_text(path.read_text("utf-8").replace("-1", "1.200,00"), "utf-8")
    assert run("load", partition, "prices", path, "--dry-run").stdout.startswith("A dry run: 2 added")
    assert field_server.sql("SELECT 1 FROM _sync_partitions WHERE _sync_partition = ?", partition) == []
    assert run("load", partition, "prices", path).stdout == "2 added, 0 updated, 0 already there, 0 rejected.\n"
    device, prices = field_server.device(partition), field_server.app.schema.tables["prices"]
    field_server.sql("INSERT INTO members VALUES (?, 'alice', 'technician', NULL, 1)", partition)
    device.subscribe(prices)
    device.sync()
    assert device.rows(prices)["p"] == prices.row("p", "Pipe", Decimal("1200.00"))
    assert run("dump", partition, "prices", path).stdout.startswith("Wrote 2 rows")
    assert path.read_bytes() == b"\xef\xbb\xbfsku,name,amount\r\np,Pipe,1200.00\r\nv,'=Valve,9.90\r\n"
    assert run("load", partition, "prices", path).stdout == "0 added, 0 updated, 2 already there, 0 rejected.\n"


def test_the_webhook_and_the_report(field_server):
    server, tables = field_server, field_server.app.schema.tables
    rows = {
        "customers": (ACME, "Acme"),
        "teams": ("north", "North"),
        "orders": (ORDER, "north", ACME, "Boiler"),
        "invoices": (ORDER, ACME, Decimal("12.50"), date(2030, 1, 1)),
    }
    company = server.access("billed")
    server.run(company.commit("k", [Put(tables[name], tables[name].row(*values)) for name, values in rows.items()]))

    def pay(secret, **more):
        event = {"event_id": "e", "company": "billed", "invoice_number": 1} | more
        return server.http.post(
            "/webhooks/payment", json=event, headers={"authorization": f"Bearer {secret}"}
        ).status_code

    assert [pay("own"), pay("pay", company="nobody"), pay("pay", invoice_number="x"), pay("pay")] == [
        403,
        404,
        400,
        200,
    ]
    assert server.run(company.get(tables["invoices"], ORDER)).paid
    asked = {"params": {"since": "2020-01-01T00:00:00Z"}}
    report = server.http.get("/report", **asked, headers={"authorization": "Bearer own"}).json()
    assert (report["billed"]["billed"], "nobody" in report["billed"], report["failed"]) == ("12.50", False, [])
    assert server.http.get("/report", **asked).status_code == 403
