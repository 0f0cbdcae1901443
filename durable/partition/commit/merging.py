"""Merging a row's CRDT columns (§5.10)."""

from functools import partial
from typing import Any

from durable.app import App, hooks_of
from durable.app.registry import YJS, Merger
from durable.errors import Unavailable
from durable.limits import MIB
from durable.partition.base.hook_runner import HookExpired, HookFailed, HookRunner
from durable.protocol.rows import Values
from durable.schema.table import Table

YJS_EXPANSION = 2000
"""The most that Yjs takes for a byte of an update."""
UNCOUNTED_BYTES = 4 * MIB
"""A merge does not wait, so only one runs at a time. The room beside the budget is enough for a small one."""


def merge_cost(app: App, table: Table[Any], stored: Values | None, pushed: Values) -> int:
    pairs: list[tuple[Any, Any]] = [(stored[at] if stored else None, pushed[at]) for at in table.crdt_positions]
    size = max([len(old or b"") + len(new) for old, new in pairs if new is not None and new != old], default=0)
    return max(min(YJS_EXPANSION * size, app.limits.crdt_bytes) - UNCOUNTED_BYTES, 0)


async def merged(
    app: App, yjs: Merger | None, runner: HookRunner, table: Table[Any], stored: Values | None, pushed: Values
) -> Values:
    """Raises HookFailed or Reject for a value that cannot be merged."""
    values = list(pushed)
    for at in table.crdt_positions:
        kind = table.columns[at].merger or ""
        merger = hooks_of(app).mergers.get(kind) or (yjs if kind == YJS else None)
        values[at] = await _merge(merger, runner, stored[at] if stored else None, pushed[at])
    return tuple(values)


async def _merge(merger: Merger | None, runner: HookRunner, stored: Any, pushed: Any) -> Any:
    """Null is the empty document, so pushing it adds nothing and removes nothing."""
    if pushed is None or pushed == stored:
        return stored
    if merger is None:
        raise Unavailable("the built-in Yjs merger runs only inside a Worker")
    try:
        result = await runner.call(partial(merger, stored), pushed)
    except HookExpired as error:
        raise Unavailable("a merger ran past its deadline") from error
    if not isinstance(result, bytes):
        raise HookFailed("a merger must return bytes")
    return result
