"""The partitions that live in this isolate.

Nothing tells Python when an object hibernates or is evicted, and its instance may never be freed. So an
instance holds no state. The state lives here, and is dropped once it has been idle for a while; an
instance that turns out to be alive builds it again, as it would after hibernation.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from durable.partition.base.host import Bindings
from durable.partition.base.memory import Isolate
from durable.partition.partition import Partition
from durable.runtime import interop, signing, yjs
from durable.runtime.d1 import databases_of
from durable.runtime.host import ObjectHost
from durable.runtime.r2 import R2

IDLE_MS = 30_000
ABANDONED_MS = 20 * 60_000
"""Longer than any event may run. An object that was reset never finishes its work."""

_instances: dict[int, "LiveInstance"] = {}
ISOLATE = Isolate()
_numbers = count()
_NUMBER = "_durable_number"
"""The one attribute that is set on an instance: its key in `_instances`."""


class LiveInstance:
    """One instance of an object, and whether the runtime has dropped it."""

    def __init__(self, instance: Any) -> None:
        self.host = ObjectHost(instance.ctx._ctx)
        if self.host.name is None:
            raise RuntimeError("a partition's object must be addressed by name")
        env = instance.env
        bindings = Bindings(
            databases_of(env), R2(interop.binding(env, instance.bucket)), signing.signer(env), yjs.merge, env
        )
        self.partition = Partition(instance.app, self.host.name, bindings, self.host, ISOLATE)
        self.events = 0
        self.used_at = interop.now()

    def is_gone(self, now: int) -> bool:
        return now - self.used_at > (ABANDONED_MS if self.events or self.host.tasks or self.host.timers else IDLE_MS)


@contextmanager
def visit(instance: Any) -> Iterator[LiveInstance]:
    live = _instances.get(vars(instance).get(_NUMBER, -1))
    if live is None or live.host.erased:
        now = interop.now()
        for number in [number for number, other in _instances.items() if other.is_gone(now)]:
            del _instances[number]
        number = vars(instance)[_NUMBER] = next(_numbers)
        live = _instances[number] = LiveInstance(instance)
    live.events += 1
    live.used_at = interop.now()
    try:
        yield live
    finally:
        live.events -= 1
