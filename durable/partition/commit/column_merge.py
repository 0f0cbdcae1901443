"""Within step 3: laying a client's changes over the stored row, and keeping the versions that later merges need."""

from collections.abc import Container, Set
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from durable.app import App, hooks_of
from durable.app.merge_rules import MergeRules
from durable.app.operation import StagedWrite
from durable.app.writes import Write
from durable.partition.commit.authorize import Authorization
from durable.partition.commit.costs import WRITE_COPIES
from durable.partition.commit.earlier_rows import BaseNotKept, Difference, EarlierRows
from durable.partition.commit.find_base import EPOCH_MARK, UNKNOWN, BaseFinder, Client, Found
from durable.partition.commit.queued import QueuedCommit
from durable.partition.commit.validate import Validation
from durable.partition.rows.read_cache import ReadCache
from durable.partition.rows.row_versions import RowVersions
from durable.protocol.bases import CLASH, shortened
from durable.protocol.rows import Value, Values
from durable.schema.equality import is_same
from durable.storage import sizes
from durable.storage.positions import Position
from durable.storage.rows import StoredRow
from durable.storage.versions import Change, Version

_NOT_KEPT = "the row has changed, and the one that this write was made over is not known, or no longer kept"


class Clash(Exception):
    """The write is a conflict, with this message."""


class Merged(NamedTuple):
    """A row that is ready for the rules."""

    values: Values
    own: Set[int]
    """The columns in which it owes nothing to a write that the client has not seen."""


class ColumnMerge:
    """For one commit. It stages its versions in `versions`."""

    def __init__(
        self,
        app: App,
        cache: ReadCache,
        versions: RowVersions,
        queued: QueuedCommit,
        rights: Authorization,
        validation: Validation,
    ) -> None:
        self.changes: list[Change] = []
        self.added_bytes = 0
        self._schema = app.schema
        self._hooks = hooks_of(app)
        self._cache = cache
        self._versions = versions
        self._queued = queued
        self._rights = rights
        self._validation = validation

    def for_absent_row(self, index: int, write: Write) -> Write:
        """With a base version just if it is an edit of a deleted row, and to be refused."""
        if (finder := self._finder(index, write)) is None:
            return write
        is_refused = finder.edits_deleted_row() and not self._hooks.merges[write.table.name].restore_deleted
        return replace(write, base_version=(write.base_version or -1) if is_refused else None)

    async def merged(self, index: int, write: Write, stored: StoredRow, pushed: Values) -> Merged | None:
        """None for a write that is judged as on any table. Raises Clash, Forbidden, Rejected or Misfit."""
        finder, table = self._finder(index, write), write.table
        # Whether a write clashes would tell what the row holds.
        if finder is None or write.base_version == 0 or not self._rights.reads(table, stored.values):
            return None
        rules = self._hooks.merges[table.name]
        compared = self._compared(rules) - set(self._rights.unseen(write, stored, pushed))
        may_see = partial(self._rights.reads_as_much, table, stored.values)
        rows = EarlierRows(self._schema, table, self._versions, stored, may_see)
        try:
            base = await finder.find(rows, pushed, compared) or Found(stored.values, None, False, False)
        except BaseNotKept:
            self._rights.updated(write, stored, pushed)
            raise Clash(_NOT_KEPT) from None
        changed = {at for at in compared if not is_same(table.columns[at], base.values[at], pushed[at])}
        edited = {at for at in changed if base.values[at] is not UNKNOWN or pushed[at] != stored.values[at]}
        compared -= set(self._rights.locked(write, stored, edited, is_exact=base.is_exact))
        if base.may_hide_count:
            changed |= rules.counters
        changed &= compared
        replaced = finder.replacing([(at, shortened(base.values[at])) for at in changed])
        return await self._lay_over(index, rules, base, stored.values, pushed, changed, compared, replaced)

    async def _lay_over(
        self,
        index: int,
        rules: MergeRules,
        base: Found,
        stored: Values,
        pushed: Values,
        changed: Set[int],
        free: Set[int],
        replaced: Container[tuple[int, object]],
    ) -> Merged:
        columns, write = rules.table.columns, base.own_write

        def is_untouched(at: int) -> bool:
            if is_same(columns[at], stored[at], base.values[at]):
                return True
            if at in changed and (at, shortened(stored[at])) in replaced:
                return True
            return bool(
                write and at in write.own and (write.pushed[at], write.stored[at]) == (base.values[at], stored[at])
            )

        values = [stored[at] if at in rules.compared else value for at, value in enumerate(pushed)]
        own, clashed = {at for at in rules.compared if is_untouched(at)}, set[int]()
        for at in sorted(changed):
            group = [each for each in rules.groups.get(at, [at]) if each in free]
            three: tuple[Value, Value, Value] = base.values[at], stored[at], pushed[at]
            if at in rules.counters and None not in three and UNKNOWN not in three:
                if not base.knows_counters:
                    clashed.add(at)
                values[at] = rules.counted(at, *three) if base.knows_counters else None
            elif all(map(is_untouched, group)) or columns[at].encrypted:
                values[at] = pushed[at]
            elif all(is_same(columns[each], stored[each], pushed[each]) for each in group):
                own.add(at)
            elif at in rules.resolvers and base.values[at] is not UNKNOWN:
                values[at] = await self._validation.resolved(rules.resolvers[at], columns[at], three, index)
            elif rules.last_writer_wins and at not in rules.counters:
                for each in group:
                    values[each] = pushed[each]
                own.update(group)
            else:
                clashed.update(group)
        if clashed:
            version = self._queued.push.schema_version
            raise Clash(CLASH + msgspec.json.encode([columns[at].name_at(version) for at in sorted(clashed)]).decode())
        return Merged(tuple(values), own)

    def first_version(self, write: Write) -> int:
        """For a new row. It goes on from a deleted one's, so that no version's number stands for two rows."""
        newest = self._versions.newest((write.table.name, write.row_id))
        return newest.version + 1 if newest else 1

    def record(self, write: Write, staged: StagedWrite, seq: int, pushed: Values | None, own: Set[int] | None) -> None:
        """`own` is None for a write that has replaced the whole row."""
        table, key, rules = write.table, (write.table.name, write.row_id), self._hooks.merges[write.table.name]
        old, new = (row and row.unpack() for row in (staged.old, staged.new))
        client_id, epoch = "" if write.by_server else self._queued.push.client_id, self._queued.push.epoch[:EPOCH_MARK]
        known, replaced = self._versions.newest(key), None
        if old is not None:
            body = table.codec.encode(old.values) if new else None
            replaced = replace(
                known or self._versions.unrecorded(old.version), schema_version=self._schema.version, body=body
            )
            self.added_bytes += len(body or b"") + (0 if known else sizes.of_version(*key))
        record = Version(new.version if new else old.version + 1 if old else 0, seq, client_id, epoch, new is None, seq)
        record = replace(record, inserted_version=replaced.inserted_version if replaced else record.version)
        if old and replaced:
            has_counted = new and any(old.values[at] != new.values[at] for at in rules.counters)
            record = replace(
                record, inserted_seq=replaced.inserted_seq, counted_seq=seq if has_counted else replaced.counted_seq
            )
        if new and pushed and (finder := self._finder(staged.op_index, write)):
            difference = self._difference(rules, write.layout.widen(pushed, new.values), new.values, own)
            record = replace(
                record, pushed=difference, client_cursor=finder.cursor, client_version=finder.client_version
            )
        self.added_bytes += sizes.of_version(*key, client_id, record.pushed)
        self._cache.memory.use(WRITE_COPIES * (len(record.pushed or b"") + len((replaced and replaced.body) or b"")))
        self.changes.append(self._versions.stage(key, replaced, record))

    def _difference(self, rules: MergeRules, pushed: Values, stored: Values, own: Set[int] | None) -> bytes | None:
        names = {at: rules.table.columns[at].name for at in sorted(self._compared(rules)) if pushed[at] != stored[at]}
        values, owned = (
            {name: pushed[at] for at, name in names.items()},
            [names[at] for at in names if own is None or at in own],
        )
        return msgspec.msgpack.encode(Difference(self._schema.version, values, owned)) if names else None

    def _compared(self, rules: MergeRules) -> set[int]:
        """Less the columns that the client's schema version lacks, and those that the server fills."""
        fill, version = self._hooks.fills.get(rules.table.name), self._queued.push.schema_version
        return {at for at in rules.compared if rules.table.columns[at].since <= version} - set(
            fill.roles if fill else ()
        )

    def _finder(self, index: int, write: Write) -> BaseFinder | None:
        push = self._queued.push
        if write.by_server or write.payload is None or push.origins is None:
            return None
        position = self._versions.positions.get(push.client_id, Position()).then(push.origins.position)
        client = Client(push.client_id, push.schema_version, position, push.epoch, self._cache.reader.head.rotated)
        origin = push.origins.of(self._queued.key[1], index, write)
        return BaseFinder(self._schema, self._hooks.merges[write.table.name], self._versions, client, write, origin)
