"""Everything that an app has registered."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from durable.app.operation import Operation
from durable.app.reactions import Delivery
from durable.app.views import Caller, Commit
from durable.events import EventHook
from durable.schema.table import Table
from durable.storage.app_query import Query

YJS = "yjs-doc"
"""The one CRDT type whose merger is built in."""
Merger = Callable[[bytes | None, bytes], Awaitable[bytes] | bytes]
"""Takes the stored value and the pushed one. It must be commutative, associative and idempotent."""


class Audit(NamedTuple):
    """Makes a row of `into` for a write to another table."""

    into: Table[Any]
    make: Callable[[Operation[Any]], object]


class CommandHook(NamedTuple):
    """A registered command."""

    params: type[msgspec.Struct]
    run: Callable[[Any, Any], object]
    authorize: Callable[[Caller, Any], object]


class QueryHook(NamedTuple):
    """A registered query."""

    query: Query
    authorize: Callable[[Caller, Any], object] | None
    """Set for a privileged query."""
    strict: bool


@dataclass
class Registry:
    """The app's hooks. A new kind gets a field here, and a method of `App` that fills it."""

    row_validators: dict[str, list[Callable[[Operation[Any]], object]]] = field(default_factory=dict)
    """By the name of the table that they watch, like `audits`."""
    commit_validators: list[Callable[[Commit], object]] = field(default_factory=list)
    scope_resolver: Callable[[Caller], object] | None = None
    mergers: dict[str, Merger] = field(default_factory=dict)
    needs_yjs: bool = False
    audits: dict[str, list[Audit]] = field(default_factory=dict)
    audit_tables: set[str] = field(default_factory=set)
    planners: list[Callable[[Commit], object]] = field(default_factory=list)
    handlers: dict[str, Callable[[Delivery], object]] = field(default_factory=dict)
    operations: dict[str, CommandHook | QueryHook] = field(default_factory=dict)
    on_event: EventHook | None = None
