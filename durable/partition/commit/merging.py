"""Merging a row's CRDT columns (§5.10)."""

from functools import partial
from typing import Any, NamedTuple

from durable.app import App, hooks_of
from durable.app.registry import YJS, Merger
from durable.errors import Unavailable
from durable.limits import MIB
from durable.partition.base.hook_runner import HookExpired, HookFailed, HookRunner
from durable.partition.base.host import MergeTooLarge, YjsMerger
from durable.partition.memory.reservation import WorkMemory
from durable.protocol.rows import Values
from durable.schema.table import Table

SMALL_MERGE_BYTES = 4 * MIB
"""A merge does not wait, so one runs at a time. The room beside the budget is enough for one of this size."""


class Merging(NamedTuple):
    """Its methods raise HookFailed or Reject for a value that cannot be merged."""

    app: App
    yjs: YjsMerger | None
    runner: HookRunner
    memory: WorkMemory

    async def row(self, table: Table[Any], stored: Values | None, pushed: Values) -> Values:
        values = list(pushed)
        for at in table.crdt_positions:
            values[at] = await self._value(table.columns[at].merger or "", stored[at] if stored else None, pushed[at])
        self.memory.hold(0)
        return tuple(values)

    async def _value(self, kind: str, stored: Any, pushed: Any) -> Any:
        """Null is the empty document, so pushing it adds nothing and removes nothing."""
        if pushed is None or pushed == stored:
            return stored
        if merger := hooks_of(self.app).mergers.get(kind):
            return await self._call(merger, stored, pushed)
        if kind != YJS or self.yjs is None:
            raise Unavailable("the built-in Yjs merger runs only inside a Worker")
        most = self.app.limits.crdt_bytes
        with self.memory.using(0, max(most - SMALL_MERGE_BYTES, 0)) as spare:
            at_hand = min(SMALL_MERGE_BYTES + spare, most)
            try:
                return await self._call(partial(self.yjs, at_hand), stored, pushed)
            except HookFailed as failure:
                if at_hand == most or not isinstance(failure.__cause__, MergeTooLarge):
                    raise
        with self.memory.using(most - SMALL_MERGE_BYTES):
            return await self._call(partial(self.yjs, most), stored, pushed)

    async def _call(self, merger: Merger, stored: bytes | None, pushed: bytes) -> bytes:
        try:
            result = await self.runner.call(partial(merger, stored), pushed)
        except HookExpired as error:
            raise Unavailable("a merger ran past its deadline") from error
        if not isinstance(result, bytes):
            raise HookFailed("a merger must return bytes")
        return result
