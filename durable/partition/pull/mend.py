"""Putting a client's rows right after a refused commit.

A client undoes a refused write with the row as it was before that write. If the row has changed since, Syncular's
client ends up with the older state, and its cursor is past the commit that would correct it. So the reply that
refuses a commit also brings the present state of the rows that it named, as one more COMMIT frame.

A needless frame does harm too: `syncUntilIdle` then runs another round, and reports that one and not the rejection.
"""

from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from durable.app.writes import is_too_long
from durable.partition.base.pinned_reader import PinnedReader, reading
from durable.partition.memory.reservation import WorkMemory
from durable.partition.pull.feed import Feed, end
from durable.partition.pull.section import DraftSection
from durable.protocol.envelope import encode_frame
from durable.protocol.requests import PushCommit
from durable.protocol.responses import Change, CommitFrame
from durable.protocol.scopes import matches
from durable.schema.table import Table
from durable.storage.commits import Logged
from durable.storage.rows import StoredRow

Named = dict[Table[Any], dict[str, None]]
"""Row ids by table."""


class Refusals(NamedTuple):
    """A request's commits that were rejected for good."""

    commits: Sequence[PushCommit]
    after: int | None
    """The client had the log up to here when it made them, if that is known."""
    own: Collection[int]
    """Commits in the log that are known to be the client's."""


def rows_to_mend(refused: Iterable[PushCommit], sections: Sequence[DraftSection]) -> Named:
    """The commits' rows in tables that the client holds, less those that the reply's own commits bring."""
    tables = {each.feed.table.name: each.feed.table for each in sections if each.feed and _keeps_rows(each)}
    named: Named = {}
    for operation in (operation for commit in refused for operation in commit.operations):
        if operation.table in tables and not is_too_long(operation.row_id):
            named.setdefault(tables[operation.table], {})[operation.row_id] = None
    for section in sections:
        if section.feed and section.feed.table in named:
            for row_id in (row_id for entry in section.entries for row_id in _row_ids(section.feed, entry)):
                named[section.feed.table].pop(row_id, None)
    return {table: row_ids for table, row_ids in named.items() if row_ids}


def unread_writes(applied: Iterable[PushCommit], sections: Sequence[DraftSection]) -> list[PushCommit]:
    """The upserts that the client shows and no subscription will bring, since its actor writes what it cannot read."""
    feeds = {each.feed.table.name: each.feed for each in sections if each.feed and each.feed.omits_rows}
    found = []
    for operation in (operation for commit in applied for operation in commit.operations) if feeds else ():
        if (feed := feeds.get(operation.table)) and operation.payload is not None:
            scopes = feed.projection.scopes_in(operation.payload, feed.schema_version)
            own = [each.feed for each in sections if each.feed and each.feed.table is feed.table]
            if any(each.echo and matches(each.sets, scopes) for each in own) and not any(
                each.shows(scopes) for each in own
            ):
                found.append(operation)
    return [PushCommit("", found)] if found else []


def echoed_writes(
    applied: Iterable[tuple[PushCommit, int]], sections: Sequence[DraftSection], tables: Container[str]
) -> list[PushCommit]:
    """The writes to those tables that came back while they were pending. The client shows them as it pushed them."""
    cursors: dict[str, int] = {}
    for each in (each.subscription for each in sections if each.subscription.table in tables):
        cursors[each.table] = max(cursors.get(each.table, -1), each.cursor)
    found = [each for commit, seq in applied for each in commit.operations if seq <= cursors.get(each.table, -1)]
    return [PushCommit("", found)] if found else []


def changed_rows(named: Named, entries: Iterable[Logged], sections: Sequence[DraftSection]) -> tuple[Named, list[int]]:
    """Those of the rows that these commits change within the client's subscriptions, and the commits that do."""
    feeds = [each.feed for each in sections if each.feed and each.feed.table in named]
    changed, seqs = Named(), []
    for entry, feed in product(entries, feeds):
        for row_id in _row_ids(feed, entry):
            if row_id in named[feed.table]:
                changed.setdefault(feed.table, {})[row_id] = None
                seqs.append(entry.frame.commit_seq)
    return changed, seqs


def rewind(named: Named, sections: Sequence[DraftSection], cursor: int) -> None:
    """Has the client's next pull bring these tables' commits after `cursor` again."""
    for section in sections:
        if section.feed and section.feed.table in named and section.cursor is not None:
            section.cursor = min(section.cursor, cursor)
            section.parts[-1] = end(section.cursor)


async def mend(
    reader: PinnedReader, named: Named, sections: Sequence[DraftSection], most_bytes: int, memory: WorkMemory
) -> None:
    """A section whose rows would pass `most_bytes` is reset, so that a bootstrap brings them."""
    count = sum(map(len, named.values()))
    sql = {table: reader.tables[table.name] for table in named}
    with reading(memory, count, sum([len(ids) * sql[table].row_memory for table, ids in named.items()])) as row_bytes:
        asked = [(table, each) for table, ids in named.items() for each in sql[table].by_id(ids, row_bytes)]
        results = await reader.read([each for _, each in asked])
    stored: dict[Table[Any], dict[str, StoredRow]] = {table: {} for table in named}
    for (table, _), records in zip(asked, results, strict=True):
        stored[table] |= {row.row_id: row for row in map(sql[table].parse, records)}
    memory.hold(sum([sql[table].memory_of(list(rows.values())) for table, rows in stored.items()]))

    for table, row_ids in named.items():
        feeds = {each: each.feed for each in sections if each.feed and each.feed.table is table}
        shares, gone = _share_out(table, row_ids, stored[table], feeds)
        for section, rows in shares.items():
            if (size := sum(row.size for row in rows)) > most_bytes:
                section.close("reset", "sync.cursor_expired")
            else:
                most_bytes -= size
        # Any section can carry the deletes, unless it is reset. If all are, the client drops those rows anyway.
        for section in filter(_keeps_rows, feeds):
            if section in shares or gone:
                # A row that changes between the two reads is left out, since the log will bring it.
                rows = await reader.complete(sql[table], shares.get(section, []), memory)
                memory.use(2 * sql[table].memory_of(rows))
                _append(section, [row for row in rows if row.whole], gone)
                gone = []


def _keeps_rows(section: DraftSection) -> bool:
    """False for one whose client is about to drop its rows, and fetch them afresh."""
    is_resuming = not section.parts and section.subscription.bootstrap_state is not None
    return is_resuming or section.cursor is not None


def _row_ids(feed: Feed, entry: Logged) -> Iterator[str]:
    for change in entry.frame.changes:
        if entry.frame.tables[change.table_index] == feed.table.name and feed.shows(change.scopes):
            yield change.row_id


def _share_out(
    table: Table[Any], row_ids: Iterable[str], stored: dict[str, StoredRow], feeds: dict[DraftSection, Feed]
) -> tuple[dict[DraftSection, list[StoredRow]], list[str]]:
    """Each section's rows, and the ids to delete. A row outside every subscription counts as absent."""
    shares: dict[DraftSection, list[StoredRow]] = {}
    gone = []
    for row_id in row_ids:
        row = stored.get(row_id)
        holders = [each for each, feed in feeds.items() if row and feed.shows(table.scopes_of(row.values))]
        if not row or not holders:
            gone.append(row_id)
        elif holder := next(filter(_keeps_rows, holders), None):
            shares.setdefault(holder, []).append(row)
    return shares, gone


def _append(section: DraftSection, rows: Sequence[StoredRow], gone: Sequence[str]) -> None:
    feed, subscription = section.feed, section.subscription
    assert feed is not None
    if section.cursor is None:
        # A section holds commits or segments, not both. So this bootstrap goes on in the next round.
        section.cursor = subscription.cursor
        section.parts = [feed.start(subscription.id), end(subscription.cursor, subscription.bootstrap_state)]
    section.is_mended = True
    table, scopes = feed.table, feed.echo or subscription.scopes
    within = {variable: values[0] for variable, values in scopes.items() if values}
    changes = [Change(0, row_id, "delete", None, within, None) for row_id in gone]
    for row in rows:
        payload = feed.projection.encode(row.values)
        changes.append(Change(0, row.row_id, "upsert", row.version, table.scopes_of(row.values), payload))
    section.parts.insert(-1, encode_frame(CommitFrame(max(section.cursor, 0), 0, "", [table.name], changes), 2))
