"""The isolate's one memory budget."""

import gc
from functools import cache

from durable.limits import Limits
from durable.partition.memory.budget import LEAST_BYTES, Budget

_first_limits: list[Limits] = []


def budget_for(limits: Limits) -> Budget:
    """Where one Worker serves several apps, the first to be asked sets the size."""
    if not _first_limits:
        _first_limits.append(limits)
    return _budget()


@cache
def _budget() -> Budget:
    """It is made at the first request, when the heap shows what the app's imports have taken."""
    import pyodide_js  # A deploy's snapshot could not keep what this refers to.

    gc.freeze()  # The modules stay for good, so no collection need look at them again.
    return Budget(max(_first_limits[0].heap_bytes - int(pyodide_js._module.HEAP8.length), LEAST_BYTES), gc.collect)
