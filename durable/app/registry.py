"""Everything that an app has registered."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec

from durable.app.fills import Fill
from durable.app.merge_rules import MergeRules
from durable.app.operation import Operation
from durable.app.reactions import Delivery
from durable.app.references import Reference
from durable.app.results import ResultType
from durable.app.schedules import Schedule
from durable.app.views import Caller, Commit
from durable.app.writes import Write, is_too_long
from durable.events import EventHook
from durable.permissions.permit import Permits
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
    as_role: str | None = None
    as_server: bool = False
    result: ResultType | None = None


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
    row_rules: dict[str, list[tuple[str, Callable[[Any, Any], object]]]] = field(default_factory=dict)
    """The rules for both inserts and updates, with their names. A check of the stored rows asks them too."""
    commit_validators: list[Callable[[Commit], object]] = field(default_factory=list)
    before_writes: dict[str, list[Callable[[Any], object]]] = field(default_factory=dict)
    fills: dict[str, Fill] = field(default_factory=dict)
    references: list[Reference] = field(default_factory=list)
    inheriting: dict[str, list[Reference]] = field(default_factory=dict)
    """By the table that takes scopes from its parents."""
    cascading: dict[str, list[Reference]] = field(default_factory=dict)
    """By the table whose deletes or moves its children follow."""
    filled_tables: set[str] = field(default_factory=set)
    """Those with an entry in `before_writes`, `fills` or `inheriting`."""
    server_tables: set[str] = field(default_factory=set)
    permits: Permits = field(default_factory=Permits)
    merges: dict[str, MergeRules] = field(default_factory=dict)
    scope_resolver: Callable[[Caller], object] | None = None
    mergers: dict[str, Merger] = field(default_factory=dict)
    needs_yjs: bool = False
    audits: dict[str, list[Audit]] = field(default_factory=dict)
    audit_tables: set[str] = field(default_factory=set)
    planners: list[Callable[[Commit], object]] = field(default_factory=list)
    handlers: dict[str, Callable[[Delivery], object]] = field(default_factory=dict)
    operations: dict[str, CommandHook | QueryHook] = field(default_factory=dict)
    schedules: dict[str, Schedule] = field(default_factory=dict)
    codes: set[str] = field(default_factory=set)
    """The names under which the declared rules reject."""
    on_event: EventHook | None = None

    def for_undo(self) -> "Registry":
        """A rule must not block a repair, nor a reaction fire again. References and audits go on."""
        references = [each.validator(self.audit_tables) for each in self.references]
        return replace(self, row_validators={}, commit_validators=[*references], before_writes={}, planners=[])

    def scope_parents(self, write: Write) -> Iterator[tuple[Table[Any], str]]:
        """The rows that the written one would take scopes from."""
        if (references := self.inheriting.get(write.table.name)) and (pushed := write.values):
            values = write.layout.widen(pushed)
            for reference in references:
                if (row_id := reference.parent_id(values)) is not None and not is_too_long(row_id):
                    yield reference.parent, row_id
