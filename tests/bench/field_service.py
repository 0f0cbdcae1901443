"""Commits in the field-service example, whose roles come from a table, and whose rows merge and cascade."""

import time
import uuid
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Any

from msgspec.structs import replace

from bench.errors import BenchError
from durable import Delete, Put
from durable.protocol.requests import PushCommit
from durable.testing import Device, Server, upsert

FOLDER = Path(__file__).parents[2] / "docs/field_service"
TENANT = "company"
ITEMS = 50

Step = Callable[[], Callable[[], object]]
"""Prepares one request, and gives what sends it and returns its outcome."""


class Company:
    """A dispatcher and a technician, who both follow the orders and the parts."""

    def __init__(self, server: Server) -> None:
        self.tables: dict[str, Any] = server.app.schema.tables
        server.sql("INSERT INTO members VALUES (?, 'dee', 'admin', NULL, 1)", TENANT)
        self.office, self.technician = server.device(TENANT, "dee"), server.device(TENANT, "tom")
        self.customer, self._teams = uuid.uuid4(), cycle("ba")
        self.office.commit(
            *(self._put("teams", name, name) for name in "ab"),
            *(self._put("members", "tom", "technician"), self._put("team_members", "a", "tom")),
            *(self._put("prices", "nut", "Nut", Decimal(1)), self._put("parts", "nut", 100_000)),
            self._put("customers", self.customer, "Acme"),
        )
        self.order, self.large_order = self._new_order(0), self._new_order(ITEMS)
        for device in (self.office, self.technician):
            device.subscribe(self.tables["orders"], team_id="a")
            device.subscribe(self.tables["parts"])
            device.sync()

    def _put(self, table: str, *values: object) -> Put:
        return Put(self.tables[table], self.tables[table].row(*values))

    def _new_order(self, items: int) -> uuid.UUID:
        order = uuid.uuid4()
        lines = (self._put("line_items", uuid.uuid4(), order, "nut", 1, Decimal(1)) for _ in range(items))
        self.office.commit(self._put("orders", order, "a", self.customer, "Fix it"), *lines)
        return order

    def _round(self, device: Device, operation: Any) -> Callable[[], object]:
        def send() -> object:
            reply = device.send(
                [PushCommit(str(uuid.uuid4()), [operation]), device.pull, *device.subscriptions.values()]
            )
            device.apply(reply)
            return reply.outcomes[0]

        return send

    def _edit(self, device: Device, name: str, row_id: str, change: Callable[[Any], Any]) -> Callable[[], object]:
        table = self.tables[name]
        return self._round(device, upsert(table, change(device.rows(table)[row_id]), device.versions(table)[row_id]))

    def comment(self) -> Callable[[], object]:
        comments = self.tables["comments"]
        return self._round(self.technician, upsert(comments, comments.row(uuid.uuid4(), self.order, "Done")))

    def merged_edit(self) -> Callable[[], object]:
        self._edit(self.office, "orders", str(self.order), lambda row: replace(row, price=row.price + 1))()
        return self._edit(
            self.technician, "orders", str(self.order), lambda row: replace(row, summary=uuid.uuid4().hex)
        )

    def count(self) -> Callable[[], object]:
        return self._edit(self.technician, "parts", "nut", lambda row: replace(row, stock=row.stock - 1))

    def hand_over(self) -> Callable[[], object]:
        return lambda: self.office.command("hand_over", order_id=self.large_order, team_id=next(self._teams))["status"]

    def delete(self) -> Callable[[], object]:
        order = self._new_order(ITEMS)
        return lambda: self.office.commit(Delete(self.tables["orders"], order))


def measure(latency_ms: float, times: int) -> Iterator[dict[str, object]]:
    with Server(FOLDER, d1_latency_ms=latency_ms) as server:
        company = Company(server)
        steps: dict[str, Step] = {
            "a technician comments": company.comment,
            "a technician's edit merges with the office's": company.merged_edit,
            "a technician uses a part": company.count,
            f"an order with {ITEMS} items is handed over": company.hand_over,
            f"an order with {ITEMS} items is deleted": company.delete,
        }
        for name, prepare in steps.items():
            samples = []
            for _ in range(times):
                send, before, began = prepare(), server.d1_totals(), time.perf_counter()
                outcome, ms, after = send(), 1000 * (time.perf_counter() - began), server.d1_totals()
                if outcome != "applied":
                    raise BenchError(f"{name}: {outcome}")
                samples.append({"ms": round(ms), **{key: after[key] - before[key] for key in after}})
            yield {"work": name, **{key: median(each[key] for each in samples) for key in samples[0]}}
