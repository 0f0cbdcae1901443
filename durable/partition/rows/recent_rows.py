"""The rows that a partition's commits have lately written or read. They are guesses, until a guard has held."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from durable.limits import KIB, MIB
from durable.partition.memory.account import Account
from durable.partition.rows.read_cache import RowKey
from durable.partition.rows.row_versions import memory_of
from durable.storage.rows import StoredRow
from durable.storage.versions import Version

RECENT_ROWS_BYTES = MIB
LONGEST_ROW_BYTES = 16 * KIB
"""A guard sends the whole row to D1, so a longer one is read."""
KEPT_VERSIONS = 8
_ENTRY_BYTES, _VALUE_BYTES = 500, 60


class RecentRow(NamedTuple):
    """A row, and what it takes in memory."""

    row: StoredRow
    versions: Sequence[Version] | None
    """Its latest records, the newest first, if its table merges and they are known."""
    size: int


class RecentRows:
    """Those that were put first go first. Any reservation may empty it."""

    def __init__(self, account: Account) -> None:
        self._rows: OrderedDict[RowKey, RecentRow] = OrderedDict()
        self._bytes = 0
        self._record_size = account.cache(self.clear)
        self.get = self._rows.get

    def put(self, key: RowKey, row: StoredRow | None, versions: Sequence[Version] | None) -> None:
        """Without a row, it only drops the earlier one. Call `settle` after the last."""
        if earlier := self._rows.pop(key, None):
            self._bytes -= earlier.size
        if row is None or row.size > LONGEST_ROW_BYTES or row.left_out:
            return
        # A row's size may count its UTF-8, and one emoji makes each character of a string take four bytes.
        size = _ENTRY_BYTES + _VALUE_BYTES * len(row.values) + 4 * row.size
        if versions:
            versions = None if any(each.left_out for each in versions) else versions[:KEPT_VERSIONS]
            size += sum(map(memory_of, versions or ()))
        self._rows[key] = RecentRow(row, versions, size)
        self._bytes += size

    def settle(self) -> None:
        while self._bytes > RECENT_ROWS_BYTES:
            self._bytes -= self._rows.popitem(last=False)[1].size
        self._record_size(self._bytes)

    def clear(self) -> None:
        self._rows.clear()
        self._bytes = 0
        self._record_size(0)
