"""Pruning the log and the rows of old conflicts, and retiring idle clients, in bounded steps from the alarm (§4.6)."""

from collections.abc import Callable

import msgspec

from durable.app import App, hooks_of
from durable.partition.base.alarm import Alarm, Job
from durable.partition.base.client_records import Clients
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.commit.queue import CommitQueue
from durable.partition.memory.account import Account
from durable.partition.memory.reservation import WorkMemory
from durable.partition.usage.quotas import Quotas
from durable.settings import DAY_MS, Retention
from durable.storage import clients as clients_sql
from durable.storage import commits, earlier, results, sizes, versions
from durable.storage.database import Record
from durable.storage.rows import READ_BYTES

CLIENTS_PER_STEP = 1000
COMMITS_PER_STEP = 500
CHANGES_BYTES_PER_STEP = READ_BYTES // 4
REJECTIONS_PER_STEP = 100
VERSIONS_PER_STEP = 1000
_PASS = "pruning"
_VERSIONS = "has-versions"
"""Set so that they are pruned also once the app has stopped merging."""
_REJECTIONS = "pruned-rejections"


class _Pass(msgspec.Struct):
    """How far a pass has got. It is kept in the object's storage between steps."""

    epoch: str
    after_client: str | None = ""
    """None once every client has been looked at."""
    lowest_cursor: int | None = None
    oldest_seen: int | None = None


class Pruning:
    """Schedules a pass, and runs it a step at a time."""

    def __init__(
        self,
        app: App,
        host: Host,
        account: Account,
        ledger: Ledger,
        alarm: Alarm,
        clients: Clients,
        queue: CommitQueue,
        quotas: Quotas,
        needed_after: Callable[[], int | None],
    ) -> None:
        """`needed_after` gives the commit after which an undo has yet to read the log, if one is under way."""
        self._needed_after = needed_after
        self._app = app
        self._host = host
        self._account = account
        self._ledger = ledger
        self._alarm = alarm
        self._clients = clients
        self._queue = queue
        self._quotas = quotas

    def note_activity(self) -> None:
        if hooks_of(self._app).merges and not self._host.load(_VERSIONS):
            self._host.store(_VERSIONS, b"1")
        self._alarm.within(Job.PRUNE, self._interval_ms)

    @property
    def _interval_ms(self) -> int:
        return max(min(self._app.retention.min_age_ms, DAY_MS), 1000)

    @property
    def _retention(self) -> Retention:
        """The log counts against a quota. So in a full partition it stays no longer than it must."""
        retention = self._app.retention
        if not self._quotas.is_short_of_bytes:
            return retention
        merge_ms = min(retention.merge_ms, retention.active_ms)
        return msgspec.structs.replace(retention, min_commits=0, max_age_ms=0, merge_ms=merge_ms)

    async def step(self) -> bool:
        """Returns whether the pass has more to do. When nothing is left to wait for, no further pass is set."""
        reader = PinnedReader(self._ledger, await self._ledger.known())
        stored = self._host.load(_PASS)
        state = msgspec.json.decode(stored, type=_Pass) if stored else None
        if state is None or state.epoch != reader.head.epoch:
            state = _Pass(reader.head.epoch)
        if state.after_client is not None:
            await self._survey_clients(reader, state)
        more = state.after_client is not None or await self._prune(reader, state.lowest_cursor)
        more = more or (self._has_versions() and await self._prune_versions(reader))
        self._host.store(_PASS, msgspec.json.encode(state) if more else None)
        retention = self._retention
        if more:
            self._alarm.within(Job.PRUNE, 0)
        elif reader.head.seq - reader.head.horizon > retention.min_commits:
            self._alarm.within(Job.PRUNE, self._interval_ms)
        elif state.oldest_seen is not None:
            self._alarm.within(
                Job.PRUNE, max(state.oldest_seen + retention.active_ms - self._host.now(), self._interval_ms)
            )
        return more

    async def _survey_clients(self, reader: PinnedReader, state: _Pass) -> None:
        cutoff = self._host.now() - self._app.retention.active_ms
        await self._clients.save_parked_cursors()
        (page,) = await reader.read([clients_sql.page(state.after_client or "", CLIENTS_PER_STEP, state.epoch)])
        idle = []
        for client_id, seen_at, cursor, has_state in page:
            if has_state and seen_at <= cutoff:
                idle.append(client_id)
            elif has_state:
                state.oldest_seen = _lower(state.oldest_seen, seen_at)
                state.lowest_cursor = _lower(state.lowest_cursor, cursor)
        if idle:
            await self._clients.retire(reader, idle, cutoff)
        state.after_client = page[-1][0] if len(page) == CLIENTS_PER_STEP else None

    async def _prune(self, reader: PinnedReader, lowest_cursor: int | None) -> bool:
        """Deletes the oldest commits that may go, or else conflicts' rows. Returns whether there may be more."""
        retention, now, head = self._retention, self._host.now(), reader.head
        lowest_cursor = _lower(lowest_cursor, self._clients.lowest_unsaved_cursor())
        oldest, rejections = await reader.read(
            [
                commits.oldest(
                    head.horizon, _lower(head.seq - retention.min_commits, self._needed_after()) or 0, COMMITS_PER_STEP
                ),
                results.before_the_log(self._last_rejection(head.epoch), REJECTIONS_PER_STEP),
            ]
        )
        horizon, total = head.horizon, 0
        for seq, created_at, size in oldest:
            wanted = lowest_cursor is not None and seq > lowest_cursor
            is_kept = now - created_at < (
                max(retention.max_age_ms, retention.min_age_ms) if wanted else retention.min_age_ms
            )
            if is_kept or (total and total + size > CHANGES_BYTES_PER_STEP):
                break
            horizon, total = seq, total + size
        if horizon == head.horizon:
            return await self._drop_conflict_rows(reader, rejections, now)
        with WorkMemory(self._account) as memory:
            await memory.reserve(commits.READ_COPIES * total)
            (parts,) = await reader.read([commits.between(head.horizon, horizon)])
            entries = list(commits.parse_parts(parts))
            statements = [*earlier.prune(horizon), *commits.prune(entries, horizon)]
            freed = sum(map(sizes.of_commit, entries))
            del parts, entries
            async with self._queue.turn():
                await reader.read([])
                if reader.head.horizon == head.horizon:  # Otherwise another pass was quicker, and has counted some.
                    await self._ledger.write_fenced(reader.head, statements, growth=(0, -freed))
        await reader.read([])
        return True

    def _has_versions(self) -> bool:
        return bool(hooks_of(self._app).merges or self._host.load(_VERSIONS))

    async def _prune_versions(self, reader: PinnedReader) -> bool:
        """Returns whether there are more that may go."""
        cutoff = self._host.now() - self._retention.merge_ms
        *_, oldest = await reader.write_unfenced(versions.prune(cutoff, VERSIONS_PER_STEP))
        if not oldest:
            self._host.store(_VERSIONS, None)
        elif oldest[0][0] > cutoff:
            self._alarm.within(Job.PRUNE, max(oldest[0][0] - cutoff, self._interval_ms))
        return bool(oldest and oldest[0][0] <= cutoff)

    def _last_rejection(self, epoch: str) -> tuple[int, str, str]:
        """How far the rejections have been dealt with. A restore or an import may bring older ones back."""
        stored = self._host.load(_REJECTIONS) or b'["",[0,"",""]]'
        stored_epoch, position = msgspec.json.decode(stored, type=tuple[str, tuple[int, str, str]])
        return position if stored_epoch == epoch else (0, "", "")

    async def _drop_conflict_rows(self, reader: PinnedReader, records: list[Record], now: int) -> bool:
        found = [results.Rejection(*record) for record in records]
        due = [each for each in found if now - each.created_at >= self._app.retention.min_age_ms]
        more = len(due) == REJECTIONS_PER_STEP
        if due:
            if statements := results.drop_rows(due):
                await reader.write_unfenced(statements)
            # More may yet be stored in the last one's millisecond.
            position = due[-1][:3] if more or due[-1].created_at < now else (now, "", "")
            self._host.store(_REJECTIONS, msgspec.json.encode((reader.head.epoch, position)))
        if len(due) < len(found):
            self._alarm.within(Job.PRUNE, self._interval_ms)
        return more


def _lower(one: int | None, other: int | None) -> int | None:
    return other if one is None else one if other is None else min(one, other)
