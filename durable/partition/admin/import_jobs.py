"""The record of a partition's import. It is in D1, so that it changes in one batch with the rows."""

from collections.abc import Sequence
from typing import Any

import msgspec

from durable.partition.admin.databases import PartitionDatabases
from durable.storage.database import Statement
from durable.storage.imports import ImportJob, ImportTables


class ImportJobs:
    """Reads an import's record, and builds the statements that change it."""

    def __init__(self, databases: PartitionDatabases, partition: str) -> None:
        self.sql = ImportTables(partition)
        self._stores = databases.stores

    async def find(self) -> ImportJob | None:
        for binding, store in self._stores.items():
            if await self.table_names(binding):
                (((text,),),) = await store.run([self.sql.read_job])
                return msgspec.structs.replace(msgspec.json.decode(text, type=ImportJob), database=binding)
        return None

    async def table_names(self, binding: str) -> list[str]:
        (found,) = await self._stores[binding].run([self.sql.list])
        return [name for (name,) in found]

    async def create(self, job: ImportJob) -> ImportJob:
        await self._stores[job.database].run(self.sql.create(job))
        return job

    def following(self, job: ImportJob, **changes: Any) -> tuple[ImportJob, Statement]:
        """The job with these changes, and the fence that stores it."""
        new = msgspec.structs.replace(job, writes=job.writes + 1, **changes)
        return new, self.sql.advance(job, new)

    async def update(self, job: ImportJob, statements: Sequence[Statement] = (), **changes: Any) -> ImportJob:
        """Raises Superseded if D1's job is no longer this one."""
        new, fence = self.following(job, **changes)
        await self._stores[job.database].run([fence, *statements])
        return new
