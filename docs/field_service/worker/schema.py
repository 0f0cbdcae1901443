"""The tables of a field-service company. Each company is a tenant."""

from datetime import date, datetime
from decimal import Decimal
from enum import StrEnum
from typing import Annotated, Literal
from uuid import UUID

import msgspec
from msgspec import Meta

from durable import BlobRef, Index, Row, Schema, Table

Money = Annotated[Decimal, Meta(ge=0, multiple_of=0.01)]
Name = Annotated[str, Meta(min_length=1, max_length=200)]


class Role(StrEnum):
    ADMIN = "admin"
    DISPATCHER = "dispatcher"
    TECHNICIAN = "technician"
    CUSTOMER = "customer"


class Address(msgspec.Struct):
    street: Name
    city: Name


class Member(Row):
    user: str
    role: Role
    customer_id: UUID | None = None


class Team(Row):
    id: str
    name: Name


class TeamMember(Row):
    team_id: str
    user: str


class Price(Row):
    sku: str
    name: Name
    amount: Money


class Part(Row):
    sku: str
    stock: int
    shelf: str = ""


class Holiday(Row):
    date: date
    name: Name


class Customer(Row):
    id: UUID
    name: Name
    address: Address | None = None


class Order(Row):
    id: UUID
    team_id: str
    customer_id: UUID
    summary: Name
    status: Literal["open", "done", "cancelled", "closed"] = "open"
    due: datetime | None = None
    price: Money = Decimal("0.00")
    cost: Money | None = None
    tags: list[Name] = msgspec.field(default_factory=list)
    created_at: datetime | None = None
    updated_at: datetime | None = None


class LineItem(Row):
    id: UUID
    order_id: UUID
    sku: str | None
    quantity: Annotated[int, Meta(gt=0)]
    unit_price: Money
    team_id: str | None = None
    customer_id: UUID | None = None


class Photo(Row):
    id: UUID
    order_id: UUID
    file: BlobRef
    team_id: str | None = None
    customer_id: UUID | None = None


class Comment(Row):
    id: UUID
    order_id: UUID
    text: str
    reply_to: UUID | None = None
    team_id: str | None = None
    customer_id: UUID | None = None
    author: str = ""
    created_at: datetime | None = None


class Invoice(Row):
    order_id: UUID
    customer_id: UUID
    total: Money
    due: date
    number: int | None = None
    issued_at: datetime | None = None
    paid: bool = False


TEAM, CUSTOMER = "team:{team_id}", "customer:{customer_id}"

members = Table(
    "members", Member, primary_key="user", scopes=["user:{user}"], indexes=[Index("members_by_customer", "customer_id")]
)
teams = Table("teams", Team, tenant_wide=True)
team_members = Table(
    "team_members",
    TeamMember,
    primary_key=["team_id", "user"],
    scopes=[TEAM],
    indexes=[Index("team_members_by_user", "user")],
)
prices = Table("prices", Price, primary_key="sku", tenant_wide=True)
parts = Table("parts", Part, primary_key="sku", tenant_wide=True)
holidays = Table("holidays", Holiday, primary_key="date", tenant_wide=True)
customers = Table("customers", Customer, scopes={CUSTOMER: "id"})
orders = Table(
    "orders",
    Order,
    scopes=[TEAM, CUSTOMER],
    indexes=[
        Index("orders_by_customer", "customer_id"),
        Index("orders_by_due", "status", "due"),
        Index("orders_by_status", "status"),
    ],
    search=["summary"],
)
line_items = Table(
    "line_items",
    LineItem,
    scopes=[TEAM, CUSTOMER],
    indexes=[Index("items_by_order", "order_id"), Index("items_by_sku", "sku")],
)
photos = Table("photos", Photo, scopes=[TEAM, CUSTOMER], indexes=[Index("photos_by_order", "order_id")])
comments = Table(
    "comments",
    Comment,
    scopes=[TEAM, CUSTOMER],
    indexes=[Index("comments_by_order", "order_id"), Index("comments_by_parent", "reply_to")],
)
invoices = Table(
    "invoices",
    Invoice,
    primary_key="order_id",
    scopes=[CUSTOMER],
    indexes=[
        Index("invoices_by_number", "number", unique=True),
        Index("invoices_by_total", "total"),
        Index("invoices_by_time", "issued_at"),
    ],
)

schema = Schema(
    version=1,
    tables=[
        *(members, teams, team_members, prices, parts, holidays),
        *(customers, orders, line_items, photos, comments, invoices),
    ],
)
