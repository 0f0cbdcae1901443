"""The versions that a group knows of the rows that merge: those read from D1, and those that it has staged."""

from collections.abc import Collection, Iterable
from itertools import chain
from typing import Any

from msgspec.structs import replace

from durable.partition.base.pinned_reader import reading
from durable.partition.rows.read_cache import ReadCache, RowKey
from durable.schema.table import Table
from durable.storage import versions as versions_sql
from durable.storage.database import Superseded
from durable.storage.positions import Position
from durable.storage.rows import READ_BYTES, READ_COPIES
from durable.storage.versions import Ask, Change, Version

RECORD_BYTES = 600


class RowVersions:
    """Like the overlay, it can undo what the pending commit has staged."""

    def __init__(self, cache: ReadCache) -> None:
        self.positions: dict[str, Position] = {}
        """As D1 has them."""
        self._cache = cache
        self._known: dict[RowKey, dict[int, Version]] = {}
        self._misfits: set[RowKey] = set()
        self._undo: list[tuple[RowKey, int, Version | None]] = []
        self._cleared: list[RowKey] = []

    def lacks(self, key: RowKey) -> bool:
        return key not in self._known

    def seed(self, asked: Iterable[Ask], records: Iterable[tuple[RowKey, Version]]) -> None:
        """The cache must have these rows."""
        found: dict[RowKey, dict[int, Version]] = {(each.table, each.row_id): {} for each in asked}
        for key, version in records:
            found[key][version.version] = version
            self._cache.memory.used += memory_of(version)
        for key, known in found.items():
            row, newest = self._cache.rows[key], known[max(known)] if known else None
            if newest and (None if newest.deleted else newest.version) != (row.version if row else None):
                self._misfits.add(key)
                known = {}
            self._known[key] = known

    async def load(self, table: Table[Any], row_ids: Collection[str]) -> None:
        """Each row's newest, with at most one D1 call."""
        if asks := [Ask(table.name, row_id) for row_id in row_ids if self.lacks((table.name, row_id))]:
            reader = self._cache.reader
            with reading(self._cache.memory, 0, READ_COPIES * RECORD_BYTES * len(asks)):
                results = await reader.read(versions_sql.read(asks, reader.head.epoch, 0))
                self.seed(asks, map(versions_sql.parse, chain.from_iterable(results)))
            self._cache.memory.hold(0)

    def of(self, key: RowKey) -> list[Version]:
        """The newest first. They need not be all."""
        known = self._known[key]
        return [known[number] for number in sorted(known, reverse=True)]

    def newest(self, key: RowKey) -> Version | None:
        known = self._known[key]
        return known[max(known)] if known else None

    def unrecorded(self, version: int) -> Version:
        """For a row that has no record. For all that is known, its counters have only just changed."""
        return Version(version, counted_seq=self._cache.reader.head.seq if version > 1 else 0)

    async def whole(self, key: RowKey, version: Version) -> Version:
        """The call that this may take also brings the group's other long ones, as far as they fit."""
        if not version.left_out:
            return version
        wanted, size, memory = {(*key, version.version): None}, version.left_out, self._cache.memory
        for other, known in self._known.items():
            for each in (each for each in known.values() if each.left_out and size + each.left_out <= READ_BYTES):
                wanted[*other, each.version], size = None, size + each.left_out
        with memory.using(2 * READ_COPIES * size):
            results = await self._cache.reader.read(versions_sql.read_whole(wanted))
        memory.hold(size)
        for other, read in map(versions_sql.parse, chain.from_iterable(results)):
            held = self._known[other][read.version]  # It has a body if the group has replaced it.
            self._known[other][read.version] = replace(
                held, pushed=read.pushed, body=held.body or read.body, left_out=0
            )
        if (found := self._known[key][version.version]).left_out:
            raise Superseded("a version was pruned between two reads")
        return found

    def stage(self, key: RowKey, replaced: Version | None, new: Version) -> Change:
        for version in filter(None, (replaced, new)):
            self._undo.append((key, version.version, self._known[key].get(version.version)))
            self._known[key][version.version] = version
        if starts_over := key in self._misfits:
            self._misfits.remove(key)
            self._cleared.append(key)
        return Change(*key, replaced, new, starts_over)

    def accept(self) -> None:
        self._undo.clear()
        self._cleared.clear()

    def discard(self) -> None:
        self._misfits.update(self._cleared)
        self._cleared.clear()
        while self._undo:
            key, number, before = self._undo.pop()
            if before is None:
                del self._known[key][number]
            else:
                self._known[key][number] = before


def memory_of(version: Version) -> int:
    return RECORD_BYTES + len(version.pushed or b"") + len(version.body or b"")
