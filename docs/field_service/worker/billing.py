"""What the Worker's own routes do. It needs no Worker, so the tests run it in process."""

from datetime import datetime
from decimal import Decimal

import msgspec

from app import Period
from durable import PartitionAccess, Patch
from schema import invoices


class Payment(msgspec.Struct):
    event_id: str
    company: str
    invoice_number: int


async def mark_paid(company: PartitionAccess, payment: Payment) -> bool:
    """False if there is no such invoice. The same event changes nothing the second time."""
    found = await company.scan_by_index(invoices, "invoices_by_number", payment.invoice_number)
    if found:
        await company.commit(f"payment/{payment.event_id}", [Patch(invoices, found[0].order_id, paid=True)])
    return bool(found)


async def billed(company: PartitionAccess, since: datetime) -> Decimal:
    return sum((each.billed for each in await company.query("revenue", Period(since))), Decimal(0))
