"""The pull half of a round (§4)."""

from collections.abc import Sequence

from durable.app import App
from durable.limits import KIB, MIB
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.base.requests import Request
from durable.partition.memory.reservation import WorkMemory
from durable.partition.pull.catch_up import MEMORY_SCAN_STEPS, CatchUp, Stretch
from durable.partition.pull.feed import end
from durable.partition.pull.mend import Named, Refusals, changed_rows, mend, rewind, rows_to_mend
from durable.partition.pull.moved_rows import MovedRows, feeds_losing_rows, late_deletions
from durable.partition.pull.pages import Pager, clamp
from durable.partition.pull.section import DraftSection
from durable.partition.pull.snapshot import Snapshot
from durable.protocol.envelope import encode_frame
from durable.protocol.requests import PullHeader
from durable.protocol.responses import CommitFrame

MAX_CHANGES = 1000
MAX_PULL_READS = 40
REPLY_COPIES = 3
"""Rows are held as records, as a segment or frame, and in the whole reply."""
PAGE_BYTES = 4 * MIB
PUSHED_PAGE_BYTES = 256 * KIB
"""The least memory that a bootstrap reads with. A round that has pushed takes what there is, and so need not wait."""
_RECORD_BYTES = 40


class Pull:
    """Builds the sections of one reply. It raises Outgrown, and another Pull may then start over."""

    def __init__(
        self, app: App, ledger: Ledger, reader: PinnedReader, pager: Pager, memory: WorkMemory, room: int
    ) -> None:
        self._schema = app.schema
        self._limits = app.limits
        self._ledger = ledger
        self._reader = reader
        self._pager = pager
        self._memory = memory
        self._room = room
        self._sent_data = False

    async def run(
        self, request: Request, header: PullHeader, sections: Sequence[DraftSection], refused: Refusals, changed: bool
    ) -> None:
        """Fills the sections that are still open. `changed` says whether the actor's access has."""
        reader = self._reader
        head = await self._ledger.current()
        if head.epoch != reader.head.epoch or any(section.subscription.cursor > head.seq for section in sections):
            await reader.read([])  # Only D1 can say that a cursor is from the future.
        else:
            reader.head = head
        following, bootstrapping = [], []
        for section in (section for section in sections if not section.parts):
            subscription = section.subscription
            if section.feed is None:
                section.close("revoked", "sync.scope_revoked")
            elif subscription.bootstrap_state is None and 0 <= subscription.cursor <= reader.head.seq:
                following.append((section, section.feed))
            elif 0 <= subscription.cursor < reader.head.horizon:
                # A resumed bootstrap's cursor is its pin. Only after a reset does a client drop the pages it has.
                section.close("reset", "sync.cursor_expired")
            else:
                snapshot = Snapshot(section.feed, reader)
                if subscription.bootstrap_state is not None:
                    snapshot.resume(subscription.bootstrap_state, reader.head)
                bootstrapping.append((section, snapshot))
        if refused.commits and any(section.subscription.cursor >= 0 for section in sections):
            # A client that has undone its edit, and then fails a download, would never reach a later section's mend.
            self._pager.avoid_downloads()
        snapshots = [snapshot for _, snapshot in bootstrapping]
        # A build may wait for the memory that this pull holds, so a pull that holds some waits for no build.
        images = await self._pager.images(
            snapshots, is_due=changed or bool(request.commits), waits=not self._memory.size
        )
        limit = clamp(header.limit_commits, MAX_CHANGES, MAX_CHANGES)
        stretches = await CatchUp(self._ledger, reader, self._memory, limit, self._room).run(following)
        if size := sum([len(entry.body) for stretch in stretches for entry in stretch.entries]):
            self._memory.use(2 * min(size, max(self._room, self._limits.commit_bytes)))
        moved_rows = MovedRows(section.feed for section in sections if section.feed)
        if moved_rows.tables:
            await self._reset_feeds_losing_rows(stretches, bootstrapping)
        for stretch in (stretch for stretch in stretches if not stretch.section.parts):
            self._send_commits(stretch, moved_rows, limit)
        if refused.commits and (named := self._stale_rows(refused, sections)):
            for snapshot in snapshots:
                snapshot.pin = snapshot.as_of  # So that the log brings what changes after the mend has read it.
            await mend(reader, named, sections, self._limits.reply_bytes, self._memory)
        least = PUSHED_PAGE_BYTES if request.commits else PAGE_BYTES
        for section, snapshot in (pair for pair in bootstrapping if not pair[0].parts):
            frames = [images[snapshot]] if snapshot in images else await self._pages(snapshot, least)
            section.cursor, section.complete = snapshot.as_of, snapshot.finished
            start = snapshot.feed.start(section.subscription.id, bootstrap=True, echo=section.wider_echo)
            # A first page under no scopes at all could be taken to clear the whole table.
            frames = frames if section.wider_echo or snapshot.feed.echo else []
            section.parts = [start, *frames, end(snapshot.as_of, snapshot.token())]

    def _stale_rows(self, refused: Refusals, sections: Sequence[DraftSection]) -> Named:
        """The rows that this reply must mend. Those that only the client itself has changed can wait a round."""
        named, head, recent = rows_to_mend(refused.commits, sections), self._reader.head, self._ledger.recent
        gap = -1 if refused.after is None or not self._ledger.is_at(head) else head.seq - refused.after
        if not named or not 0 <= gap <= len(recent) or gap * len(sections) > MEMORY_SCAN_STEPS:
            return named
        named, seqs = changed_rows(named, recent.last(gap), sections)
        is_last_round = all(section.complete and not section.has_data for section in sections if section.feed)
        if seqs and is_last_round and seqs[0] > head.horizon and all(seq in refused.own for seq in seqs):
            rewind(named, sections, seqs[0] - 1)
            return {}
        return named

    async def _reset_feeds_losing_rows(
        self, stretches: list[Stretch], bootstrapping: list[tuple[DraftSection, Snapshot]]
    ) -> None:
        positions = {stretch.feed: stretch.section.subscription.cursor for stretch in stretches}
        positions |= {each.feed: self._reader.head.seq if each.pin is None else each.pin for _, each in bootstrapping}
        deletions = [
            found for _, feed, entries, *_ in stretches if entries for found in late_deletions(feed, entries, positions)
        ]
        if deletions:
            with self._memory.using(sum([self._reader.tables[each.feed.table.name].row_memory for each in deletions])):
                feeds = await feeds_losing_rows(self._reader, deletions, positions)
            for section in [each.section for each in stretches] + [section for section, _ in bootstrapping]:
                if section.feed in feeds:
                    section.close("reset", "sync.cursor_expired")

    def _send_commits(self, stretch: Stretch, moved_rows: MovedRows, limit: int) -> None:
        section, feed, entries, scanned, head_seq = stretch
        if any(not feed.can_read(entry, self._schema) and feed.count(entry) for entry in entries):
            return section.close("reset", "sync.cursor_expired")
        frames: list[bytes] = []
        changes, delivered = 0, section.subscription.cursor
        for entry in entries:
            frame, count = feed.share(entry, moved_rows.outdated(feed, entry))
            if not count:
                continue
            if (frames and changes + count > limit) or (self._sent_data and len(frame) > self._room):
                scanned = delivered
                break
            frames.append(frame)
            section.entries.append(entry)
            moved_rows.note(feed, entry)
            changes, delivered = changes + count, entry.frame.commit_seq
            self._room, self._sent_data = self._room - len(frame), True
        cut_short = scanned < head_seq
        if cut_short and frames:
            scanned = delivered
        elif cut_short and not self._sent_data and scanned > section.subscription.cursor:
            # The window held only rows that a second scope variable filters out. A client pulls again only
            # after a reply with a commit in it, so it gets an empty one.
            frames.append(encode_frame(CommitFrame(scanned, 0, "", [], []), 2))
        section.cursor, section.complete, section.is_cut_short = scanned, True, cut_short
        section.parts = [feed.start(section.subscription.id), *frames, end(scanned)]
        return None

    async def _pages(self, snapshot: Snapshot, least: int) -> list[bytes]:
        pager, records, starts = self._pager, list[bytes](), [snapshot.position]
        while not (snapshot.finished or snapshot.filled) and len(records) < pager.most_rows and self._may_read():
            if self._sent_data and not self._memory.take(self._memory.used + least):
                break
            rows = await snapshot.next_rows(self._memory, least, pager.most_rows - len(records), self._room)
            fresh = snapshot.records(rows, self._room)
            ends = range(pager.page_rows - 1 - len(records) % pager.page_rows, len(fresh), pager.page_rows)
            starts += [snapshot.position_in(rows, at) for at in ends]
            records += fresh
            del rows
            self._room, self._sent_data = self._room - (size := sum(map(len, fresh))), True
            self._memory.hold(REPLY_COPIES * size + _RECORD_BYTES * len(fresh))
        # Even with no rows there is a segment, because the first one makes the client clear its old rows.
        pages = [records[at : at + pager.page_rows] for at in range(0, len(records), pager.page_rows)] or [[]]
        bounds = [*starts[: len(pages)], None if snapshot.finished else snapshot.position]
        return await pager.pages(snapshot, pages, bounds)

    def _may_read(self) -> bool:
        return not self._sent_data or (self._room > 0 and self._reader.calls < MAX_PULL_READS)
