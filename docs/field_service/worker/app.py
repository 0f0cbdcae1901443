"""The company's rules, commands and queries."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import msgspec
from msgspec.structs import replace

from durable import App, Caller, Command, More, Patch, Put, Reject, Returning, Tick, Upsert
from schema import (
    Comment,
    Invoice,
    Member,
    Part,
    Role,
    comments,
    customers,
    holidays,
    invoices,
    line_items,
    members,
    orders,
    parts,
    photos,
    prices,
    schema,
    team_members,
    teams,
)

ADMIN = [Role.ADMIN]
OFFICE = [*ADMIN, Role.DISPATCHER]
STAFF = [*OFFICE, Role.TECHNICIAN]
EVERYONE = [*STAFF, Role.CUSTOMER]
PAYMENT_TERM = timedelta(days=30)
CLOSED_AFTER = timedelta(days=90)
ORDERS_PER_STEP = 200

app = App(schema, wait_for_access=True, expand_mine=True)

# Only admins write memberships, so nobody promotes themselves.
app.permit(members, read=EVERYONE, insert=ADMIN, update=ADMIN, delete=ADMIN)
app.permit(prices, read=EVERYONE, insert=ADMIN, update=ADMIN, delete=ADMIN)
for table in (teams, team_members, holidays):
    app.permit(table, read=STAFF, insert=OFFICE, update=OFFICE, delete=OFFICE)
app.permit(parts, read=STAFF, insert=OFFICE, update=STAFF, delete=OFFICE)
app.permit(customers, read=[*OFFICE, Role.CUSTOMER], insert=OFFICE, update=OFFICE, delete=OFFICE)
app.permit(invoices, read=[*OFFICE, Role.CUSTOMER])

# An order, and what hangs on it, is visible to its team or its customer.
app.permit(
    orders,
    read=EVERYONE,
    insert=OFFICE,
    update=STAFF,
    delete=OFFICE,
    hidden={"cost": OFFICE},
    read_only={"price": OFFICE},
    scopes="any",
)
for child in (line_items, photos):
    app.permit(child, read=EVERYONE, insert=STAFF, update=STAFF, delete=STAFF, scopes="any")
app.permit(comments, read=EVERYONE, insert=EVERYONE, update=["@author"], delete=["@author", *ADMIN], scopes="any")

# Deleting a customer deletes everything under it, and what hangs on an order moves with it to another team.
app.reference("member.customer", members, "customer_id", customers, on_delete="cascade")
app.reference("order.customer", orders, "customer_id", customers, on_delete="cascade")
app.reference("invoice.order", invoices, "order_id", orders, on_delete="cascade")
app.reference("item.order", line_items, "order_id", orders, on_delete="cascade", inherit_scopes=True)
app.reference("photo.order", photos, "order_id", orders, on_delete="cascade", inherit_scopes=True)
app.reference("comment.order", comments, "order_id", orders, on_delete="cascade", inherit_scopes=True)
app.reference("comment.reply", comments, "reply_to", comments, on_delete="set_null")
app.reference("item.sku", line_items, "sku", prices, on_delete="set_null")
app.reference("part.sku", parts, "sku", prices)
app.reference("order.team", orders, "team_id", teams)
app.reference("team_member.team", team_members, "team_id", teams, on_delete="cascade")
app.reference("team_member.user", team_members, "user", members, on_delete="cascade")

app.fill(orders, created_at="created_at", updated_at="updated_at")
app.fill(comments, created_at="created_at", created_by="author")
app.fill(invoices, created_at="issued_at", sequence="number")


def both_sides_tags(base: list[str], stored: list[str], pushed: list[str]) -> list[str]:
    removed = set(base) - set(pushed)
    return [tag for tag in stored if tag not in removed] + [tag for tag in pushed if tag not in (*base, *stored)]


# The office and a technician can edit one order offline, and several technicians can use the same part.
app.merge(orders, resolve={"tags": both_sides_tags})
app.merge(parts, counters=["stock"])


@app.rule("part.out_of_stock", parts)
def never_below_zero(old: Part | None, new: Part) -> bool:
    return new.stock >= 0


@app.before_write(comments)
def trimmed(op: Upsert[Comment]) -> Comment:
    return replace(op.row, text=op.row.text.strip())


@app.resolve_scopes
async def from_membership(caller: Caller) -> dict[str, dict[str, Role]]:
    """The sign-in service marks the company's owner, who is its first admin."""
    user = caller.actor
    member = Member(user, Role.ADMIN) if caller.claims.get("owner") is True else await caller.get(members, user)
    if member is None:
        raise Reject("member.unknown")
    if member.role in OFFICE:
        held = {"user": ["*"], "team_id": ["*"], "customer_id": ["*"]}
    elif member.role is Role.CUSTOMER:
        held = {"user": [user], "customer_id": [str(member.customer_id)]}
    else:
        mine = await caller.scan_by_index(team_members, "team_members_by_user", user, limit=1000)
        held = {"user": [user], "team_id": [each.team_id for each in mine]}
    held["tenant_wide"] = ["*"]
    return {variable: dict.fromkeys(values, member.role) for variable, values in held.items()}


def is_office(caller: Caller, params: object) -> bool:
    return caller.has_role(*OFFICE)


class Handover(msgspec.Struct):
    order_id: UUID
    team_id: str


@app.command("hand_over", Handover, authorize=is_office)
def hand_over(command: Command, params: Handover) -> list[Patch]:
    return [Patch(orders, params.order_id, team_id=params.team_id)]


class OfOrder(msgspec.Struct):
    order_id: UUID


@app.command("invoice", OfOrder, authorize=is_office, as_server=True, result=Invoice)
async def invoice(command: Command, params: OfOrder) -> Returning[Invoice | None]:
    order = await command.get(orders, params.order_id)
    if order is None or order.status != "done":
        raise Reject("order.not_done")
    items = await command.scan_by_index(line_items, "items_by_order", order.id, limit=1000)
    if len(items) == 1000:
        raise Reject("order.too_many_items")
    total = sum((item.quantity * item.unit_price for item in items), order.price)
    due = datetime.now(UTC).date() + PAYMENT_TERM
    while await command.get(holidays, due):
        due += timedelta(days=1)
    new = Put(invoices, Invoice(order.id, order.customer_id, total, due), if_absent=True)
    return Returning(lambda after: after.get(invoices, order.id), [new])


@app.cron("0 3 * * *")
async def close_old_orders(tick: Tick) -> list[Patch] | More:
    page = await tick.scan_by_index(orders, "orders_by_status", "done", after=tick.after, limit=ORDERS_PER_STEP)
    old = (each for each in page if each.updated_at and each.updated_at < tick.time - CLOSED_AFTER)
    closing = [Patch(orders, each.id, status="closed") for each in old]
    return More(closing, after=page[-1].id) if len(page) == ORDERS_PER_STEP else closing


class OfCustomer(msgspec.Struct):
    customer_id: UUID


class OrderSummary(msgspec.Struct):
    id: UUID
    summary: str
    status: str
    due: datetime | None


app.query(
    "customer_orders",
    "SELECT id, summary, status, due FROM orders WHERE customer_id = :customer_id ORDER BY due",
    params=OfCustomer,
    row=OrderSummary,
)


class Words(msgspec.Struct):
    text: str
    status: str | None = None
    offset: int = 0


app.search("find_orders", orders, params=Words, row=OrderSummary, fuzzy=True, facets=["status"])


class Period(msgspec.Struct):
    since: datetime
    at_least: Decimal = Decimal(0)


class Revenue(msgspec.Struct):
    customer_id: UUID
    billed: Decimal
    largest: Decimal


app.query(
    "revenue",
    "SELECT customer_id, sum(total) AS billed, max(total) AS largest FROM invoices "
    "WHERE issued_at >= :since AND total >= :at_least GROUP BY customer_id ORDER BY largest DESC",
    params=Period,
    row=Revenue,
)
