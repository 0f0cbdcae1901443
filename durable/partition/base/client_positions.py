"""Each client's position in the log, for the writes that name no base. It is saved later, like a cursor."""

from itertools import islice

from cachetools import LRUCache

from durable.partition.base.alarm import Alarm, Job
from durable.partition.base.client_records import CURSORS_PER_SAVE, SAVE_CURSORS_MS, UNSAVED_CURSORS
from durable.partition.base.ledger import Ledger
from durable.storage import positions as positions_sql
from durable.storage.positions import Position

CACHED_POSITIONS = 5000
_POSITION_BYTES = 400


class Positions:
    """One that is lost leaves an older one in D1, from which a merge knows less."""

    def __init__(self, ledger: Ledger, alarm: Alarm) -> None:
        self._ledger = ledger
        self._alarm = alarm
        self._known: LRUCache[str, Position] = LRUCache(CACHED_POSITIONS)
        self._unsaved: dict[str, Position] = {}
        self._epoch = ""

    @property
    def cached_bytes(self) -> int:
        return _POSITION_BYTES * len(self._known)

    def drop_cache(self) -> None:
        self._known.clear()

    def of(self, epoch: str, client_id: str) -> Position:
        """As far as memory knows."""
        found = self._unsaved.get(client_id) or self._known.get(client_id)
        return found if found and epoch == self._epoch else Position()

    def note(self, epoch: str, client_id: str, position: Position) -> None:
        if epoch != self._ledger.epoch:
            return
        if epoch != self._epoch:
            self._epoch, self._unsaved = epoch, {}
            self._known.clear()
        before = self.of(epoch, client_id)
        if (after := before.then(position)) != before:
            self._known[client_id] = after
            if client_id in self._unsaved or len(self._unsaved) < UNSAVED_CURSORS:
                self._unsaved[client_id] = after
                self._alarm.within(Job.CURSORS, SAVE_CURSORS_MS)

    async def save_now(self, epoch: str, client_id: str, position: Position) -> None:
        """For one without which a merge would be wrong."""
        await self._ledger.write_unfenced(positions_sql.save({client_id: position}, epoch))

    async def save(self) -> None:
        if batch := dict(islice(self._unsaved.items(), CURSORS_PER_SAVE)):
            await self._ledger.write_unfenced(positions_sql.save(batch, self._epoch))
        self._unsaved = {name: each for name, each in self._unsaved.items() if batch.get(name) != each}
        if self._unsaved:
            self._alarm.within(Job.CURSORS, 0 if len(batch) == CURSORS_PER_SAVE else SAVE_CURSORS_MS)
