"""The commits that wait for the server, and what became of earlier ones (§7.1, §7.2)."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from durable.client import bounds
from durable.client.bases import Bases, base_of
from durable.client.database import STARTS_AFRESH, File
from durable.client.errors import ClientError, Rejection, orphaned
from durable.client.predictions import Counted
from durable.client.rows import Rows
from durable.client.writes import Write, by_position
from durable.protocol.bases import Base

_OUTCOMES = "SELECT commit_id, status, commit_seq, rejection, writes FROM _sync_outcomes"


class Outcome(msgspec.Struct, frozen=True):
    """Where a commit stands."""

    commit_id: str
    status: Literal["pending", "applied", "rejected", "resolved"]
    commit_seq: int | None = None
    rejection: Rejection | None = None
    writes: list[Write] = []
    """All of the commit's, while it is pending or rejected."""


class Entry(NamedTuple):
    """One commit that waits."""

    position: int
    commit_id: str
    writes: list[Write]
    sent: bool
    """Whether a request with it may have reached the server."""
    withdrawal: Rejection | None
    """Its rejection, should the server turn out not to have applied it."""


class Outbox:
    """Keeps commits in order until each has its outcome."""

    def __init__(self, file: File, rows: Mapping[str, Rows], bases: Bases) -> None:
        self._file = file
        self._bases = bases
        self._rows = rows
        self._room = 0
        """At least this many more commits fit, so none needs to count the others."""
        self._era = object()
        """Replaced whenever a commit leaves the outbox."""
        self._counted: dict[tuple[str, str], Counted] = {}
        """The last answer of `counted_on` for each row, in this era."""

    def append(self, commit_id: str, writes: Sequence[Write], bases: Sequence[Base | None] | None = None) -> None:
        """Unless `bases` are given, each write is taken to be made over the row that is shown."""
        file = self._file
        if not self._room:
            held = file.one(
                "SELECT (SELECT count(*) FROM _sync_outbox) + count(*) FROM _sync_outcomes WHERE status = 'rejected'"
            )
            if held >= bounds.MAX_OUTBOX_COMMITS:
                raise ClientError("client.outbox_full", f"{held} commits are waiting to be synced or resolved")
            self._room = bounds.MAX_OUTBOX_COMMITS - held
        self._room -= 1
        file.run("INSERT INTO _sync_outbox (commit_id) VALUES (?)", commit_id)
        position = file.one("SELECT last_insert_rowid()")
        for ordinal, write in enumerate(writes):
            rows = self._rows[write.table]
            _check_stays_in_scope(rows, write)
            self._bases.store(commit_id, ordinal, base_of(rows, write) if bases is None else bases[ordinal])
            rows.set_aside(write.row_id)
            cells = None if write.values is None else msgspec.msgpack.encode(write.values)
            place = position, ordinal, write.table, write.row_id
            file.run("INSERT INTO _sync_writes VALUES (?, ?, ?, ?, ?, NULL, ?, NULL)", *place, write.if_version, cells)
            rows.draw(write.row_id)

    def is_empty(self) -> bool:
        return self._file.one("SELECT 1 FROM _sync_outbox LIMIT 1") is None

    def ids(self) -> list[str]:
        return [commit_id for (commit_id,) in self._file.all("SELECT commit_id FROM _sync_outbox ORDER BY position")]

    def entries(self) -> Iterator[Entry]:
        """Oldest first, and read one at a time."""
        after = 0
        while entry := self._first("position > ?", after):
            yield entry
            after = entry.position

    def entry(self, commit_id: str) -> Entry | None:
        return self._first("commit_id = ?", commit_id)

    def counted_on(self, table: str, row_id: str) -> Counted | None:
        """Reads only the writes since it was last asked. It keeps them, so never ask in a transaction that writes."""
        known = self._counted.get((table, row_id))
        pending = "FROM _sync_writes {} WHERE table_name = ? AND row_id = ? AND position > ? AND commit_seq IS NULL"
        commit_ids, after = (known.commit_ids, known.position) if known else ([], 0)
        sql = f"SELECT position {pending.format('INDEXED BY _sync_writes_afresh')} AND {STARTS_AFRESH}"
        if afresh := self._file.one(f"{sql} ORDER BY position DESC LIMIT 1", table, row_id, after):
            commit_ids, after = [], afresh - 1
        sql = f"SELECT position, commit_id {pending.format('JOIN _sync_outbox USING (position)')} ORDER BY position"
        if added := self._file.all(sql, table, row_id, after):
            commit_ids.extend(commit_id for _, commit_id in added)
            known = self._counted[table, row_id] = Counted(commit_ids, len(commit_ids), added[-1][0], self._era)
        return known

    def last_failed(self, counted: Counted) -> str | None:
        """The newest of those commits that was rejected or has been forgotten."""
        if counted.era is not self._era:
            for commit_id in reversed(counted.commit_ids[: counted.length]):
                outcome = self.outcome(commit_id)
                if outcome is None or outcome.status not in ("pending", "applied"):
                    return commit_id
        return None

    def mark_sent(self, entry: Entry) -> None:
        if entry.sent:
            return
        self._file.run("UPDATE _sync_outbox SET sent = 1 WHERE position = ?", entry.position)
        for ordinal, write in enumerate(entry.writes):
            row = self._rows[write.table].confirmed(write.row_id)
            sql = "UPDATE _sync_writes SET sent_over = ? WHERE position = ? AND ordinal = ?"
            self._file.run(sql, row.version if row else 0, entry.position, ordinal)

    def withdraw(self, commit_id: str, rejection: Rejection, *, draw: bool = True) -> None:
        """Rejects a commit on the client's own account. If it has been sent, the server has to agree first.

        Without `draw`, its writes are never drawn again.
        """
        entry = self.entry(commit_id)
        if entry is None:
            return
        if not entry.sent:
            self.reject(entry, rejection, draw=draw)
            return
        file, position = self._file, entry.position
        file.run("UPDATE _sync_outbox SET withdrawal = ? WHERE position = ?", _packed(rejection), position)
        if not draw:
            hidden = msgspec.msgpack.encode(entry.writes)
            file.run("UPDATE _sync_outbox SET hidden_writes = ? WHERE position = ?", hidden, position)
            file.run("DELETE FROM _sync_writes WHERE position = ?", position)

    def accept(self, entry: Entry, commit_seq: int) -> None:
        """Its writes stay drawn until the pull has brought them back, so that no read sees them come and go."""
        sql = "UPDATE _sync_writes SET commit_seq = ?, sent_over = NULL WHERE position = ?"
        self._file.run(sql, commit_seq, entry.position)
        self._record(entry, "applied", commit_seq, None, None)
        self._let_go(entry.commit_id)

    def reject(self, entry: Entry, rejection: Rejection, *, draw: bool = True) -> None:
        """Also rejects later commits whose `if_version` counted on this one. They have never been sent.

        Another client's write could give the row that very version, and would then be overwritten unseen.
        """
        doomed, queue = {entry.position: rejection}, [entry.position]
        searched, undrawn = set[tuple[str, str]](), set[tuple[str, str]]()
        while queue:
            position = heapq.heappop(queue)
            if (found := self._first("position = ?", position)) is None:
                continue
            self._record(found, "rejected", None, _packed(doomed[position]), msgspec.msgpack.encode(found.writes))
            written = dict.fromkeys((write.table, write.row_id) for write in found.writes)
            if self._file.run("DELETE FROM _sync_writes WHERE position = ?", position) and draw:
                undrawn.update(written)
            for row in [each for each in written if each not in searched]:
                searched.add(row)
                for later, index in self._file.all(
                    "SELECT position, ordinal FROM _sync_writes INDEXED BY _sync_writes_conditional"
                    " WHERE table_name = ? AND row_id = ? AND position > ?"
                    " AND if_version IS NOT NULL AND commit_seq IS NULL",
                    *row,
                    position,
                ):
                    if later not in doomed:
                        doomed[later] = orphaned(found.commit_id, index)
                        heapq.heappush(queue, later)
        for table, row_id in sorted(undrawn):
            self._rows[table].draw(row_id)

    def settle(self, table: str, up_to: int) -> None:
        """Stops drawing the table's writes that were applied at or before a log position."""
        where = "FROM _sync_writes INDEXED BY _sync_writes_applied WHERE table_name = ? AND commit_seq <= ?"
        if settled := self._file.all(f"SELECT DISTINCT row_id {where}", table, up_to):
            self._file.run(f"DELETE {where}", table, up_to)
            for (row_id,) in settled:
                self._rows[table].draw(row_id)

    def forget_applied(self) -> None:
        self._file.run("DELETE FROM _sync_writes WHERE commit_seq IS NOT NULL")

    def outcome(self, commit_id: str) -> Outcome | None:
        if entry := self.entry(commit_id):
            return Outcome(commit_id, "pending", writes=entry.writes)
        found = self._file.all(f"{_OUTCOMES} WHERE commit_id = ?", commit_id)
        return _outcome(*found[0]) if found else None

    def rejected(self) -> list[Outcome]:
        return [_outcome(*row) for row in self._file.all(f"{_OUTCOMES} WHERE status = 'rejected' ORDER BY position")]

    def forget_server_rows(self, is_unfit: Callable[[str, dict[str, Any]], bool]) -> None:
        """Takes rows out of conflicts. `is_unfit` gets the table's name and the row."""
        for outcome in self.rejected():
            why = outcome.rejection
            if why and why.server_row and is_unfit(outcome.writes[why.index].table, why.server_row):
                why.server_version = why.server_row = None
                sql = "UPDATE _sync_outcomes SET rejection = ? WHERE commit_id = ?"
                self._file.run(sql, _packed(why), outcome.commit_id)

    def resolve(self, commit_id: str) -> None:
        if not self._file.run(
            "UPDATE _sync_outcomes SET status = 'resolved', rejection = NULL, writes = NULL"
            " WHERE commit_id = ? AND status = 'rejected'",
            commit_id,
        ):
            raise ValueError(f"{commit_id!r} is not a rejected commit that waits to be resolved")
        self._let_go(commit_id)

    def _first(self, where: str, value: object) -> Entry | None:
        found = self._file.all(f"SELECT * FROM _sync_outbox WHERE {where} ORDER BY position LIMIT 1", value)
        if not found:
            return None
        position, commit_id, sent, withdrawal, hidden = found[0]
        stored = self._file.all(
            "SELECT table_name, row_id, cells, if_version FROM _sync_writes WHERE position = ? ORDER BY ordinal",
            position,
        )
        writes = [
            Write(table, key, cells and msgspec.msgpack.decode(cells), base) for table, key, cells, base in stored
        ]
        if hidden:
            writes = msgspec.msgpack.decode(hidden, type=list[Write])
        return Entry(position, commit_id, writes, bool(sent), _unpacked(withdrawal))

    def _record(self, entry: Entry, *outcome: object) -> None:
        self._era, self._counted = object(), {}
        self._file.run("DELETE FROM _sync_outbox WHERE position = ?", entry.position)
        self._file.run("INSERT INTO _sync_outcomes VALUES (NULL, ?, ?, ?, ?, ?)", entry.commit_id, *outcome)
        self._file.run(
            "DELETE FROM _sync_outcomes WHERE status IN ('applied', 'resolved') AND position <= ?",
            self._file.one("SELECT last_insert_rowid()") - bounds.KEPT_OUTCOMES,
        )

    def _let_go(self, commit_id: str) -> None:
        self._file.run("DELETE FROM _sync_pins WHERE commit_id = ?", commit_id)
        self._bases.forget(commit_id)


def _packed(why: Rejection) -> bytes:
    return msgspec.msgpack.encode((why.code, why.message, why.index, why.details, why.server_version, why.server_row))


def _unpacked(rejection: bytes | None) -> Rejection | None:
    return Rejection(*msgspec.msgpack.decode(rejection)) if rejection else None


def _outcome(commit_id: str, status: Any, seq: int | None, rejection: bytes | None, writes: bytes | None) -> Outcome:
    why = _unpacked(rejection)
    return Outcome(commit_id, status, seq, why, msgspec.msgpack.decode(writes, type=list[Write]) if writes else [])


def _check_stays_in_scope(rows: Rows, write: Write) -> None:
    """The server would keep the old scope and say nothing (§3.4)."""
    old, table = rows.get(write.row_id), rows.table
    if old and write.values and table.scopes_of(old.values) != table.scopes_of(by_position(table, write.values)):
        raise ValueError(f"a Put cannot move a row of {table.name} to another scope; delete it first")
