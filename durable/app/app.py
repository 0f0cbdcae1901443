"""An app: a schema and the hooks that guard it."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar, overload

import msgspec

from durable.app import invariants
from durable.app.fills import Fill
from durable.app.merge_rules import MergeRules, Resolver
from durable.app.mutations import Mutation
from durable.app.operation import Operation, Upsert
from durable.app.reactions import TYPE_PATTERN, Delivery, Reaction
from durable.app.references import OnDelete, Reference
from durable.app.registry import YJS, Audit, CommandHook, Merger, QueryHook, Registry
from durable.app.results import ResultType, Returning
from durable.app.schedules import More, Schedule, Tick
from durable.app.views import Caller, Command, Commit
from durable.events import EventHook
from durable.limits import Limits
from durable.permissions.permit import Action, ByColumn, Needs, Permit, Permits
from durable.protocol.operations import MAX_ID_LENGTH
from durable.schema.annotations import reveal_types
from durable.schema.columns import Row, SchemaError
from durable.schema.schema import Schema
from durable.schema.table import R, Table, listed
from durable.settings import Quota, RateCap, Retention, SignedUrls
from durable.storage.app_query import Query
from durable.storage.search_query import Search

Allowed = Mapping[str, Iterable[str] | Mapping[str, str | Iterable[str]]]
RowValidator = Callable[[Operation[R]], Awaitable[None] | None]
BeforeWrite = Callable[[Upsert[R]], Awaitable[R] | R]
CommitValidator = TypeVar("CommitValidator", bound=Callable[[Commit], Awaitable[None] | None])
ScopeHook = TypeVar("ScopeHook", bound=Callable[[Caller], Awaitable[Allowed] | Allowed])
P = TypeVar("P", bound=msgspec.Struct)
A = TypeVar("A", bound=Row)
Authorize = Callable[[Caller, P], Awaitable[bool] | bool]
Returned = Iterable[Mutation] | Returning[Any]
CommandFunction = Callable[[Command, P], Awaitable[Returned] | Returned]
Old = TypeVar("Old")
New = TypeVar("New")
RuleDecorator = Callable[[Callable[[Old, New], bool]], Callable[[Old, New], bool]]
Auditor = Callable[[Operation[R]], Awaitable[A | None] | A | None]
Planner = TypeVar("Planner", bound=Callable[[Commit], Awaitable[Iterable[Reaction]] | Iterable[Reaction]])
Step = Iterable[Mutation] | More | None
Job = TypeVar("Job", bound=Callable[[Tick], Awaitable[Step] | Step])
Handler = TypeVar("Handler", bound=Callable[[Delivery], Awaitable[None] | None])


class App:
    """Hooks may be plain or async functions. Validators run in the order in which they were registered."""

    def __init__(
        self,
        schema: Schema,
        *,
        limits: Limits | None = None,
        retention: Retention | None = None,
        signed_urls: SignedUrls | None = None,
        mergers: Mapping[str, Merger] | None = None,
        heartbeat_ms: int | None = None,
        lease_ms: int | None = None,
        rate_cap: RateCap | None = None,
        quota: Quota | None = None,
        wait_for_access: bool = False,
        expand_mine: bool = False,
    ) -> None:
        for name, value in (("heartbeat_ms", heartbeat_ms), ("lease_ms", lease_ms)):
            if value is not None and (type(value) is not int or value < 1):
                raise ValueError(f"{name} must be a positive integer or None")
        if not isinstance(quota, Quota | None):
            raise ValueError("quota must be a Quota or None")
        if "json_each" in map(str.lower, schema.tables):
            raise SchemaError("a table called json_each would hide SQLite's function of that name from the server")
        self.schema = schema
        self.limits = limits or Limits()
        self.retention = retention or Retention()
        self.signed_urls = signed_urls or SignedUrls()
        self.heartbeat_ms = heartbeat_ms
        self.lease_ms = lease_ms
        self.rate_cap = rate_cap
        self.quota = quota
        self.wait_for_access = wait_for_access
        self.expand_mine = expand_mine
        permits = Permits(has_tenant_wide_tables=any(table.tenant_wide for table in schema.tables.values()))
        self._hooks = Registry(mergers=dict(mergers or {}), permits=permits)
        for table in schema.tables.values():
            for column in (
                column for column in table.columns if column.merger and column.merger not in self._hooks.mergers
            ):
                if column.merger != YJS:
                    raise SchemaError(
                        f"table {table.name!r}: column {column.name!r} needs a merger for {column.merger!r}"
                    )
                self._hooks.needs_yjs = True
        for table in schema.tables.values():
            for check in table.checks:
                self.validate_row(table)(invariants.check(table, check))
                self._hooks.codes.add(check.name)

    def validate_row(self, table: Table[R]) -> Callable[[RowValidator[R]], RowValidator[R]]:
        """Run the decorated function on each authorized write to `table`. It rejects by raising `Reject`."""
        self._own("validate_row", table)

        def register(validator: RowValidator[R]) -> RowValidator[R]:
            self._hooks.row_validators.setdefault(table.name, []).append(validator)
            return validator

        return register

    def validate_commit(self, validator: CommitValidator) -> CommitValidator:
        """Run the decorated function on each commit once all its operations are staged."""
        self._hooks.commit_validators.append(validator)
        return validator

    def resolve_scopes(self, resolver: ScopeHook) -> ScopeHook:
        """Let the decorated function decide an actor's allowed scopes, in place of those in its identity."""
        if self._hooks.scope_resolver is not None:
            raise SchemaError("an app has one scope resolver")
        self._hooks.scope_resolver = resolver
        return resolver

    def permit(
        self,
        table: Table[Any],
        *,
        read: Iterable[str] = (),
        insert: Iterable[str] = (),
        update: Iterable[str] = (),
        delete: Iterable[str] = (),
        hidden: ByColumn | None = None,
        read_only: ByColumn | None = None,
        scopes: Needs = None,
    ) -> None:
        """Allow each action on `table` to these roles and no others.

        "*" is whoever holds the row's scopes, and "@column" the actor that the row names there. `hidden` has the only
        roles that read or write a column, and `read_only` the only ones that write it. With `scopes="any"`, holding
        one of a row's scope values will do. With "all", even a subscription needs each.
        """
        self._own("permit", table)
        hooks = self._hooks
        actions: dict[Action, Iterable[str]] = {"read": read, "insert": insert, "update": update, "delete": delete}
        hooks.permits.add(Permit(table, actions, hidden or {}, read_only or {}, scopes))
        for reference in hooks.references:
            reference.check_hidden(hooks.permits)
        for hook in hooks.operations.values():
            if isinstance(hook, QueryHook):
                hook.query.follow(hooks.permits)

    def merge(
        self,
        table: Table[Any],
        *,
        counters: Iterable[str] = (),
        together: Iterable[Iterable[str]] = (),
        resolve: Mapping[str, Resolver] | None = None,
        last_writer_wins: bool = False,
        restore_deleted: bool = False,
    ) -> None:
        """Apply only the columns that a client's write has changed, and add its change to each of the `counters`.

        Where both sides have changed a column, or a group in `together`, it is a conflict, unless `resolve` has a
        function for the column or the last writer wins. An edit of a deleted row is refused, unless it may restore it.
        """
        self._own("merge", table)
        if table.name in self._hooks.merges:
            raise SchemaError(f"table {table.name!r} has one merge; name all its columns there")
        rules = MergeRules(table, counters, together, resolve or {}, last_writer_wins, restore_deleted)
        self._hooks.merges[table.name] = rules

    # The narrowest `on` that fits says which of the two rows can be None.
    @overload
    def rule(  # type: ignore[overload-overlap]
        self, name: str, table: Table[R], *, on: Sequence[Literal["update"]], fields: Sequence[str] = ()
    ) -> RuleDecorator[R, R]: ...

    @overload
    def rule(  # type: ignore[overload-overlap]
        self, name: str, table: Table[R], *, on: Sequence[Literal["insert", "update"]] = ..., fields: Sequence[str] = ()
    ) -> RuleDecorator[R | None, R]: ...

    @overload
    def rule(  # type: ignore[overload-overlap]
        self, name: str, table: Table[R], *, on: Sequence[Literal["update", "delete"]], fields: Sequence[str] = ()
    ) -> RuleDecorator[R, R | None]: ...

    @overload
    def rule(
        self, name: str, table: Table[R], *, on: Sequence[str], fields: Sequence[str] = ()
    ) -> RuleDecorator[R | None, R | None]: ...

    def rule(
        self, name: str, table: Table[Any], *, on: Sequence[str] = ("insert", "update"), fields: Sequence[str] = ()
    ) -> RuleDecorator[Any, Any]:
        """Reject a write as `name` unless the decorated function, given the old row and the new, returns true."""
        self._own("rule", table)

        def register(holds: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
            self.validate_row(table)(invariants.rule(name, table, on, fields, holds))
            self._hooks.codes.add(name)
            if {"insert", "update"} <= set(on):
                self._hooks.row_rules.setdefault(table.name, []).append((name, holds))
            return holds

        return register

    def immutable(self, name: str, table: Table[Any], *columns: str) -> None:
        """Reject an update that changes one of these columns."""
        self.validate_row(table)(invariants.immutable(name, table, columns))
        self._hooks.codes.add(name)

    def append_only(self, name: str, table: Table[Any]) -> None:
        """Reject every update and delete."""
        self.rule(name, table, on=("update", "delete"))(lambda old, new: False)

    def reference(
        self,
        name: str,
        table: Table[Any],
        column: str,
        parent: Table[Any],
        *,
        on_delete: OnDelete = "restrict",
        inherit_scopes: bool = False,
    ) -> None:
        """Reject a commit that would leave a value in `column` with no row of that id in `parent`.

        `on_delete` says what becomes of the rows that refer to a deleted one. With `inherit_scopes`, they take the
        scope values that both tables have from their parent, and move with it.
        """
        self._own("reference", table, parent)
        hooks, reference = self._hooks, Reference(name, table, column, parent, on_delete, inherit_scopes)
        reference.check_hidden(hooks.permits)
        if reference.inherited:
            others = hooks.inheriting.setdefault(table.name, [])
            if any(reference.inherited.keys() & other.inherited.keys() for other in others):
                raise SchemaError(f"the reference {name!r} passes on a scope that {table.name!r} has from another")
            pairs = [pair for other in others for pair in ((reference, other), (other, reference))]
            if any(first.position in second.inherited for first, second in pairs):
                raise SchemaError(
                    f"the reference {name!r} and another pass scopes on through each other; let one parent give all"
                )
            others.append(reference)
            hooks.filled_tables.add(table.name)
        if reference.inherited or reference.on_delete != "restrict":
            hooks.cascading.setdefault(parent.name, []).append(reference)
        hooks.references.append(reference)
        hooks.codes.add(name)
        self.validate_commit(reference.validator(hooks.audit_tables))

    def server_only(self, *tables: Table[Any]) -> None:
        """Refuse clients' own writes to these tables. Commands, server writes and cascades go on."""
        self._own("server_only", *tables)
        self._hooks.server_tables.update(table.name for table in tables)

    def fill(
        self,
        table: Table[Any],
        *,
        created_at: str | None = None,
        updated_at: str | None = None,
        created_by: str | None = None,
        updated_by: str | None = None,
        sequence: str | None = None,
        defaults: Mapping[str, object] | None = None,
    ) -> None:
        """Have the server fill these columns, whatever is pushed. `defaults` replace nulls in a new row."""
        self._own("fill", table)
        if table.name in self._hooks.fills:
            raise SchemaError(f"table {table.name!r} has one fill; name all its columns there")
        columns = {"created_at": created_at, "updated_at": updated_at, "sequence": sequence}
        columns |= {"created_by": created_by, "updated_by": updated_by}
        self._hooks.fills[table.name] = Fill(table, columns, defaults or {})
        self._hooks.filled_tables.add(table.name)

    def before_write(self, table: Table[R]) -> Callable[[BeforeWrite[R]], BeforeWrite[R]]:
        """Store the row that the decorated function returns, in place of each one that is written to `table`."""
        self._own("before_write", table)

        def register(hook: BeforeWrite[R]) -> BeforeWrite[R]:
            self._hooks.before_writes.setdefault(table.name, []).append(hook)
            self._hooks.filled_tables.add(table.name)
            return hook

        return register

    def audit(self, table: Table[R], *, into: Table[A]) -> Callable[[Auditor[R, A]], Auditor[R, A]]:
        """For each write to `table`, insert the row that the decorated function returns, if any, in the same commit."""
        self._own("audit", table, into)

        def register(make: Auditor[R, A]) -> Auditor[R, A]:
            hooks = self._hooks
            if into is table or into.name in hooks.audits or table.name in hooks.audit_tables:
                raise SchemaError(f"auditing {table.name!r} into {into.name!r} would make a chain of audits")
            hooks.audits.setdefault(table.name, []).append(Audit(into, make))
            hooks.audit_tables.add(into.name)
            hooks.server_tables.add(into.name)
            return make

        return register

    def command(
        self,
        name: str,
        params: type[P],
        *,
        authorize: Authorize[P],
        as_role: str | None = None,
        as_server: bool = False,
        result: object = None,
    ) -> Callable[[CommandFunction[P]], CommandFunction[P]]:
        """Serve the decorated function. It returns the mutations to commit, or with a `result` type, `Returning`.

        It reads and writes with its caller's rights. `as_role` adds a role in all of the caller's scopes. With
        `as_server`, no scope or permit limits it.
        """
        if as_role is not None and (as_server or not isinstance(as_role, str) or as_role[:1] in ("", "*", "@")):
            raise SchemaError(f"operation {name!r}: as_role takes the name of one role, and goes without as_server")

        def register(run: CommandFunction[P]) -> CommandFunction[P]:
            def make() -> CommandHook:
                returns = None if result is None else ResultType(result)
                return CommandHook(params, run, authorize, as_role and str.__str__(as_role), as_server, returns)

            self._offer(name, [params], make)
            return run

        return register

    def query(
        self,
        name: str,
        sql: str,
        *,
        params: type[P],
        row: type[msgspec.Struct],
        max_rows: int = 1000,
        strict: bool = True,
        privileged: Authorize[P] | None = None,
    ) -> None:
        """Serve a SELECT over the caller's partition and scopes. With `privileged`, that hook replaces the scopes."""

        def make() -> QueryHook:
            query = Query(
                self.schema, self._hooks.permits, sql, params, row, max_rows=max_rows, scoped=privileged is None
            )
            return QueryHook(query, privileged, strict)

        self._offer(name, [params, row], make)

    def search(
        self,
        name: str,
        table: Table[Any],
        *,
        params: type[msgspec.Struct],
        row: type[msgspec.Struct],
        max_rows: int = 50,
        fuzzy: bool = False,
        facets: Sequence[str] = (),
    ) -> None:
        """Serve a query for the rows that best match its parameter `text`, with `fuzzy` also by prefix or misspelled.

        With `facets`, the query NAME.facets counts the values of those columns over all the matches.
        """
        self._own("search", table)
        if isinstance(facets, str):
            raise SchemaError(f"operation {name!r}: facets takes a list such as {[facets]}")

        def make(*counted: str) -> QueryHook:
            query = Search(self.schema, self._hooks.permits, table, params, row, max_rows, fuzzy, counted)
            return QueryHook(query, None, True)

        self._offer(name, [params, row], make)
        if facets:
            self._offer(f"{name}.facets", [], lambda: make(*listed("facets", facets, str)))

    def cron(self, expression: str, *, name: str | None = None) -> Callable[[Job], Job]:
        """Run the decorated function in each partition at these times, in UTC. It returns mutations, or `More`."""
        if callable(expression):
            raise SchemaError('cron takes its times, as in @app.cron("0 3 * * *")')

        def register(run: Job) -> Job:
            known, title = self._hooks.schedules, getattr(run, "__name__", "job") if name is None else name
            if name is None and title in known:
                title = f"{title} {len(known) + 1}"
            if not isinstance(title, str) or not 0 < len(title) <= MAX_ID_LENGTH or title in known:
                raise SchemaError(f"a schedule needs a name of its own, of 1 to {MAX_ID_LENGTH} characters")
            known[title] = Schedule(title, expression, run)
            return run

        return register

    def plan_reactions(self, planner: Planner) -> Planner:
        """Run the decorated function on each accepted commit. The reactions that it returns are stored with it."""
        self._hooks.planners.append(planner)
        return planner

    def handle_reaction(self, type: str) -> Callable[[Handler], Handler]:
        """Run the decorated function, at least once, for each stored reaction of this type."""
        if not isinstance(type, str) or not TYPE_PATTERN.fullmatch(type) or type in self._hooks.handlers:
            raise SchemaError(f"the reaction type {type!r} has a handler already, or is no name such as 'mail.send'")

        def register(handler: Handler) -> Handler:
            self._hooks.handlers[type] = handler
            return handler

        return register

    def on_event(self, hook: EventHook) -> EventHook:
        """Give the decorated function each event that is logged, as a dict. If it fails, that is only logged."""
        if self._hooks.on_event is not None:
            raise SchemaError("an app has one event hook")
        self._hooks.on_event = hook
        return hook

    def _own(self, method: str, *tables: Table[Any]) -> None:
        for table in tables:
            if not isinstance(table, Table) or self.schema.tables.get(table.name) is not table:
                raise SchemaError(f"{method} takes a table of the app's schema, not {table!r}")

    def _offer(self, name: str, structs: Sequence[object], make: Callable[[], CommandHook | QueryHook]) -> None:
        try:
            if not isinstance(name, str) or not 0 < len(name) <= MAX_ID_LENGTH or name in self._hooks.operations:
                raise SchemaError(f"it needs a name of its own, of 1 to {MAX_ID_LENGTH} characters")
            if not all(isinstance(each, type) and issubclass(each, msgspec.Struct) for each in structs):
                raise SchemaError("its parameters and rows must be subclasses of msgspec.Struct")
            for each in structs:
                reveal_types(each)
            self._hooks.operations[name] = make()
        except SchemaError as error:
            raise SchemaError(f"operation {name!r}: {error}") from None


def hooks_of(app: App) -> Registry:
    """The kit's own way in. As a member of `App`, it would be public."""
    return app._hooks
