"""What follows a change of the log. A listener that fails keeps neither a reply nor another listener from happening."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from durable.app import hooks_of
from durable.events import log_error
from durable.partition.base.alarm import Job
from durable.partition.commit.group import StagedGroup
from durable.partition.commit.write import CommittedGroup
from durable.partition.parts import Parts
from durable.partition.realtime.sender import TRY_AGAIN
from durable.settings import Quota

_NO_QUOTA = Quota()


def _tell_sockets(parts: Parts, group: CommittedGroup) -> None:
    with _closing_sockets_on_failure(parts):
        parts.resolver.note_changes(group.tables, group.changed_actors)
        parts.hub.written(group)


def _tell_watches(parts: Parts, group: CommittedGroup) -> None:
    with _closing_sockets_on_failure(parts):
        parts.watches.written(group.entries)
        for actor in group.changed_actors:
            parts.watches.access_changed(actor)


def _schedule_sweep(parts: Parts, group: CommittedGroup) -> None:
    if group.has_released_blobs:
        parts.blobs.sweep_later()


def _schedule_jobs(parts: Parts, _: CommittedGroup) -> None:
    parts.pruning.note_activity()
    parts.schedules.start()


def _check_size(parts: Parts, group: CommittedGroup) -> None:
    """Without a quota, a size that may be wrong waits for the next pruning pass."""
    if (head := parts.ledger.head) is not None:
        if group.entries and not group.previous_seq:
            parts.recount.note_empty(head)
        if parts.quotas.current != _NO_QUOTA:
            parts.recount.start_if_due(head)


AFTER_COMMIT = (_tell_sockets, _tell_watches, _schedule_sweep, _schedule_jobs, _check_size)


class Listeners:
    """The queue and the ledger get it before the other parts exist, so it asks for those when it needs them."""

    def __init__(self, parts: Callable[[], Parts]) -> None:
        self._parts = parts

    def writing(self, group: StagedGroup) -> None:
        if any(commit.reactions for commit in group.applied):
            self._parts().reactions.wake()

    def written(self, group: CommittedGroup) -> None:
        for listener in AFTER_COMMIT:
            try:
                listener(self._parts(), group)
            except Exception as error:
                log_error("fanout.failed", error)

    def doubted(self, group: StagedGroup | None) -> None:
        """A request would find out what became of the batch. Sockets must not have to wait for one."""
        parts = self._parts()
        with _closing_sockets_on_failure(parts):
            for actor in sorted(group.changed_actors if group else ()):
                parts.access_changed(actor)
            if parts.ledger.head is None and (parts.hub.has_sockets or parts.watches.has_sockets):
                parts.alarm.within(Job.RECOVER, 0)
        if group and group.released_blobs:
            parts.blobs.sweep_later()

    def moved(self) -> None:
        parts = self._parts()
        parts.resolver.note_changes(parts.app.schema.tables)
        with _closing_sockets_on_failure(parts):
            parts.hub.moved()
        with _closing_sockets_on_failure(parts):
            parts.watches.moved()
        if hooks_of(parts.app).handlers and parts.ledger.announced:
            parts.reactions.wake()  # A restore may have brought back some that are due.


@contextmanager
def _closing_sockets_on_failure(parts: Parts) -> Iterator[None]:
    """So that no client is left believing that nothing has happened."""
    try:
        yield
    except Exception as error:
        log_error("fanout.failed", error)
        for _, socket in parts.host.sockets():
            with suppress(Exception):
                socket.close(TRY_AGAIN, "")
