"""Giving terms to search entries that lack them, as after an upgrade, a migration, an import or a large commit."""

from typing import Any

from durable.app import App
from durable.limits import MIB
from durable.partition.base.alarm import Alarm, Job
from durable.partition.base.ledger import Ledger
from durable.partition.memory.account import Account
from durable.partition.memory.reservation import WorkMemory
from durable.schema.table import Table
from durable.storage import search_terms

STEPS_IN_A_SEARCH = 3
_STEP_BYTES = 8 * MIB


class SearchTerms:
    """A search that meets such entries takes the first steps itself, and the alarm takes the rest."""

    def __init__(self, app: App, account: Account, ledger: Ledger, alarm: Alarm) -> None:
        self._tables = [table for table in app.schema.tables.values() if table.search]
        self._account = account
        self._ledger = ledger
        self._alarm = alarm

    async def catch_up(self, table: Table[Any], memory: WorkMemory) -> None:
        for _ in range(STEPS_IN_A_SEARCH):
            if not await self._supply(table, memory):
                return
        self._alarm.within(Job.SEARCH, 0)

    async def step(self) -> None:
        for table in self._tables:
            with WorkMemory(self._account) as memory:
                if await self._supply(table, memory):
                    self._alarm.within(Job.SEARCH, 0)

    async def _supply(self, table: Table[Any], memory: WorkMemory) -> bool:
        """Returns whether it found any."""
        ledger, sql = self._ledger, self._ledger.store.tables[table.name]
        memory.release()
        await memory.reserve(_STEP_BYTES)
        _, (records,) = await ledger.read([search_terms.lacking(sql, ledger.store.partition)])
        if records:
            await ledger.write_unfenced(search_terms.supply(sql, ledger.store.partition, records))
        memory.release()
        return bool(records)
