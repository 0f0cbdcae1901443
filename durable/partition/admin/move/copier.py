"""One step of copying a partition's rows: a read of the source, and a fenced batch in the target.

Each step first takes out of the target every row that has changed up to its read. So the target always holds a part of
one state of the source, and no unique index there can refuse a row.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from durable.partition.admin.databases import PartitionDatabases
from durable.storage import cells, moves
from durable.storage.cells import Cell
from durable.storage.database import Record, Statement
from durable.storage.moves import MoveJob, MoveTables
from durable.storage.table_copy import TableCopy

PAGE_BYTES = 600_000
FURTHER_TABLES, FURTHER_BYTES = 7, 100_000
"""A step that catches up takes changed rows of so many more tables, and so much of each."""


class CannotMove(Exception):
    """The move must be backed out, for this reason."""


def following(job: MoveJob, **changes: Any) -> MoveJob:
    return msgspec.structs.replace(job, writes=job.writes + 1, **changes)


class Copier:
    """It copies each table in pages, and then the rows that have changed meanwhile."""

    def __init__(self, databases: PartitionDatabases, sql: MoveTables) -> None:
        self._stores = databases.stores
        self._sql = sql

    async def step(self, job: MoveJob) -> tuple[MoveJob, Record]:
        """Also returns the source's head, as it was read."""
        sql, places = self._sql, job.uncopied[:1] or sorted(job.changed, key=job.changed.__getitem__)
        copies = {place: self._copy(job, place) for place in places[: 1 + FURTHER_TABLES]}
        heads, ((last,),), keys, *pages = await self._stores[job.source].run(
            [moves.READ_HEAD, sql.last_change(job), sql.changed_keys(job, PAGE_BYTES), *self._reads(job, copies)]
        )
        if not heads or last < job.seen:
            raise CannotMove("the database was restored")
        seen, changed, stale = keys[-1][0] if keys else job.seen, dict(job.changed), dict[int, list[Sequence[Cell]]]()
        for number, place, *key in keys:
            changed[place] = changed.get(place, (number - 1,))[0], number
            stale.setdefault(place, []).append(list(map(cells.parse, key)))
        paged, inserts = dict[str, Any](), list[Statement]()
        for (place, copy), page in zip(copies.items(), pages, strict=False) if seen == last else ():
            rows = list(map(copy.parse, page))
            inserts += copy.insert(rows)
            if job.uncopied and rows:
                end = job.last or cells.pack(map(cells.parse, pages[1][0]))
                paged = {
                    "after": cells.pack(copy.key_of(rows[-1].values or ())),
                    "last": end,
                    "rows": job.rows + len(rows),
                }
            elif job.uncopied:
                paged = {"after": None, "last": None, "uncopied": job.uncopied[1:]}
            elif rows:
                stale.setdefault(place, []).extend(copy.key_of(row.values) for row in rows if row.values is not None)
                changed[place] = rows[-1].change, changed[place][1]
        del pages
        if not (stale or job.uncopied or job.changed):
            return job, heads[0]
        left = {place: span for place, span in changed.items() if span[0] < span[1]}
        counts = {"lagging": job.lagging + 1 if seen < last else 0, "rounds": job.rounds + (not job.uncopied)}
        new = following(job, seen=seen, changed=left, **counts, **paged)
        removals = [each for place, keys in stale.items() for each in self._copy(job, place).remove(keys)]
        await self._stores[job.target].run(
            [sql.advance(job, new, receiving=True, same_schema=True), *removals, *inserts]
        )
        return new, heads[0]

    def _reads(self, job: MoveJob, copies: Mapping[int, TableCopy]) -> Iterator[Statement]:
        for at, (place, copy) in enumerate(copies.items()):
            if job.uncopied:
                yield from (copy.page(job.after, job.last, PAGE_BYTES), copy.last_key())
            else:
                table, most = self._sql.changes_table(job), FURTHER_BYTES if at else PAGE_BYTES
                yield copy.changed(table, place, job.changed[place][0], most, at_least_one=not at)

    def _copy(self, job: MoveJob, place: int) -> TableCopy:
        table = job.tables[place]
        own = self._stores[job.source].tables.get(table.name)
        return TableCopy(table, own if own and own.table.search else None)
