"""The reads of an export. Nothing is locked: rows are paged, and the commits made meanwhile are laid over them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import msgspec

from durable.app import App
from durable.partition.admin.direct_reader import DirectReader, conflict
from durable.partition.base.host import Host
from durable.partition.base.ledger import Results
from durable.protocol.errors import invalid
from durable.storage import commits, transfer
from durable.storage.database import NotUpgraded, Statement
from durable.storage.head import Head

COMMITS_PER_PAGE = 500


class Mark(msgspec.Struct):
    """Where the partition stood at some moment."""

    epoch: str
    seq: int
    schema_version: int
    at: int


class Wanted(msgspec.Struct):
    """Names one page of an export."""

    mark: Mark
    name: str = ""
    after: Any = None


class Exporter:
    """Serves the pages of an export."""

    def __init__(self, app: App, host: Host, reader: DirectReader) -> None:
        self._schema = app.schema
        self._host = host
        self._reader = reader

    async def mark(self) -> Mark:
        at = self._host.now()
        head, _ = await self._reader.read([])
        if head.database_version != self._schema.version:
            raise conflict("the database is migrated for newer code; deploy that first")
        return Mark(head.epoch, head.seq, head.database_version, at)

    async def rows(self, wanted: Wanted) -> object:
        sql = self._reader.store.tables.get(wanted.name)
        if sql is None or not isinstance(wanted.after, str | None):
            raise invalid("this takes a table's name and a row id")
        _, (records,) = await self._read(wanted, [transfer.rows_page(sql, wanted.after)])
        return [(row.row_id, row.version, row.values) for row in map(sql.parse, records)]

    async def records(self, wanted: Wanted) -> object:
        kept = transfer.KEPT.get(wanted.name)
        if kept is None:
            raise invalid(f"this takes one of {', '.join(transfer.KEPT)}")
        try:
            _, (records,) = await self._read(wanted, [transfer.kept_page(kept, wanted.after)])
        except NotUpgraded:
            return []
        return [transfer.parse_kept(kept, record) for record in records]

    async def changes(self, wanted: Wanted) -> object:
        """The changes of the next commits up to the mark, and the last one's number."""
        after = wanted.after
        if type(after) is not int or not 0 <= after < wanted.mark.seq:
            raise invalid("this takes a commit's number below the mark's")
        _, (sizes,) = await self._read(wanted, [commits.oldest(after, wanted.mark.seq, COMMITS_PER_PAGE)])
        through = after + max(1, sum(total <= transfer.PAGE_BYTES for total in accumulate(size for *_, size in sizes)))
        head, (parts,) = await self._read(wanted, [commits.between(after, through)])
        if head.horizon > after:
            raise conflict("the log was pruned during the export; run it again")
        found = []
        for entry in commits.parse_parts(parts):
            if entry.schema_version != self._schema.version:
                raise conflict("older code wrote to the partition during the export; run it again")
            for change in entry.frame.changes:
                table = self._schema.tables[entry.frame.tables[change.table_index]]
                values = None if change.row is None else table.codec.decode(change.row)
                found.append((table.name, change.row_id, change.row_version, values))
        return through, found

    async def _read(self, wanted: Wanted, statements: Sequence[Statement]) -> tuple[Head, Results]:
        head, results = await self._reader.read(statements)
        mark = wanted.mark
        if head.epoch != mark.epoch or not head.database_version == mark.schema_version == self._schema.version:
            raise conflict("the partition was restored or migrated during the export; run it again")
        return head, results
