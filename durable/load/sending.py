"""Sending batches of rows to a running server, and finding the rows that it rejects."""

import hashlib
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import msgspec

from durable.app import App
from durable.backup.api import AdminApi
from durable.load.rows import BadRow, RowMaker
from durable.load.spool import Batch, Spooled
from durable.project.errors import ProjectError
from durable.schema.shape import TableShape
from durable.schema.table import Table

MAX_REJECTED = 1000
"""Each costs some commits to find, so it stops here."""


@dataclass
class Sender:
    """With `once`, a batch that an earlier run has committed is not committed again, whatever became of its rows."""

    api: AdminApi
    app: App
    actor: str
    refuse: Callable[[str, BadRow], None]
    advance: Callable[[int], None]
    update: bool = False
    trial: bool = False
    once: bool = False
    counts: Counter[str] = field(default_factory=Counter)
    """Of the server's outcomes, of "rejected", and in a trial of "untried"."""
    _rejected: set[str] = field(default_factory=set)

    def send(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            rows = [row for row in batch.rows if row.label not in self._rejected]
            if self.trial:  # Their parents would be missing, since nothing is kept.
                rows = [] if batch.completes else [row for row in rows if not row.has_parent]
                self.counts["untried"] += 0 if batch.completes else len(batch.rows) - len(rows)
            self._send(batch, rows)
            self.advance(0 if batch.completes else len(batch.rows))

    def _send(self, batch: Batch, rows: Sequence[Spooled]) -> None:
        if not rows:
            return None
        if len(rows) > self.app.limits.request_operations:
            return self._reject(rows, BadRow("it is in or under a ring of references that is too large for one commit"))
        answer = self._commit(batch, rows)
        if "outcomes" in answer:
            return self.counts.update(() if batch.completes else answer["outcomes"])
        at = answer["index"] or 0
        if len(rows) == 1 or batch.is_ring:
            cause = answer["code"] if answer["message"] == answer["code"] else f"{answer['code']}: {answer['message']}"
            blamed = f" together with {rows[at].label}" if len(rows) > 1 else ""
            columns = ", ".join(answer["details"].get("fieldPaths", ()))
            return self._reject(rows, BadRow(f"the server rejects it{blamed}: {cause}", columns or None))
        # A validator that names no operation blames the first, so only a rejection of one row is taken at its word.
        for part in (
            (rows[:at], rows[at : at + 1], rows[at + 1 :]) if at else (rows[: len(rows) // 2], rows[len(rows) // 2 :])
        ):
            self._send(batch, part)
        return None

    def _commit(self, batch: Batch, rows: Sequence[Spooled]) -> dict[str, Any]:
        mode = "update" if self.update else "update if unedited" if batch.completes else "leave"
        sent = [(row.table.name, row.row_id, row.payload, row.given, mode) for row in rows]
        if self.update:
            sent = [
                (*each[:-1], "update only" if self._lacks(row.table, tuple(row.given)) else mode)
                for each, row in zip(sent, rows, strict=True)
            ]
        content, attempt = hashlib.sha256(msgspec.msgpack.encode(sent)).hexdigest()[:32], 0
        about = {"schema_version": self.app.schema.version, "actor": self.actor, "rows": sent, "trial": self.trial}
        while True:
            key = f"{content}:{attempt}" if self.once else secrets.token_hex(16)
            answer: dict[str, Any] = self.api.post("load", batch.partition, key=key, **about)
            if not answer.get("replayed"):  # Rejections are stored too, and their cause may be gone.
                return answer
            attempt += 1

    @cached_property
    def _lacks(self) -> Callable[[Table[Any], tuple[int, ...]], bool]:
        """Whether those columns are too few for a new row."""
        return lru_cache(100)(lambda table, given: bool(RowMaker(self.app, table, given).lacking))

    def _reject(self, rows: Sequence[Spooled], cause: BadRow) -> None:
        for row in rows:
            self._rejected.add(row.label)
            self.refuse(row.label, cause)
        self.counts["rejected"] += len(rows)
        if self.counts["rejected"] >= MAX_REJECTED:
            raise ProjectError(f"stopped after {MAX_REJECTED} rejected rows; mend the cause, and run this again")


def check_deployed(api: AdminApi, tables: Iterable[Table[Any]]) -> None:
    """Rows travel by position, so the server must have the very same columns."""
    served = {shape.name: shape for shape in api.schema().tables}
    for table in tables:
        if table.name not in served or served[table.name].columns != TableShape.of(table).columns:
            raise ProjectError(f"the server's {table.name!r} is not as this app declares it; migrate and deploy first")
