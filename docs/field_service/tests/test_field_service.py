"""`pytest` runs these in process. `pytest --workerd` runs them on the real runtime."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from uuid import uuid4

import pytest
from msgspec.structs import replace

import schema as s
from billing import Payment, mark_paid
from durable import Delete, Put

ACME, ORDER = uuid4(), uuid4()
BOILER = s.Order(ORDER, "north", ACME, "Fix the boiler", price=Decimal("80.00"), cost=Decimal("31.00"))


@pytest.fixture
def company(sync_partition):
    """An admin, a dispatcher, a technician in each of two teams, and a customer with one order."""
    rows = [
        (s.customers, s.Customer(ACME, "Acme", s.Address("1 Main St", "Springfield"))),
        (s.members, s.Member("ada", s.Role.ADMIN)),
        (s.members, s.Member("dee", s.Role.DISPATCHER)),
        (s.members, s.Member("cal", s.Role.CUSTOMER, ACME)),
        (s.prices, s.Price("valve", "Valve", Decimal("9.90"))),
        (s.orders, BOILER),
    ]
    for team, user in (("north", "ned"), ("south", "sue")):
        rows += (s.teams, s.Team(team, team)), (s.members, s.Member(user, s.Role.TECHNICIAN))
        rows.append((s.team_members, s.TeamMember(team, user)))
    assert sync_partition.device("olga", owner=True).commit(*(Put(*row) for row in rows)) == "applied"
    return sync_partition


def valves(quantity, order=ORDER):
    return Put(s.line_items, s.LineItem(uuid4(), order, "valve", quantity, Decimal("9.90")))


def comments_of(device, team):
    if not device.subscriptions:
        device.subscribe(s.comments, team_id=team)
    device.sync()
    return [(row.author, row.text) for row in device.rows(s.comments).values()]


def test_nobody_promotes_themselves(company):
    for user in ("ned", "dee", "cal"):
        assert company.device(user).commit(Put(s.members, s.Member(user, s.Role.ADMIN))) == "sync.forbidden"
    assert company.device("stranger").commit(Put(s.members, s.Member("stranger", s.Role.ADMIN))) == "sync.forbidden"


def test_everyone_reads_the_price_list_and_admins_write_it(company):
    cheaper = Put(s.prices, s.Price("valve", "Valve", Decimal("0.10")))
    assert [company.device(user).commit(cheaper) for user in ("cal", "dee", "ada")] == [
        *["sync.forbidden"] * 2,
        "applied",
    ]
    customer = company.device("cal")
    customer.subscribe(s.prices)
    customer.sync()
    assert str(customer.rows(s.prices)["valve"].amount) == "0.10"


def test_an_order_is_handed_over_with_all_that_hangs_on_it(company):
    ned, sue = company.device("ned"), company.device("sue")
    photo = s.Photo(uuid4(), ORDER, ned.upload(b"a photo"))
    note = s.Comment(uuid4(), ORDER, " Needs a ladder ", author="ada")
    assert ned.commit(valves(2), Put(s.photos, photo), Put(s.comments, note)) == "applied"
    assert (comments_of(ned, "north"), comments_of(sue, "south")) == ([("ned", "Needs a ladder")], [])
    assert company.device("dee").command("hand_over", order_id=ORDER, team_id="south")["status"] == "applied"
    assert (comments_of(ned, "north"), comments_of(sue, "south")) == ([], [("ned", "Needs a ladder")])
    assert {row.team_id for table in (s.line_items, s.photos) for row in company.rows(table).values()} == {"south"}
    assert ned.commit(valves(1)) == "item.order"


def test_invoices_are_numbered_by_the_server_and_add_up_exactly(company):
    dee, second = company.device("dee"), replace(BOILER, id=uuid4(), status="done", price=Decimal("9.5"))
    assert dee.command("invoice", order_id=ORDER)["results"][0]["code"] == "order.not_done"
    assert dee.commit(valves(3), Put(s.orders, replace(BOILER, status="done")), Put(s.orders, second)) == "applied"
    for order_id in (ORDER, ORDER, second.id):
        dee.command("invoice", order_id=order_id)
    issued = sorted(company.rows(s.invoices).values(), key=lambda row: row.number)
    assert [(row.number, str(row.total)) for row in issued] == [(1, "109.70"), (2, "9.5")]
    assert company.device("ada").commit(Put(s.invoices, issued[0])) == "sync.forbidden"
    revenue = dee.query("revenue", since="2020-01-01T00:00:00+01:00", at_least="9.50")
    assert revenue == [{"customer_id": str(ACME), "billed": "119.20", "largest": "109.70"}]


def test_no_invoice_is_due_on_a_holiday(company):
    dee, today = company.device("dee"), datetime.now(UTC).date()
    closed = [Put(s.holidays, s.Holiday(today + timedelta(days), "Closed")) for days in range(25, 35)]
    assert dee.commit(Put(s.orders, replace(BOILER, status="done")), *closed) == "applied"
    dee.command("invoice", order_id=ORDER)
    assert company.rows(s.invoices)[str(ORDER)].due == today + timedelta(35)


def test_a_customer_sees_its_own_orders(company):
    assert [row["summary"] for row in company.device("cal").query("customer_orders", customer_id=ACME)] == [
        BOILER.summary
    ]
    assert company.device("sue").query("customer_orders", customer_id=ACME) == []


def orders_of(device, **scopes):
    if scopes:
        device.subscribe(s.orders, **scopes)
    device.sync()
    return [(row.summary, row.cost) for row in device.rows(s.orders).values()]


def test_technicians_and_customers_never_receive_the_cost(company):
    ned, cal, dee = map(company.device, ("ned", "cal", "dee"))
    assert orders_of(ned, team_id="@mine") == orders_of(cal, customer_id="@mine") == [(BOILER.summary, None)]
    shown = ned.rows(s.orders)[str(ORDER)]
    assert ned.commit(Put(s.orders, replace(shown, price=Decimal(1)))) == "sync.forbidden"
    assert cal.commit(Put(s.orders, replace(shown, summary="Mine"))) == "sync.forbidden"
    assert ned.commit(Put(s.orders, replace(shown, summary="Fixed"))) == "applied"
    assert orders_of(dee, team_id="north") == [("Fixed", BOILER.cost)]


def test_a_technicians_device_follows_its_teams_and_its_role(company):
    ada, sue = company.device("ada"), company.device("sue")
    assert orders_of(sue, team_id="north") == []
    assert ada.commit(Put(s.team_members, s.TeamMember("north", "sue"))) == "applied"
    assert orders_of(sue) == [(BOILER.summary, None)]
    assert ada.commit(Put(s.members, s.Member("sue", s.Role.DISPATCHER))) == "applied"
    assert orders_of(sue) == [(BOILER.summary, BOILER.cost)]
    assert ada.commit(Put(s.members, s.Member("sue", s.Role.CUSTOMER, ACME))) == "applied"
    assert orders_of(sue) == []


def test_only_its_author_edits_a_comment(company):
    asked = Put(s.comments, s.Comment(uuid4(), ORDER, "When?"))
    assert [company.device(user).commit(asked) for user in ("cal", "ned", "cal")] == [
        "applied",
        "sync.forbidden",
        "applied",
    ]


def test_deleting_a_customer_deletes_everything_under_it(company):
    ned, dee = company.device("ned"), company.device("dee")
    assert ned.commit(valves(1), Put(s.comments, s.Comment(uuid4(), ORDER, "Done"))) == "applied"
    assert ned.commit(Delete(s.orders, ORDER)) == "sync.forbidden"
    assert dee.commit(Delete(s.customers, ACME)) == "applied"
    assert [company.rows(table) for table in (s.orders, s.line_items, s.comments)] == [{}] * 3
    assert "cal" not in company.rows(s.members)


def offline_edit(device, table, row_id, **values):
    """Of the row that the device had at its last sync."""
    row = replace(device.rows(table)[row_id], **values)
    return device.commit(Put(table, row, if_version=device.versions(table)[row_id]))


def test_the_office_and_a_technician_edit_one_order_offline(company):
    dee, ned, ada = map(company.device, ("dee", "ned", "ada"))
    for device in (dee, ned, ada):
        orders_of(device, team_id="north")
    assert offline_edit(dee, s.orders, str(ORDER), price=Decimal(95), cost=Decimal(40), tags=["urgent"]) == "applied"
    assert offline_edit(ned, s.orders, str(ORDER), status="done", tags=["gas"]) == "applied"
    assert offline_edit(ada, s.orders, str(ORDER), status="cancelled") == "sync.version_conflict"
    order = company.rows(s.orders)[str(ORDER)]
    assert (order.status, order.price, order.cost, order.tags) == ("done", 95, 40, ["urgent", "gas"])


def test_stock_never_goes_below_zero_when_several_devices_use_parts_offline(company):
    devices = [company.device(user) for user in ("ned", "sue", "dee")]
    assert devices[2].commit(Put(s.parts, s.Part("valve", 10))) == "applied"
    for device in devices:
        device.subscribe(s.parts)
        device.sync()
    left = zip(devices, (7, 6, 5), strict=True)
    outcomes = [offline_edit(device, s.parts, "valve", stock=stock) for device, stock in left]
    assert (outcomes, company.rows(s.parts)["valve"].stock) == (["applied", "applied", "part.out_of_stock"], 3)


def test_a_payment_marks_its_invoice(company):
    dee = company.device("dee")
    assert dee.commit(Put(s.orders, replace(BOILER, status="done"))) == "applied"
    assert dee.command("invoice", order_id=ORDER)["result"]["number"] == 1
    paid = [company.as_server(partial(mark_paid, payment=Payment("e1", company.name, n))) for n in (2, 1, 1)]
    assert (paid, company.rows(s.invoices)[str(ORDER)].paid) == ([False, True, True], True)


def test_orders_are_closed_at_night_once_they_have_been_done_for_ninety_days(company):
    done = [Put(s.orders, replace(BOILER, id=uuid4(), status="done")) for _ in range(250)]
    assert company.device("dee").commit(*done) == "applied"
    for days, closed in ((89, 0), (3, 250)):
        company.advance_clock(days * 86_400)
        assert [order.status for order in company.rows(s.orders).values()].count("closed") == closed


def test_a_misspelled_search_finds_the_orders_that_its_user_may_see(company):
    found = [company.device(user).query("find_orders", text="bolier") for user in ("ned", "sue")]
    assert [[row["summary"] for row in rows] for rows in found] == [[BOILER.summary], []]
