"""A partition's last day in figures, for the console's charts.

Each row written to the object's storage is billed. So the latest periods go along in the witness, which every commit
writes anyway, and the whole day is saved only now and then. Both hold totals, so the higher figure is the right one.
"""

from functools import cached_property

import msgspec

from durable.partition.base.alarm import Alarm, Job
from durable.partition.base.host import Host

BUCKET_MS = 300_000
BUCKETS, RECENT_BUCKETS = 288, 24
SAVE_MS = 5000
"""Shorter than the idle time after which an object hibernates and forgets."""
UNSAVED_ROWS = 1000
"""Fewer D1 rows than this since the last commit are not worth a write of their own."""

_KEY = "activity"
_FIELDS = ("commits", "rejections", "rows_read", "rows_written")

Counts = dict[int, list[int]]
"""By the start of a period."""


class Activity:
    """Counts commits and rows by period."""

    def __init__(self, host: Host, alarm: Alarm) -> None:
        self._host = host
        self._alarm = alarm
        self._recent: Counts = {}
        self._unsaved_rows = 0

    def take_up(self, recent: Counts) -> None:
        """What the stored witness has."""
        self._recent = recent

    def for_witness(self) -> Counts:
        if len(self._recent) > RECENT_BUCKETS:
            self.save()
        self._unsaved_rows = 0
        return self._recent

    def count_commits(self, applied: int, rejected: int) -> None:
        self._add(0, applied, rejected)

    def count_rows(self, read: int, written: int) -> None:
        self._add(2, read, written)
        was_due, self._unsaved_rows = self._unsaved_rows >= UNSAVED_ROWS, self._unsaved_rows + read + written
        # A ringing alarm ends with a save, so that an idle partition sleeps.
        if not was_due and self._unsaved_rows >= UNSAVED_ROWS and not self._alarm.is_ringing:
            self._alarm.within(Job.ACTIVITY, SAVE_MS)

    def series(self) -> list[dict[str, int]]:
        return [{"at": at, **dict(zip(_FIELDS, counts, strict=True))} for at, counts in sorted(self._all().items())]

    def save_if_due(self) -> None:
        if self._unsaved_rows >= UNSAVED_ROWS:
            self.save()

    def save(self) -> None:
        counts = self._all()
        self._host.store(_KEY, msgspec.json.encode(counts))
        self._last_saved = {at: counts[at] for at in sorted(counts)[-1:]}
        self._recent, self._unsaved_rows = {}, 0

    @cached_property
    def _last_saved(self) -> Counts:
        return dict(sorted(self._saved().items())[-1:])

    def _saved(self) -> Counts:
        return msgspec.json.decode(self._host.load(_KEY) or b"{}", type=Counts)

    def _add(self, field: int, first: int, second: int) -> None:
        at = (now := self._host.now()) - now % BUCKET_MS
        if (saved := self._last_saved.pop(at, None)) or at not in self._recent:
            self._recent[at] = _higher(self._recent.get(at), saved)
        self._recent[at][field] += first
        self._recent[at][field + 1] += second

    def _all(self) -> Counts:
        saved, oldest = self._saved(), self._host.now() - BUCKETS * BUCKET_MS
        return {at: _higher(saved.get(at), self._recent.get(at)) for at in saved | self._recent if at > oldest}


def _higher(one: list[int] | None, other: list[int] | None) -> list[int]:
    none = [0] * len(_FIELDS)
    return list(map(max, one or none, other or none))
