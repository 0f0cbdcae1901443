"""A partition's quota: the app's, or one of its own."""

from functools import cached_property
from typing import Literal

import msgspec

from durable.events import log_error
from durable.partition.base.host import Host
from durable.protocol.errors import QUOTA_EXCEEDED, SyncError
from durable.settings import DAY_MS, Quota

WARNING_SHARE = 0.8
REPEAT_MS = DAY_MS
"""Each event about a cap comes at most this often, unless the cap changes."""
LEAST_MARGIN_BYTES = 16_000
_OWN, _EVENTS, _FULL = "quota", "quota-events", "quota-full"

Cap = Literal["row_bytes", "blob_bytes", "clients"]
_UNITS: dict[Cap, str] = {"row_bytes": "bytes", "blob_bytes": "bytes of blobs", "clients": "client ids"}


class OverQuota(Exception):
    """Something would grow the partition past a cap. Its text is for the client."""

    def __init__(self, cap: Cap, most: int, *, is_final: bool) -> None:
        super().__init__(f"{QUOTA_EXCEEDED}: this would take the tenant past its cap of {most} {_UNITS[cap]}")
        self.cap = cap
        self.is_final = is_final

    def as_refusal(self, final_code: str) -> SyncError:
        """For a whole request. The protocol's codes are a closed list, so the message names the cause."""
        return SyncError(final_code if self.is_final else "sync.rate_limited", str(self))


class Quotas:
    """One of the partition's own is in the object's storage, where an import or a restore leaves it alone."""

    def __init__(self, default: Quota | None, host: Host) -> None:
        self._default = default or Quota()
        self._host = host

    @cached_property
    def own(self) -> Quota | None:
        return msgspec.json.decode(self._host.load(_OWN) or b"null", type=Quota | None)

    @property
    def current(self) -> Quota:
        return self.own or self._default

    def replace(self, quota: Quota | None) -> None:
        """None goes back to the app's."""
        self._host.store(_OWN, None if quota is None else msgspec.json.encode(quota))
        self.own = quota

    def check(self, cap: Cap, size: int) -> None:
        """Takes the size that something would give the partition. Raises OverQuota."""
        most: int | None = getattr(self.current, cap)
        if most is not None and size > most:
            self._report("quota.exceeded", cap, most, size)
            raise OverQuota(cap, most, is_final=self.current.when_full == "reject")
        if most is not None and size >= WARNING_SHARE * most:
            self._report("quota.warning", cap, most, size)

    def is_near(self, size: int) -> bool:
        """Whether the partition would be reported at that size."""
        most = self.current.row_bytes
        return most is not None and size >= WARNING_SHARE * most

    def is_past_margin(self, size: int) -> bool:
        """Whether a full partition has grown by a tenth of its cap through what no cap stops, such as rejections."""
        most = self.current.row_bytes
        if most is None or size <= most:
            self._note_full(None)
            return False
        if self._full is None or self._full[0] != most or size < self._full[1]:
            self._note_full((most, size))
        return self._full is not None and size > self._full[1] + max(most // 10, LEAST_MARGIN_BYTES)

    def check_margin(self, size: int) -> None:
        """Raises an OverQuota that is never final, since a rejection would itself be stored."""
        if self.is_past_margin(size):
            raise OverQuota("row_bytes", self.current.row_bytes or 0, is_final=False)

    @cached_property
    def _full(self) -> tuple[int, int] | None:
        """The cap, and the least size that the partition has had since it passed that."""
        found: tuple[int, int] | None = msgspec.json.decode(
            self._host.load(_FULL) or b"null", type=tuple[int, int] | None
        )
        return found

    def _note_full(self, full: tuple[int, int] | None) -> None:
        if self.current.row_bytes is not None and full != self._full:
            self._host.store(_FULL, full and msgspec.json.encode(full))
            self._full = full

    @property
    def is_short_of_bytes(self) -> bool:
        """Whether a commit has lately met the present cap."""
        most = self.current.row_bytes
        if most is None:
            return False
        at, then = self._reported.get("quota.exceeded/row_bytes", (0, 0))
        return then == most and self._host.now() - at < 3 * REPEAT_MS

    @cached_property
    def _reported(self) -> dict[str, tuple[int, int]]:
        """The time of each event, and the cap that it was about."""
        return msgspec.json.decode(self._host.load(_EVENTS) or b"{}", type=dict[str, tuple[int, int]])

    def _report(self, event: str, cap: Cap, most: int, size: int) -> None:
        key, now = f"{event}/{cap}", self._host.now()
        at, then = self._reported.get(key, (0, 0))
        if then != most or not 0 <= now - at < REPEAT_MS:
            self._reported[key] = now, most
            self._host.store(_EVENTS, msgspec.json.encode(self._reported))
            log_error(event, partition=self._host.name, cap=cap, limit=most, size=size)
