"""Finding the commits that subscriptions have missed, in memory or in D1 (§4.5)."""

from collections.abc import Sequence
from typing import NamedTuple

from durable.limits import KIB
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.memory.reservation import Outgrown, WorkMemory
from durable.partition.pull.feed import Feed
from durable.partition.pull.section import DraftSection
from durable.storage import commits
from durable.storage.commits import READ_COPIES, Logged, ScopeKey, Want

WINDOW_COMMITS = 4000
"""The log positions that one read looks up, shared among its subscriptions."""
FEWEST_COMMITS = 16
MEMORY_SCAN_STEPS = 20_000
LOG_READS = 3
SMALL_CHANGE_BYTES = 128
"""The first read expects changes of this size. Later ones go by what it has found."""
LEAST_BYTES = 32 * KIB

Following = Sequence[tuple[DraftSection, Feed]]


class Stretch(NamedTuple):
    """`entries` include all of the feed's commits from the section's cursor up to `scanned`."""

    section: DraftSection
    feed: Feed
    entries: Sequence[Logged]
    scanned: int
    head_seq: int


class CatchUp:
    """Reads until each subscription has `limit` changes, or the reply's `room` is full."""

    def __init__(self, ledger: Ledger, reader: PinnedReader, memory: WorkMemory, limit: int, room: int) -> None:
        self._ledger = ledger
        self._reader = reader
        self._memory = memory
        self._limit = limit
        self._room = max(room, 1)
        self._entries: dict[int, Logged] = {}
        self._bytes = 0

    async def run(self, following: Following) -> list[Stretch]:
        """A section whose cursor has expired is closed, and left out."""
        head, recent = self._reader.head, self._ledger.recent
        following = [(section, feed) for section, feed in following if self._is_kept(section)]
        gaps = [head.seq - section.subscription.cursor for section, _ in following]
        if not any(gaps) or (self._ledger.is_at(head) and max(gaps) <= len(recent) and sum(gaps) <= MEMORY_SCAN_STEPS):
            return [
                Stretch(
                    section, feed, _in_order(recent.touching(feed.scope_keys, gap)) if gap else (), head.seq, head.seq
                )
                for (section, feed), gap in zip(following, gaps, strict=True)
            ]
        stretches = {each: Stretch(each, feed, (), each.subscription.cursor, head.seq) for each, feed in following}
        await self._from_d1(stretches, sum(map(bool, gaps)))
        return [stretch for section, stretch in stretches.items() if self._is_kept(section)]

    async def _from_d1(self, stretches: dict[DraftSection, Stretch], behind: int) -> None:
        head, unfilled, next_size = self._reader.head, list(stretches.values()), 0
        # Most rows were written once, so their count says about how many changes a commit has.
        count, size = self._limit * head.seq // max(head.rows, 1), self._limit * SMALL_CHANGE_BYTES * behind
        for _ in range(LOG_READS):
            most = max(min(max(size, LEAST_BYTES), self._room - self._bytes), next_size)
            try:
                with self._memory.using(
                    READ_COPIES * max(min(most, LEAST_BYTES), next_size), READ_COPIES * most
                ) as got:
                    next_size = await self._read(stretches, unfilled, count, got // READ_COPIES)
            except Outgrown:
                if self._entries:
                    return
                raise
            self._memory.hold(0)
            unfilled, count, size = self._still_wanted([stretches[each.section] for each in unfilled])
            if not unfilled or (self._entries and self._bytes + max(next_size, 1) > self._room):
                return

    async def _read(
        self, stretches: dict[DraftSection, Stretch], unfilled: Sequence[Stretch], count: int, most_bytes: int
    ) -> int:
        """Returns the size of the first commit that did not fit, if any."""
        each = max(1, min(self._limit, WINDOW_COMMITS // len(unfilled), max(count, FEWEST_COMMITS)))
        wants = [
            Want(feed.table.name, feed.scope.variable, feed.effective[feed.scope.variable], scanned)
            for _, feed, _, scanned, _ in unfilled
        ]
        (records,) = await self._reader.read([commits.window(wants, each + 1, most_bytes)])
        (found, entries, next_size), head_seq = commits.parse_window(records), self._reader.head.seq
        for seq in entries.keys() - self._entries.keys():
            self._entries[seq] = entries[seq]
            self._bytes += len(entries[seq].body)
            self._memory.used += entries[seq].memory_bytes
        for (section, feed, earlier, *_), seqs in zip(unfilled, found, strict=True):
            fetched = [self._entries[seq] for seq in seqs[:each] if seq in entries]
            # Everything before the first commit that was not fetched has been looked at.
            scanned = seqs[len(fetched)] - 1 if len(fetched) < len(seqs) else head_seq
            stretches[section] = Stretch(section, feed, [*earlier, *fetched], scanned, head_seq)
        return next_size

    def _still_wanted(self, stretches: Sequence[Stretch]) -> tuple[list[Stretch], int, int]:
        """Those that could send more, and about how many commits each and how many bytes in all that takes."""
        unfilled, count, size = [], 0, 0
        for stretch in (each for each in stretches if each.scanned < each.head_seq):
            entries, changes = stretch.entries, sum(map(stretch.feed.count, stretch.entries))
            if changes < self._limit and len(entries) < self._limit:
                unfilled.append(stretch)
                missing = self._limit - changes
                count = max(count, missing * len(entries) // changes + 1 if changes else self._limit)
                size += missing * sum([len(each.body) for each in entries]) * 9 // 8 // changes if changes else 0
                size += 0 if changes else self._room
        return unfilled, count, size

    def _is_kept(self, section: DraftSection) -> bool:
        if section.subscription.cursor < self._reader.head.horizon:
            section.close("reset", "sync.cursor_expired")
        return not section.parts


def _in_order(found: Sequence[tuple[ScopeKey, Logged]]) -> list[Logged]:
    by_seq = {entry.frame.commit_seq: entry for _, entry in found}
    return [by_seq[seq] for seq in sorted(by_seq)]
