"""Whether the partition, or one of its actors, is suspended."""

from functools import cached_property

import msgspec

from durable.partition.base.host import Host
from durable.protocol.errors import SyncError, invalid

MAX_SUSPENDED_ACTORS = 1000
_KEY = "suspended"


class Suspended(msgspec.Struct):
    """Since when each is."""

    partition: int | None = None
    actors: dict[str, int] = {}


class Suspensions:
    """They are in the object's storage, so they cost no D1 call, and outlast a restore, an import and a move."""

    def __init__(self, host: Host) -> None:
        self._host = host

    @cached_property
    def current(self) -> Suspended:
        return msgspec.json.decode(self._host.load(_KEY) or b"{}", type=Suspended)

    def refusal(self, actor: str) -> SyncError | None:
        """Clients take its code as a reason to wait, and keep their rows and outboxes."""
        if (current := self.current).partition is None and actor not in current.actors:
            return None
        return SyncError(
            "sync.rate_limited",
            f"suspended: an operator has suspended this {'actor' if current.partition is None else 'tenant'}",
        )

    def check(self, actor: str) -> None:
        if refusal := self.refusal(actor):
            raise refusal

    def set(self, actor: str | None, *, is_suspended: bool) -> bool:
        """With no actor, for the whole partition. Returns whether that changed anything."""
        old, now = self.current, self._host.now()
        if actor is None:
            new = Suspended((old.partition or now) if is_suspended else None, old.actors)
        else:
            others = {name: since for name, since in old.actors.items() if name != actor}
            new = Suspended(old.partition, {actor: now, **old.actors} if is_suspended else others)
        if len(new.actors) > MAX_SUSPENDED_ACTORS:
            raise invalid(f"at most {MAX_SUSPENDED_ACTORS} actors can be suspended; suspend the partition instead")
        self._host.store(_KEY, None if new == Suspended() else msgspec.json.encode(new))
        self.current = new
        return new != old
