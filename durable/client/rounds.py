"""Sync rounds: what goes into a request, and in which order its reply is taken in (§7.2).

The replica is never locked while the network is waited for, so the app reads and writes throughout.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from durable.client.bounds import BATCH_BYTES, MAX_PULL_ROUNDS, MAX_SEGMENT_BYTES
from durable.client.endpoint import Endpoint
from durable.client.errors import STORAGE_FAILED, TRANSPORT_FAILED, ClientError, Rejection, bad_reply
from durable.client.outbox import Entry
from durable.client.raw import WIRE, Reply, Send, exchange
from durable.client.replica import Replica
from durable.client.snapshots import ACCEPT, check_reference
from durable.client.subscriptions import Feed
from durable.client.writes import by_position, encode, stand_in
from durable.limits import Limits
from durable.protocol.bases import encode_bases
from durable.protocol.envelope import END, FRAME_HEADER, encode_message
from durable.protocol.errors import QUOTA_EXCEEDED
from durable.protocol.frame import Frame
from durable.protocol.requests import PullHeader, PushCommit, ReqHeader
from durable.protocol.responses import SegmentRef
from durable.protocol.sections import Section

Batch = list[tuple[Entry, PushCommit]]

_MAX_RESETS_IN_A_ROW = 3


class Progress(NamedTuple):
    """What one round says about the need for another."""

    more: bool
    """Whether there is a reason for another round."""
    only_followed: bool = False
    """Whether the round neither pushed nor bootstrapped."""


def _was_put_off(error: ClientError) -> bool:
    """Whether an answer came, and the commits may be to blame for it."""
    was_answered = error.status is not None or error.code not in (TRANSPORT_FAILED, STORAGE_FAILED)
    is_about_the_caller = error.status in (401, 429) or error.code == "sync.rate_limited"
    return error.retryable and was_answered and (error.message.startswith(QUOTA_EXCEEDED) or not is_about_the_caller)


class Rounds:
    """Whoever calls a method must hold `lock`."""

    def __init__(self, replica: Replica, endpoint: Endpoint, limits: Limits) -> None:
        self.lock = threading.RLock()
        self._replica = replica
        self._file = replica.file
        self._endpoint = endpoint
        self._limits = limits
        self._resets = 0
        self._is_stuck = False
        """Whether the last push was put off. The next has one commit, so that those before a bad one get through."""
        self._most_commits: int | None = None
        """Set when the server has refused a request for its size, until the outbox is empty."""

    def run(self, socket: Send | None = None) -> Progress:
        """One round. Only one that pushes nothing takes the socket, since only HTTP can say that a push is too big."""
        try:
            return self._run(socket, pushes=True)
        except ClientError as error:
            if self._is_stuck and _was_put_off(error):
                with suppress(ClientError):
                    self._only_pull(socket)
            raise

    def apply_delta(self, body: bytes) -> int | None:
        """Returns the cursor to acknowledge, or None if a round is needed instead (§8.2)."""
        reply, replica = Reply(body, self._replica.schema.version), self._replica
        with self._file.writing():
            # The delta could hold a pending commit whose answer was lost. A round learns of that first.
            if reply.reset or reply.error or reply.epoch != self._file.load("epoch") or not replica.outbox.is_empty():
                return None
            feeds = [replica.subscriptions.get(section.start.id) for section in reply.sections]
            is_plain = all(each.start.status == "active" and not each.start.bootstrap for each in reply.sections)
            loaded = [feed for feed in feeds if feed and feed.is_loaded]
            if not is_plain or len(loaded) < len(feeds) or any(section.segments for section in reply.sections):
                return None
            for feed, section in zip(loaded, reply.sections, strict=True):
                replica.apply(feed, section, {})
            replica.settle()
        return max((section.end.next_cursor for section in reply.sections), default=None)

    def cursor(self) -> int | None:
        """What a socket acknowledges after a round."""
        with self._file.reading():
            return min((feed.cursor for feed in self._replica.subscriptions.active() if feed.is_loaded), default=None)

    def _only_pull(self, socket: Send | None) -> None:
        for _ in range(MAX_PULL_ROUNDS):
            if not self._run(socket, pushes=False).more:
                return

    def _run(self, socket: Send | None, *, pushes: bool) -> Progress:
        replica = self._replica
        with self._file.writing():
            header = ReqHeader(replica.client_id, replica.schema.version, self._file.load("epoch"))
            feeds = replica.subscriptions.active()
            pull: list[Frame] = [PullHeader(accept=ACCEPT), *(feed.frame() for feed in feeds)]
            room = self._limits.request_bytes - len(encode_message(WIRE, "request", [header, *pull]))
            batch = self._next_batch(min(room, BATCH_BYTES)) if pushes and header.log_epoch else []
            for entry, _ in batch:
                replica.outbox.mark_sent(entry)
            bases = self._bases(batch)
        if pushes:
            self._is_stuck = False
            self._most_commits = self._most_commits if batch else None
        try:
            progress = self._exchange(header, batch, bases, pull, feeds, socket)
        except ClientError as error:
            self._is_stuck |= bool(batch) and _was_put_off(error)
            raise
        with self._file.reading():
            return progress._replace(more=progress.more or (pushes and not replica.outbox.is_empty()))

    def _exchange(
        self,
        header: ReqHeader,
        batch: Batch,
        bases: list[Frame],
        pull: list[Frame],
        feeds: Sequence[Feed],
        socket: Send | None,
    ) -> Progress:
        if not self._upload_blobs(batch):
            return Progress(True)
        if batch and self._most_commits is not None:
            pull = []
        send = self._endpoint.sync if batch or socket is None else socket
        try:
            reply = exchange(send, header, [*(commit for _, commit in batch), *bases, *pull])
            if reply.error and reply.error.code == "sync.too_many_operations":
                raise reply.error
        except ClientError as error:
            is_too_large = error.status == 413 or error.code == "sync.too_many_operations"
            if not batch or not is_too_large or (batch[0][0].withdrawal and not pull):
                raise
            self._split(batch, error)
            return Progress(True)
        if reply.reset:
            self._reset(reply.epoch)
            return Progress(True)
        self._resets = 0
        return self._take_in(reply, batch, feeds)

    def _bases(self, batch: Batch) -> list[Frame]:
        """No frame where it would say nothing."""
        stored = self._replica.bases
        bases = [
            base
            for entry, _ in batch
            for base in ([None] if entry.withdrawal else stored.of(entry.commit_id, entry.writes))
        ]
        return [encode_bases(bases)] if any(bases) else []

    def _next_batch(self, room: int) -> Batch:
        batch: Batch = []
        operations, written = 0, set[tuple[str, str]]()
        replica = self._replica
        for stored in replica.outbox.entries():
            if stored.withdrawal:
                return batch or [(stored, stand_in(stored.commit_id))]
            # A version or a gap that counts on an earlier commit means something only once that commit is applied.
            rewrites = [write for write in stored.writes if (write.table, write.row_id) in written]
            if any(write.if_version is not None or replica.has_gaps(write) for write in rewrites):
                break
            if (entry := replica.complete(stored)) is None:
                break
            commit = encode(entry.commit_id, entry.writes, replica.schema)
            operations += len(entry.writes)
            room -= FRAME_HEADER.size + len(commit.write(WIRE)) + len(END)
            room -= sum([FRAME_HEADER.size + len(each.write(WIRE)) for each in self._bases([(entry, commit)])])
            is_full = room < 0 or operations > self._limits.request_operations or len(batch) == self._most_commits
            if batch and (is_full or self._is_stuck):
                break
            batch.append((entry, commit))
            written.update((write.table, write.row_id) for write in entry.writes)
        return batch

    def _upload_blobs(self, batch: Batch) -> bool:
        """False if a commit had to be withdrawn. Each attempt uploads anew, since the server sweeps unused blobs."""
        sent: set[str] = set()
        for entry, _ in batch:
            for index, write in enumerate([] if entry.withdrawal else entry.writes):
                rows = self._replica.rows[write.table]
                if write.values is None or not rows.table.blob_positions:
                    continue
                with self._file.reading():
                    confirmed = rows.confirmed(write.row_id)
                there = set(rows.table.blobs_of(confirmed.values)) if confirmed else set()
                for blob_id in set(rows.table.blobs_of(by_position(rows.table, write.values))) - there - sent:
                    with self._file.reading():
                        data = self._replica.blobs.read(blob_id)
                    try:
                        if data is not None:
                            self._endpoint.upload(blob_id, data)
                    except ClientError as error:
                        if error.status != 413 and error.code != "blob.hash_mismatch":
                            raise
                        code = "blob.too_large" if error.status == 413 else error.code
                        self._withdraw(entry, Rejection(code, error.message, index))
                        return False
                    sent.add(blob_id)
        return True

    def _split(self, batch: Batch, error: ClientError) -> None:
        """The server's limits are lower than the client's. A commit that is refused all alone can never pass."""
        if len(batch) == 1 and self._most_commits is not None:
            code = "sync.invalid_request" if error.status == 413 else error.code
            self._withdraw(batch[0][0], Rejection(code, f"the commit is too large for a request: {error.message}", 0))
        self._most_commits = max(1, len(batch) // 2)

    def _withdraw(self, entry: Entry, rejection: Rejection) -> None:
        with self._file.writing():
            self._replica.outbox.withdraw(entry.commit_id, rejection)

    def _reset(self, epoch: str) -> None:
        self._resets += 1
        if self._resets > _MAX_RESETS_IN_A_ROW:
            self._resets = 0
            raise bad_reply("the server's log epoch keeps changing")
        with self._file.writing():
            self._file.store("epoch", epoch)
            self._replica.reset()

    def _take_in(self, reply: Reply, batch: Batch, feeds: Sequence[Feed]) -> Progress:
        replica, asked = self._replica, {feed.id: feed for feed in feeds}
        verdicts = [reply.verdict(commit, replica.schema, entry.withdrawal) for entry, commit in batch]
        if batch or reply.lease:
            with self._file.writing():
                if reply.lease and reply.lease.expires_at_ms != self._file.load("lease_expires_at_ms"):
                    self._file.store("lease_expires_at_ms", reply.lease.expires_at_ms)
                for (entry, _), verdict in zip(batch, verdicts, strict=True):
                    if isinstance(verdict, Rejection):
                        replica.outbox.reject(entry, verdict)
                    elif not isinstance(verdict, ClientError):
                        replica.outbox.accept(entry, verdict.commit_seq or 0)
                if any(isinstance(verdict, Rejection) and verdict.server_row for verdict in verdicts):
                    replica.hide_revoked_rows()  # A replayed conflict may be older than a revocation.
        sections = [(asked[section.start.id], section) for section in reply.sections if section.start.id in asked]
        # Those that need no download go in together, so that a commit over several tables appears at once.
        remote = [any(isinstance(frame, SegmentRef) for frame in section.segments) for _, section in sections]
        self._apply([pair for pair, is_remote in zip(sections, remote, strict=True) if not is_remote], {})
        for pair, is_remote in zip(sections, remote, strict=True):
            if is_remote:
                self._apply([pair], self._download(*pair))
        if reply.error:
            raise reply.error
        if verdicts and isinstance(verdicts[0], ClientError):
            raise verdicts[0]
        with self._file.reading():
            is_new = any(feed.id not in asked or feed.cursor < 0 for feed in replica.subscriptions.active())
        is_loading = any(each.start.bootstrap or each.start.status == "reset" for each in reply.sections)
        has_data = any(section.commits for section in reply.sections)
        return Progress(bool(batch) or is_new or is_loading or has_data, not batch and not is_loading)

    def _apply(self, sections: Sequence[tuple[Feed, Section]], downloads: dict[str, bytes]) -> None:
        with self._file.writing():
            for feed, section in sections:
                self._replica.apply(feed, section, downloads)
            self._replica.settle()

    def _download(self, feed: Feed, section: Section) -> dict[str, bytes]:
        references = [frame for frame in section.segments if isinstance(frame, SegmentRef)]
        if sum(max(reference.byte_length, 0) for reference in references) > MAX_SEGMENT_BYTES:
            raise ClientError("client.reply_too_large", f"the segments have more than {MAX_SEGMENT_BYTES} bytes")
        for reference in references:
            check_reference(reference, feed.table, section.end.next_cursor)
        return {each.segment_id: self._endpoint.segment(each, feed.frame().scopes) for each in references}
