"""Step 5: storing a staged group in one fenced batch."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

from durable.app.operation import StagedWrite
from durable.app.reactions import payload_of
from durable.partition.base.ledger import Ledger, Results
from durable.partition.commit.group import StagedGroup
from durable.partition.commit.stage import StagedCommit
from durable.schema import search
from durable.schema.table import Table
from durable.storage import blobs, clients, commits, earlier, reactions, results, sequences, sizes, versions
from durable.storage.commits import Logged
from durable.storage.database import Statement
from durable.storage.rows import RowSql, StoredRow
from durable.storage.store import Store

TERMS_BYTES = 256 * 1024
_Stored = Mapping[tuple[Table[Any], str], StoredRow | None]
"""Each written row as D1 has it."""


class CommittedGroup(NamedTuple):
    """What D1 has acknowledged."""

    previous_seq: int
    entries: Sequence[Logged]
    writes: Sequence[StagedWrite]
    changed_actors: Set[str]
    has_released_blobs: bool
    answers: Results
    """To the queries that went with it."""

    @property
    def tables(self) -> set[str]:
        return {name for entry in self.entries for name in entry.frame.tables}


async def write_group(
    ledger: Ledger, group: StagedGroup, now: int, guards: Sequence[Statement], queries: Sequence[Statement]
) -> CommittedGroup:
    """Raises Superseded or Refused if nothing was written, and another Unavailable if that is in doubt.

    The guards go first in the batch, and the queries last.
    """
    applied, released, answers = group.applied, group.released_blobs, []
    entries, writes = [each.entry for each in applied], [write for each in applied for write in each.writes]
    if group.verdicts or group.new_clients or group.replacements:
        handed_over = {name for each in applied for name in each.handed_over}
        kept = {each.entry.frame.commit_seq: each.earlier for each in applied}
        own = {each.key: each.earlier for each in applied if each.earlier.fits_result and each.key in group.verdicts}
        apart = {each.entry.frame.commit_seq: each.earlier for each in applied if each.key not in own}
        statements = [
            *clients.bind(group.new_clients.items(), now),
            *earlier.write_copies(ledger.store.tables, kept, now),
            *earlier.write_parts(apart, now),
            *_row_statements(ledger.store, writes, handed_over),
            *sequences.store({table: number for each in applied for table, number in each.numbers.items()}),
            *versions.write([change for each in applied for change in each.versions], now),
            *blobs.touch(released, group.base.epoch, now),
            *commits.append([(each.key, each.entry) for each in applied]),
            *reactions.enqueue((stored for each in applied for stored in _reactions(each)), now),
            *results.write(group.verdicts.items(), own, now),
            *results.replace(group.replacements, now),
            *queries,
        ]
        size = sum([each.added_bytes for each in applied]) + sizes.of_results(group.verdicts.items())
        size += sum([each.added_bytes for each in group.replacements])
        growth = sum([each.added_rows for each in applied]), size
        rejections = sum([verdict.seq is None for verdict in group.verdicts.values()])
        found = await ledger.write_fenced(group.base, statements, entries, growth, rejections, guards)
        answers = found[len(found) - len(queries) :]
    return CommittedGroup(group.base.seq, entries, writes, group.changed_actors, bool(released), answers)


async def find_refused_operation(ledger: Ledger, group: StagedGroup) -> int:
    """Which operation of a lone commit D1 refuses. D1 does not say, so prefixes are tried and rolled back."""
    (commit,) = group.applied
    low, high = 0, len(commit.writes)
    while high - low > 1:
        middle = (low + high) // 2
        prefix = _row_statements(ledger.store, commit.writes[:middle], commit.handed_over)
        low, high = (low, middle) if await ledger.would_refuse(group.base, prefix) else (middle, high)
    return commit.writes[low].op_index if commit.writes else 0


def _row_statements(store: Store, writes: Sequence[StagedWrite], handed_over: Set[str]) -> list[Statement]:
    """What makes D1 hold the outcome of these writes.

    Deletes go first, which only frees unique keys sooner. Of the upserts after a row's last delete, only
    the final one is written, unless a unique key passed between two of the table's rows. Then all are
    written in their staged order, the one order that is known to keep the index.
    """
    sql = store.tables
    stored = {(write.table, write.row_id): write.old for write in reversed(writes)}
    unchanged = _unchanged(sql, writes)
    deleted: dict[Table[Any], dict[str, None]] = {}
    written: dict[Table[Any], list[StoredRow]] = {}
    settled = set()
    for _, table, row_id, _, row, _, _ in reversed(writes):
        if row is None and stored[table, row_id]:
            deleted.setdefault(table, {})[row_id] = None
        if row is not None and (table, row_id) not in settled:
            written.setdefault(table, []).append(row)
        if row is None or table.name not in handed_over:
            settled.add((table, row_id))
    return [
        *(statement for table, row_ids in deleted.items() for statement in sql[table.name].delete(row_ids)),
        *(
            statement
            for table in reversed(written)
            for statement in sql[table.name].upsert(written[table][::-1], unchanged[table])
        ),
        *_reindex(store.partition, sql, writes, stored),
    ]


def _unchanged(sql: Mapping[str, RowSql], writes: Sequence[StagedWrite]) -> dict[Table[Any], frozenset[int]]:
    """The indexed columns in which no update changes a value."""
    found: dict[Table[Any], frozenset[int]] = {}
    for _, table, _, old, new, _, _ in writes:
        positions = found.setdefault(table, sql[table.name].indexed_positions)
        if old and new:
            unknown = {at for at, _ in (*old.left_out, *old.packed, *new.packed)}
            found[table] = frozenset([at for at in positions if old.values[at] == new.values[at] and at not in unknown])
    return found


def _reindex(
    partition: str, sql: Mapping[str, RowSql], writes: Sequence[StagedWrite], stored: _Stored
) -> Iterator[Statement]:
    """Terms take several times the text. So the rows past a share get theirs later."""

    def texts(table: Table[Any], row: StoredRow | None) -> list[object] | None:
        return [row.values[table.positions[name]] for name in table.search] if row and row.whole else None

    stale, room = dict[str, list[tuple[str, int | None, str]]](), TERMS_BYTES
    for (table, row_id), row in {(each.table, each.row_id): each.new for each in writes if each.table.search}.items():
        if (new := texts(table, row)) is None or new != texts(table, stored[table, row_id]):
            terms = search.terms_of(partition, new) if new and room > 0 else ""
            room -= len(terms)
            stale.setdefault(table.name, []).append((row_id, row.version if row else None, terms))
    for name, rows in stale.items():
        yield from sql[name].reindex(rows)


def _reactions(commit: StagedCommit) -> Iterator[tuple[reactions.Stored, int]]:
    seq = commit.entry.frame.commit_seq
    for each in commit.reactions:
        about = each.type, each.version, payload_of(each), each.max_attempts
        yield reactions.Stored(seq, each.key, *commit.key, *about), round(each.at.timestamp() * 1000) if each.at else 0
