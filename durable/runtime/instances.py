"""The partitions that live in this isolate.

Nothing tells Python when an object hibernates or is evicted, and its instance may never be freed. So an
instance holds no state. The state lives here, and is dropped once it has been idle for a while or its memory is
needed; an instance that turns out to be alive builds it again, as it would after hibernation.
"""

from itertools import count
from typing import Any, Self

from durable.partition.base.host import Bindings
from durable.partition.memory.budget import Budget
from durable.partition.partition import Partition
from durable.runtime import interop, signing, yjs
from durable.runtime.d1 import databases_of
from durable.runtime.host import ObjectHost
from durable.runtime.isolate import budget_for
from durable.runtime.r2 import R2

IDLE_MS = 30_000
ABANDONED_MS = 20 * 60_000
"""Longer than any event may run. An object that was reset never finishes its work."""
SWEEP_MS = 1000

_instances: dict[str, "LiveInstance"] = {}
"""By the object's id. The least recently used comes first."""
_numbers = count()
_KEY = "_durable_key"
"""The one attribute that is set on an instance: its object's id, and a number of its own."""


class LiveInstance:
    """One instance of an object, and whether the runtime has dropped it."""

    swept_at = 0

    def __init__(self, instance: Any, key: str, number: int) -> None:
        self.host = ObjectHost(instance.ctx._ctx)
        if self.host.name is None:
            raise RuntimeError("a partition's object must be addressed by name")
        env, limits = instance.env, instance.app.limits
        bindings = Bindings(
            databases_of(env, limits),
            R2(interop.binding(env, instance.bucket)),
            signing.signer(env),
            yjs.merge,
            env,
        )
        self.budget = budget_for(limits)
        self.partition = Partition(instance.app, self.host.name, bindings, self.host, self.budget)
        self.number = number
        self.events = 0
        self.used_at = interop.now()
        self._record_size = self.partition.parts.account.cache(self._give_way)
        self._key = key

    @property
    def is_busy(self) -> bool:
        return bool(self.events or self.host.tasks or self.host.pending)

    def __enter__(self) -> Self:
        self.events += 1
        self.used_at = interop.now()
        if self.budget.has_too_many_sockets or not 0 <= self.used_at - LiveInstance.swept_at < SWEEP_MS:
            _sweep(self.budget, self.used_at)
        return self

    def __exit__(self, *_: object) -> None:
        self._record_size(self.partition.parts.cached_bytes)
        self.events -= 1

    def drop(self) -> None:
        if _instances.get(self._key) is self:
            del _instances[self._key]
        self.budget.note_garbage(self.partition.parts.cached_bytes)
        self.partition.close()

    def _give_way(self) -> None:
        if self.is_busy:
            self.partition.parts.drop_caches()
        else:
            self.drop()


def visit(instance: Any) -> LiveInstance:
    """Enter the result for as long as one event runs."""
    if _KEY not in vars(instance):
        vars(instance)[_KEY] = str(instance.ctx._ctx.id.toString()), next(_numbers)
    key, number = vars(instance)[_KEY]
    live = _instances.pop(key, None)
    if live is None or live.number != number or live.host.erased:
        if live is not None:
            live.drop()
        live = LiveInstance(instance, key, number)
    _instances[key] = live
    return live


def _sweep(budget: Budget, now: int) -> None:
    LiveInstance.swept_at = now
    budget.reclaim(now)
    for live in list(_instances.values()):
        is_in_the_way = budget.has_too_many_sockets and live.partition.parts.account.has_sockets
        if now - live.used_at > (ABANDONED_MS if live.is_busy else -1 if is_in_the_way else IDLE_MS):
            live.drop()
