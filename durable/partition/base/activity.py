"""A partition's last day in figures, for the console's charts."""

import msgspec

from durable.partition.base.alarm import Alarm, Job
from durable.partition.base.host import Host

BUCKET_MS = 300_000
BUCKETS = 288
SAVE_MS = 5000
"""Shorter than the idle time after which an object hibernates and forgets."""

_KEY = "activity"
_FIELDS = ("commits", "rejections", "rows_read", "rows_written")

_Counts = dict[int, list[int]]


class Activity:
    """Counts commits and rows by period, and saves the counts in the object's storage."""

    def __init__(self, host: Host, alarm: Alarm) -> None:
        self._host = host
        self._alarm = alarm
        self._unsaved = [0] * len(_FIELDS)
        self._since = 0

    def count_commits(self, applied: int, rejected: int) -> None:
        self._add(0, applied, rejected)

    def count_rows(self, read: int, written: int) -> None:
        self._add(2, read, written)

    def series(self) -> list[dict[str, int]]:
        return [{"at": at, **dict(zip(_FIELDS, counts, strict=True))} for at, counts in sorted(self._all().items())]

    def save(self) -> None:
        if self._since:
            self._host.store(_KEY, msgspec.json.encode(self._all()))
            self._unsaved, self._since = [0] * len(_FIELDS), 0

    def _add(self, at: int, first: int, second: int) -> None:
        self._unsaved[at] += first
        self._unsaved[at + 1] += second
        if not self._since and (first or second):
            self._since = self._host.now()
            if not self._alarm.is_ringing:  # Then it is saved as the alarm ends, so that an idle partition sleeps.
                self._alarm.within(Job.ACTIVITY, SAVE_MS)

    def _all(self) -> _Counts:
        counts = msgspec.json.decode(self._host.load(_KEY) or b"{}", type=_Counts)
        if self._since:
            at = self._since - self._since % BUCKET_MS
            counts[at] = list(map(sum, zip(counts.get(at, [0] * len(_FIELDS)), self._unsaved, strict=True)))
        oldest = self._host.now() - BUCKETS * BUCKET_MS
        return {at: bucket for at, bucket in counts.items() if at > oldest}
