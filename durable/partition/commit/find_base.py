"""Within step 3: finding the row that a client's write was made over. The protocol sends only the row that it made.

A client lays a pending write over whatever the server sends meanwhile. So a write that follows one of its own has that
one's pushed row as its base, not any version that the server has stored.
"""

from collections.abc import Callable, Set
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from durable.app.merge_rules import MergeRules
from durable.app.writes import Write, examine
from durable.limits import Limits
from durable.partition.commit.earlier_rows import BaseNotKept, EarlierRows, OwnWrite
from durable.partition.commit.origins import Origin
from durable.partition.rows.row_versions import RowVersions
from durable.protocol.bases import shortened, unpack_changed
from durable.protocol.requests import PushCommit, PushOperation
from durable.protocol.rows import Values
from durable.schema.equality import is_same
from durable.schema.fields import Misfit
from durable.schema.schema import Schema
from durable.storage.positions import Position
from durable.storage.rows import StoredRow
from durable.storage.versions import MAX_VERSIONS_BACK, Version

EPOCH_MARK = 8
"""So many characters of an epoch go into a version's record."""
UNKNOWN: Any = object()
"""In a base, a value that differs from every other."""
Changes = Callable[[Values], set[int]]
"""Gives the columns in which the pushed row differs from another."""


class Found(NamedTuple):
    """A base, and how sure it is."""

    values: Values
    own_write: OwnWrite | None = None
    is_exact: bool = True
    knows_counters: bool = True
    may_hide_count: bool = False
    """Whether a counter that equals the base's may yet have been changed, from a value that the client had before."""


class Client(NamedTuple):
    """Who writes, and the state of the log."""

    id: str
    schema_version: int
    position: Position
    epoch: str
    is_rotated: bool


class BaseFinder:
    """For one upsert."""

    def __init__(
        self, schema: Schema, rules: MergeRules, versions: RowVersions, client: Client, write: Write, origin: Origin
    ) -> None:
        self._schema = schema
        self._rules = rules
        self._table = write.table
        self._key = write.table.name, write.row_id
        self._versions = versions
        self._client = client
        self._position = client.position
        self._write = write
        self._origin = origin
        self.replacing = origin.replacing
        self.cursor = client.position.latest if origin.cursor is None else origin.cursor

    def edits_deleted_row(self) -> bool:
        """For a row that is absent: whether its client takes it to be there."""
        origin, base, newest = self._origin, self._write.base, self._versions.newest(self._key)
        if self._write.base_version == 0:
            return False
        if base:
            return base.changed is not None and (newest is not None or base.version > 0)
        if self._follows_delete():
            return False
        if origin.version is not None:
            return True
        if newest is None or newest.client_id == self._client.id:
            return False
        earliest, heard = self._position.earliest, self._position.heard
        had = self.cursor if earliest is None else max(earliest, heard or 0)
        if had is None:
            return any(each.client_id == self._client.id for each in self._versions.of(self._key))
        return had < newest.seq

    @property
    def client_version(self) -> int | None:
        seen = (each.version for each in self._versions.of(self._key) if each.seq <= (self.cursor or 0))
        return next(seen, None) if self._origin.version is None else self._origin.version

    async def find(self, rows: EarlierRows, pushed: Values, compared: Set[int]) -> Found | None:
        """None if nothing is known of what the client had. `compared` are the columns that it can have changed."""
        origin, base, stored = self._origin, self._write.base, rows.stored
        inserted_seq, columns = rows.records[0].inserted_seq, self._table.columns
        own = next((each for each in rows.records if each.client_id == self._client.id), None)
        own = own if own and own.seq >= inserted_seq else None
        named = next((each for each in rows.records if each.version == origin.version), None)
        if not own and (origin.version == -1 or self._is_of_earlier_row(rows)) and not self._follows_delete():
            raise BaseNotKept  # It is an edit of another row with this id.

        def changes(before: Values) -> set[int]:
            return {
                at for at in compared if not (columns[at].encrypted or is_same(columns[at], before[at], pushed[at]))
            }

        if base and base.changed is not None and (changed := unpack_changed(base.changed)) is not None:
            return await self._as_told(rows, changed, pushed, named, own)
        if base and base.changed is None and not self._follows_delete():
            is_blind = origin.cursor is None and not origin.is_reloading
            return None if is_blind else Found((UNKNOWN,) * len(pushed), knows_counters=False)
        if origin.earlier and (earlier := self._decoded(origin.earlier, stored)):
            return Found(earlier, await rows.own_write(own))
        if origin.version is None:
            return await self._by_cursor(rows, own, changes)
        return await self._by_version(rows, origin.version, named, own)

    async def _as_told(
        self, rows: EarlierRows, changed: dict[str, object], pushed: Values, named: Version | None, own: Version | None
    ) -> Found:
        """A long value comes as its digest, so it is looked for in the rows at hand."""
        write = await rows.own_write(own)
        values, known = list(pushed), [rows.stored.values, *([write.pushed] if write else [])]
        if named and any(isinstance(each, msgspec.msgpack.Ext) for each in changed.values()):
            with suppress(BaseNotKept):
                known.append(await rows.row(named))
        for at, column in enumerate(self._table.columns):
            if (name := column.name_at(self._client.schema_version)) in changed:
                values[at] = next((row[at] for row in known if shortened(row[at]) == changed[name]), UNKNOWN)
                if values[at] is UNKNOWN and column.takes(changed[name]):
                    with suppress(Misfit):
                        values[at] = column.checked(changed[name])
        return Found(tuple(values), write)

    async def _by_version(self, rows: EarlierRows, version: int, named: Version | None, own: Version | None) -> Found:
        # Such a version came while writes were pending. One that no record shows may have been laid over it.
        is_unsure = named is not None and (self._position.earliest or 0) < named.seq <= (self._position.unsure or 0)
        # One that names an older version than its client's last write did comes from a form that was filled before.
        if own and own.version > version and (own.client_version is None or own.client_version <= max(version, 0)):
            if self._came_over(own, named.seq if named else None):
                # If the write was sent again, it may have been acknowledged only after that version came.
                is_unsure |= named is not None and named.seq <= (self._position.replayed or 0)
            elif version < 0 and self._is_from_before_restore() and own.epoch != self._client.epoch[:EPOCH_MARK]:
                raise BaseNotKept  # The reset has taken the version of the row that it was made over.
            elif write := await rows.own_write(own):
                return Found(write.pushed, write)
            else:
                raise BaseNotKept
        if self._is_of_earlier_row(rows):
            raise BaseNotKept
        if named is None or is_unsure or rows.records[0].version - version >= MAX_VERSIONS_BACK:
            raise BaseNotKept
        if self._is_from_before_restore() and named.epoch == self._client.epoch[:EPOCH_MARK]:
            raise BaseNotKept  # The number has been given to another write than the one that the client had.
        return Found(await rows.row(named))

    async def _by_cursor(self, rows: EarlierRows, own: Version | None, changes: Changes) -> Found | None:
        """The client had no more than its cursor says. It had less if it edited the row while a pull was under way."""
        newest, cursor, earliest, seen = rows.records[0], self.cursor, self._position.earliest, rows.at(self.cursor)
        is_unseen = own is not None and (cursor is None or own.seq > cursor)
        is_open = own is not None and (is_unseen or earliest is None or own.seq > earliest)
        write = await rows.own_write(own) if is_open else None
        if own and is_unseen:
            had_row = seen is not None or newest.inserted_seq <= (cursor or 0)  # That version may be pruned.
            is_paged = had_row and self._came_over(own, seen.seq if seen else None)
        else:
            is_paged = own is not None and self._came_over(own, None)
        knows_counters = not self._is_from_before_restore() and (
            newest.counted_seq <= (earliest or 0)
            or (
                write is not None
                and not is_paged
                and newest.counted_seq <= write.record.seq
                and all(write.pushed[at] == write.stored[at] for at in self._rules.counters)
            )
        )
        if is_unseen and not is_paged:
            if write is None:
                raise BaseNotKept
            has_two_counts = any(write.pushed[at] != write.stored[at] for at in self._rules.counters)
            if (has_two_counts or newest.counted_seq > write.record.seq) and self._may_have_early(write.record):
                return Found(write.pushed, write, False, False, True)
            return Found(write.pushed, write, False, knows_counters or self._origin.cursor is not None)
        if cursor is None and self._origin.is_reloading:
            raise BaseNotKept  # It may have had rows, and a crash may have lost its position.
        if cursor is None:
            return None
        if seen.deleted if seen else newest.inserted_seq > cursor:
            return Found((UNKNOWN,) * len(rows.stored.values), None, False, False)  # Both have inserted it.
        if not seen or seen.seq < newest.inserted_seq or newest.version - seen.version >= MAX_VERSIONS_BACK:
            raise BaseNotKept
        values = await rows.row(seen)
        has_other_count = write is not None and any(write.pushed[at] != values[at] for at in self._rules.counters)
        knows_counters &= not has_other_count
        may_hide_count = not knows_counters and seen.counted_seq > (earliest or 0)
        if write and 0 < len(changes(write.pushed)) < len(changes(values)):
            # It may have been shown the older count again, and made the same change to it.
            if is_paged and has_other_count:
                return Found(write.pushed, write, False, False, True)
            values = write.pushed
        if may_hide_count and (changed := changes(values)):
            # It has changed other columns, so its count is taken to be left alone, unless those look out of date.
            is_like_own = write is not None and bool(changed - changes(write.pushed))
            may_hide_count = is_like_own or await self._goes_back(rows, values, changes)
        return Found(values, write, False, knows_counters, may_hide_count)

    async def _goes_back(self, rows: EarlierRows, base: Values, changes: Changes) -> bool:
        """Whether the write returns a column to what the client had when its outbox was last empty."""
        with suppress(BaseNotKept):
            if first := rows.at(self._position.earliest):
                return bool(changes(base) - changes(await rows.row(first)))
        return False

    def _came_over(self, own: Version, seq: int | None) -> bool:
        """Whether a catch-up in several pages may have sent that commit, or any, after acknowledging this later write.

        The write was then no longer pending, so the client showed the older row until its own came back.
        """
        had, behind = own.client_cursor, self._position.behind
        if self._origin.cursor is not None and self._origin.cursor < own.seq:
            behind = max(behind or 0, self._origin.cursor)  # An outdated instance may have taken that for the end.
        return had is not None and behind is not None and had < (behind if seq is None else seq) <= behind

    def _may_have_early(self, own: Version) -> bool:
        """Whether a mend, or a bootstrap's pages under a cursor that stands still, may have brought its write back."""
        cursor = self._origin.cursor
        return own.seq <= (self._position.unsure or 0) or (cursor is not None and cursor == own.client_cursor)

    def _is_of_earlier_row(self, rows: EarlierRows) -> bool:
        """Whether it names a version from before its id was deleted and inserted again."""
        return 0 < (self._origin.version or 0) < rows.records[0].inserted_version and not self._rules.restore_deleted

    def _is_from_before_restore(self) -> bool:
        position = self._position
        is_reloading = position.unsure is not None or (self._origin.is_reloading and position.latest is None)
        return self._client.is_rotated and position.earliest is None and is_reloading

    def _follows_delete(self) -> bool:
        return self._origin.earlier is not None and self._origin.earlier.payload is None

    def _decoded(self, operation: PushOperation, stored: StoredRow) -> Values | None:
        writes = examine(PushCommit("", [operation]), self._schema, self._client.schema_version, Limits())
        values = writes[0].values if isinstance(writes, list) else None
        return None if values is None else self._write.layout.widen(values, stored.values)
