"""The replica as a whole: its schema, its resets, and what a reply does to it (§3.3, §5.6, §7.4)."""

import os
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import msgspec
from msgspec.structs import replace

from durable.client.bases import Bases, keeping
from durable.client.blobs import Blobs
from durable.client.cleared import check_cleared, forget_cleared, note_cleared
from durable.client.database import File
from durable.client.errors import Rejection, decoding, incompatible, orphaned
from durable.client.missing_columns import fill, gaps_in, with_gaps
from durable.client.outbox import Entry, Outbox
from durable.client.predictions import Predicted
from durable.client.rows import Rows
from durable.client.snapshots import rows_in
from durable.client.subscriptions import Feed, Subscriptions
from durable.client.writes import Write, by_name, by_position, misfit
from durable.protocol.bases import Base
from durable.protocol.responses import SegmentRef
from durable.protocol.sections import Section
from durable.schema.equality import with_kept_documents
from durable.schema.schema import Schema


class Replica:
    """Its methods must be called inside `file.writing`."""

    def __init__(self, path: str | os.PathLike[str], schema: Schema, blob_cache_bytes: int) -> None:
        self.schema = schema
        self.file = file = File(path)
        self.changed: set[str] = set()
        """The tables written since somebody last emptied this."""
        self.rows = {name: Rows(file, table, self.changed) for name, table in schema.tables.items()}
        self.bases = Bases(file, schema)
        self.outbox = Outbox(file, self.rows, self.bases)
        self.subscriptions = Subscriptions(file)
        self.blobs = Blobs(file, self.rows, blob_cache_bytes)
        try:
            with file.writing():
                self.client_id: str = file.load("client_id")
                self._follow_schema()
        except BaseException:
            file.close()
            raise
        self.changed.clear()

    def version(self, table: str, row_id: str) -> int:
        held = self.rows[table].get(row_id)
        number = held.version if held else 0
        if (counted := self.outbox.counted_on(table, row_id)) is None:
            return number
        version = Predicted(number)
        version.counted, version.gaps = counted, self._gaps(table, row_id)
        return version

    def append(
        self,
        commit_id: str,
        writes: Sequence[Write],
        predictions: Mapping[int, Predicted],
        bases: Sequence[Base | None] | None = None,
    ) -> None:
        for write in writes:
            if reason := misfit(write, self.schema):
                raise ValueError(reason)
        writes = list(map(self._with_kept_documents, writes))
        writes = [
            with_gaps(
                self.schema.tables[write.table],
                write,
                predictions[at].gaps if at in predictions else self._gaps(write.table, write.row_id),
            )
            for at, write in enumerate(writes)
        ]
        self.outbox.append(commit_id, writes, bases)
        for write in writes:
            table = self.schema.tables[write.table]
            self.blobs.pin(commit_id, set(table.blobs_of(by_position(table, write.values or {}))))
        for index, version in predictions.items():
            if earlier := self.outbox.last_failed(version.counted):
                self.outbox.withdraw(commit_id, orphaned(earlier, index))
                return

    def keep_side(self, commit_id: str, new_id: str, *, mine: bool) -> bool:
        """Resolves a conflict. Returns whether anything is left to commit, which then has the new id."""
        outcome = self.outbox.outcome(commit_id)
        if outcome is None or outcome.status != "rejected" or (why := outcome.rejection) is None:
            raise ValueError(f"{commit_id!r} is not a rejected commit that waits to be resolved")
        pairs = list(zip(outcome.writes, self.bases.of(commit_id, outcome.writes), strict=True))
        write, base = pairs[why.index]
        theirs, version, shown = why.server_row, why.server_version, self.rows[write.table].get(write.row_id)
        if why.code == "sync.version_conflict" and shown and shown.version >= (version or 0):
            # It has what has come since, and the earlier conflicts' resolutions.
            theirs, version = by_name(self.schema.tables[write.table], shown.values), shown.version
        if theirs is None or version is None:
            raise ValueError("only a conflict has two sides to choose from; give a replacement, or none")
        pairs[why.index : why.index + 1] = keeping(write, base, theirs, version, why.columns, mine=mine)
        self.outbox.resolve(commit_id)
        if pairs:
            self.append(new_id, [write for write, _ in pairs], {}, [base for _, base in pairs])
        return bool(pairs)

    def _with_kept_documents(self, write: Write) -> Write:
        table = self.schema.tables[write.table]
        shown = self.rows[table.name].get(write.row_id) if table.mapped_positions and write.values else None
        if shown is None or write.values is None:
            return write
        return replace(
            write, values=by_name(table, with_kept_documents(table, shown.values, by_position(table, write.values)))
        )

    def has_gaps(self, write: Write) -> bool:
        return bool(gaps_in(self.schema.tables[write.table], write.values))

    def complete(self, entry: Entry) -> Entry | None:
        """The commit as this schema can send it. None if it has to wait for its rows, or has been withdrawn."""
        columns = ((write.values, self.schema.tables[write.table].positions) for write in entry.writes)
        if all(values is None or values.keys() == positions.keys() for values, positions in columns):
            return entry
        feeds = self.subscriptions.active()
        for index, write in enumerate(entry.writes):
            rows = self.rows[write.table]
            filled = check_cleared(self.file, rows, feeds, write, index)
            if filled is True:
                filled = fill(rows, feeds, write, entry.position, index)
            if isinstance(filled, Rejection):
                self.outbox.withdraw(entry.commit_id, filled)
            if filled is not True:
                return None
        return self.outbox.entry(entry.commit_id)

    def reset(self) -> None:
        """Forgets all that came from the server."""
        self.subscriptions.restart()
        self.outbox.forget_applied()
        for rows in self.rows.values():
            rows.wipe()

    def apply(self, feed: Feed, section: Section, downloads: Mapping[str, bytes]) -> None:
        """`feed` is as it stood when the section was asked for."""
        start, end, rows = section.start, section.end, self.rows[feed.table]
        current = self.subscriptions.get(feed.id)
        if current and start.status == "revoked":
            self._revoke(current)
            return
        if current != feed:
            return  # It has been removed or restarted meanwhile.
        if start.status != "active":
            self.subscriptions.move(feed, -1, None)
            return
        if not start.bootstrap and end.next_cursor < feed.cursor:
            return
        # A new pin in answer to a resume token means that the server has started over.
        if start.bootstrap and (feed.resume is None or end.next_cursor != feed.cursor):
            echo = start.effective_scopes
            for values in product(*echo.values()) if echo else ():
                rows.clear(dict(zip(echo, values, strict=True)))
        with decoding():
            for frame in section.segments:
                data = downloads[frame.segment_id] if isinstance(frame, SegmentRef) else frame.payload
                rows.load(rows_in(frame, data, rows.table, self.schema.version), end.next_cursor)
            for commit in section.commits:
                last = {each.row_id: each for each in commit.changes if commit.tables[each.table_index] == feed.table}
                for change in last.values() if commit.commit_seq > feed.cursor else ():
                    rows.receive(change, commit.commit_seq)
        self.subscriptions.move(feed, end.next_cursor, end.bootstrap_state)

    def evict(self, feeds: Sequence[Feed]) -> None:
        """Deletes the rows of subscriptions that have ended, unless one that goes on has them too."""
        others = [other for other in self.subscriptions.active() if other.cursor >= 0]
        for feed in feeds:
            overlapping = [other for other in others if other.overlaps(feed)]
            self.rows[feed.table].clear(feed.fixed, [each.scopes for each in overlapping if each.fixed == each.scopes])
            for other in overlapping:
                # One that had not caught up may have cleared shared rows, or brought back deleted ones.
                is_behind = not feed.revoked and (not feed.is_loaded or feed.cursor < other.cursor)
                if is_behind or other.fixed != other.scopes:  # Only the server knows which rows "@mine" has.
                    self.subscriptions.move(other, -1, None)
        self.settle()

    def settle(self) -> None:
        for table in self.rows:
            self.outbox.settle(table, self.subscriptions.reached(table))
        self.blobs.sweep()

    def hide_revoked_rows(self) -> None:
        """Conflicts hold copies of the server's rows."""
        feeds = self.subscriptions.all()

        def is_revoked(name: str, row: dict[str, Any]) -> bool:
            table = self.schema.tables.get(name)
            scopes = table.scopes_of(by_position(table, row)) if table else {}
            holders = [feed for feed in feeds if feed.holds(name, scopes)]
            return bool(holders) and all(feed.revoked for feed in holders)

        if any(feed.revoked for feed in feeds):
            self.outbox.forget_server_rows(is_revoked)

    def _gaps(self, table: str, row_id: str) -> frozenset[str]:
        rows = self.rows[table]
        return gaps_in(rows.table, rows.last_written(row_id))

    def _revoke(self, feed: Feed) -> None:
        self.subscriptions.move(feed, -1, None, revoked=True)
        self.evict([feed])
        self.hide_revoked_rows()
        self.blobs.purge()

    def _follow_schema(self) -> None:
        file, schema = self.file, self.schema
        tables = {name: sql for rows in self.rows.values() for name, sql in rows.table_sql().items()}
        indexes = {name: sql for rows in self.rows.values() for name, sql in rows.index_sql().items()}
        # The version alone would miss a declaration that was edited in development.
        shapes = {
            name: (table.primary_key, [(c.name, c.type_name, c.nullable) for c in table.columns], sorted(table.scopes))
            for name, table in schema.tables.items()
        }
        shape = msgspec.json.encode([schema.version, shapes], order="sorted").decode()
        if self.outbox.is_empty():
            forget_cleared(file)
        if (stored := file.load("shape")) != shape:
            version, old_shapes = msgspec.json.decode(stored or "[0, {}]")
            for name, rows in self.rows.items():
                if version > schema.version and name in old_shapes and old_shapes[name][0] == rows.table.primary_key:
                    note_cleared(file, rows)
                elif version < schema.version:
                    rows.rename_columns(version)
            self._replace("TABLE", tables, keep_same=False)
            self._replace("INDEX", indexes, keep_same=False)
            file.store("shape", shape)
            self._drop_misfits()
            self.outbox.forget_server_rows(lambda name, row: name in shapes and bool(gaps_in(schema.tables[name], row)))
            self.reset()
        else:
            self._replace("INDEX", indexes, keep_same=True)

    def _replace(self, kind: str, wanted: dict[str, str], *, keep_same: bool) -> None:
        made = msgspec.json.decode(self.file.load(kind.lower()) or "{}")
        same = {name for name, sql in made.items() if keep_same and wanted.get(name) == sql}
        for name in made.keys() - same:
            self.file.run(f"DROP {kind} IF EXISTS {name}")
        for name, sql in wanted.items():
            if name not in same:
                self.file.run(sql)
        if made != wanted:
            self.file.store(kind.lower(), msgspec.json.encode(wanted).decode())

    def _drop_misfits(self) -> None:
        self.subscriptions.follow(self.schema)
        for entry in self.outbox.entries():
            for index, write in enumerate(entry.writes):
                if reason := misfit(write, self.schema):
                    message = f"under schema version {self.schema.version}, {reason}"
                    self.outbox.withdraw(entry.commit_id, incompatible(message, index), draw=False)
                    break
