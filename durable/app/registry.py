"""Everything that an app has registered."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from durable.app.operation import Commit, Operation
from durable.app.reactions import Delivery
from durable.app.views import Caller
from durable.events import EventHook
from durable.schema.table import Table
from durable.storage.app_query import Query


class Audit(NamedTuple):
    into: Table[Any]
    make: Callable[[Operation[Any]], object]


class CommandHook(NamedTuple):
    params: type[msgspec.Struct]
    run: Callable[[Any, Any], object]
    authorize: Callable[[Caller, Any], object]


class QueryHook(NamedTuple):
    query: Query
    authorize: Callable[[Caller, Any], object] | None
    """Set for a privileged query."""
    strict: bool


@dataclass
class Hooks:
    """What goes beyond validators and the scope resolver. Audits go by the name of the table that they watch."""

    audits: dict[str, list[Audit]] = field(default_factory=dict)
    audit_tables: set[str] = field(default_factory=set)
    planners: list[Callable[[Commit], object]] = field(default_factory=list)
    handlers: dict[str, Callable[[Delivery], object]] = field(default_factory=dict)
    operations: dict[str, CommandHook | QueryHook] = field(default_factory=dict)
    on_event: EventHook | None = None
