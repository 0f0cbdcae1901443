"""An app: a schema and the hooks that guard it."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar

from durable.limits import Limits
from durable.partition.evidence import Commit, Operation
from durable.partition.view import Caller
from durable.schema.columns import SchemaError
from durable.schema.schema import Schema
from durable.schema.table import R, Table
from durable.settings import Retention, SignedUrls

YJS = "yjs-doc"
"""The one CRDT type whose merger is built in."""

Merger = Callable[[bytes | None, bytes], Awaitable[bytes] | bytes]
"""Takes the stored value and the pushed one. It must be commutative, associative and idempotent."""
Allowed = Mapping[str, Iterable[str]]
RowValidator = Callable[[Operation[R]], Awaitable[None] | None]
CommitValidator = TypeVar("CommitValidator", bound=Callable[[Commit], Awaitable[None] | None])
ScopeResolver = TypeVar("ScopeResolver", bound=Callable[[Caller], Awaitable[Allowed] | Allowed])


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
    ) -> None:
        for name, value in (("heartbeat_ms", heartbeat_ms), ("lease_ms", lease_ms)):
            if value is not None and (type(value) is not int or value < 1):
                raise ValueError(f"{name} must be a positive integer or None")
        self.schema = schema
        self.limits = limits or Limits()
        self.retention = retention or Retention()
        self.signed_urls = signed_urls or SignedUrls()
        self.heartbeat_ms = heartbeat_ms
        self.lease_ms = lease_ms
        self._mergers = dict(mergers or {})
        self._needs_yjs = False
        for table in schema.tables.values():
            for column in (column for column in table.columns if column.merger and column.merger not in self._mergers):
                if column.merger != YJS:
                    raise SchemaError(
                        f"table {table.name!r}: column {column.name!r} needs a merger for {column.merger!r}"
                    )
                self._needs_yjs = True
        self._row_validators: dict[str, list[RowValidator[Any]]] = {}
        self._commit_validators: list[Callable[[Commit], object]] = []
        self._scope_resolver: Callable[[Caller], object] | None = None

    def validate_row(self, table: Table[R]) -> Callable[[RowValidator[R]], RowValidator[R]]:
        """Run the decorated function on each authorized write to `table`. It rejects by raising `Reject`."""
        if not isinstance(table, Table) or self.schema.tables.get(table.name) is not table:
            raise SchemaError(f"validate_row takes a table of the app's schema, not {table!r}")

        def register(validator: RowValidator[R]) -> RowValidator[R]:
            self._row_validators.setdefault(table.name, []).append(validator)
            return validator

        return register

    def validate_commit(self, validator: CommitValidator) -> CommitValidator:
        """Run the decorated function on each commit once all its operations are staged."""
        self._commit_validators.append(validator)
        return validator

    def resolve_scopes(self, resolver: ScopeResolver) -> ScopeResolver:
        """Let the decorated function decide an actor's allowed scopes, in place of those in its identity."""
        if self._scope_resolver is not None:
            raise SchemaError("an app has one scope resolver")
        self._scope_resolver = resolver
        return resolver
