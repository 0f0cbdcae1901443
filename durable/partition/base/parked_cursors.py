"""The cursors of clients that have pushed alone, kept in the object's storage until something needs them in D1.

Saving one from the alarm would take three billed rows: its own in D1, and two to set the alarm and set it back.
"""

from functools import cached_property

import msgspec

from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.storage import clients as clients_sql
from durable.storage.clients import LaterCursor

PARKED_CURSORS = 32
_KEY = "cursors"


class _Parked(msgspec.Struct):
    """As stored."""

    epoch: str
    by_client: dict[str, LaterCursor] = {}


class ParkedCursors:
    """Each holds only while its client's record in D1 is the one that it was parked over."""

    def __init__(self, host: Host, ledger: Ledger) -> None:
        self._host = host
        self._ledger = ledger

    @cached_property
    def _stored(self) -> _Parked:
        return msgspec.json.decode(self._host.load(_KEY) or b'{"epoch":""}', type=_Parked)

    @property
    def _current(self) -> dict[str, LaterCursor]:
        return self._stored.by_client if self._stored.epoch == self._ledger.epoch else {}

    def park(self, client_id: str, cursor: int, saved_at: int) -> bool:
        """Returns whether there was room."""
        parked = {**self._current, client_id: LaterCursor(cursor, self._host.now(), saved_at)}
        if len(parked) <= PARKED_CURSORS:
            self._keep(parked)
        return len(parked) <= PARKED_CURSORS

    def over(self, client_id: str, cursor: int | None, saved_at: int) -> int | None:
        """The client's cursor, given what D1 has."""
        parked = None if cursor is None else self._current.get(client_id)
        return parked.cursor if parked and parked.after == saved_at else cursor

    async def save(self) -> list[str]:
        """Returns the clients whose records in D1 may have changed."""
        if parked := self._current:
            await self._ledger.write_unfenced(clients_sql.save_later_cursors(parked, self._ledger.epoch))
            self._keep({client_id: each for client_id, each in self._current.items() if each != parked.get(client_id)})
        return list(parked)

    def _keep(self, parked: dict[str, LaterCursor]) -> None:
        self._stored = _Parked(self._ledger.epoch, parked)
        self._host.store(_KEY, msgspec.json.encode(self._stored) if parked else None)
