"""One fresh partition for one test, in process or on workerd."""

import uuid
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from durable.protocol.scopes import Granted
from durable.schema.table import R, Table
from durable.server_access import PartitionAccess
from durable.storage import transfer
from durable.storage.rows import RowSql
from durable.testing.credentials import bearer
from durable.testing.device import Device
from durable.testing.faults import FaultMode, FaultPoint
from durable.testing.in_process import InProcessServer
from durable.testing.server import Server

T = TypeVar("T")


class Tenant:
    """A partition under a name of its own."""

    def __init__(self, server: Server | InProcessServer) -> None:
        self.name = f"test-{uuid.uuid4()}"
        self._server = server

    def device(self, actor: str = "alice", scopes: Granted | None = None, **claims: object) -> Device:
        """A client, with every scope and role unless given some. Hooks see `claims`, and `role=` gives a role too."""
        app = self._server.app
        return Device(self._server.http, app.schema, bearer(app, self.name, actor, scopes, self._server.now(), claims))

    def rows(self, table: Table[R]) -> dict[str, R]:
        """What the database holds, in every scope, by row id."""
        sql, found, after = RowSql(table, self._server.app.schema.version), {}, None
        while True:
            statement = transfer.rows_page(sql, after)
            page = self.sql(statement.sql, self.name, *statement.params)
            for row in (sql.parse(list(record.values())) for record in page):
                found[after := row.row_id] = table.to_row(row.values)
            if not page:
                return found

    def as_server(self, work: Callable[[PartitionAccess], Awaitable[T]], *, actor: str = "server") -> T:
        """Runs `work` with what `Edge.partition` would give it."""
        return self._server.run(work(self._server.access(self.name, actor=actor)))

    def sql(self, sql: str, *params: object) -> list[dict[str, Any]]:
        """Runs a statement on the database, where other tests' partitions may lie too."""
        return self._server.sql(sql, *params)

    def inject(
        self, mode: FaultMode, *, at: FaultPoint | None = None, match: str = "", skip: int = 0, times: int = 1
    ) -> None:
        """As `Server.inject`. In process, the modes are "before", "after" and "late"."""
        self._server.inject(mode, at=at, match=match, skip=skip, times=times)

    def release(self) -> list[str | None]:
        """As `Server.release`."""
        return self._server.release()

    def advance_clock(self, seconds: float) -> None:
        """Moves the clock on, and runs what is then due in this partition. On workerd, all share one clock."""
        self._server.advance_clock(seconds, self.name)

    def evict(self) -> None:
        """Discards the object's memory, as hibernation does."""
        self._server.evict(self.name)
