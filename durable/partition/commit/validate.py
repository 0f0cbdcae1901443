"""Step 4: the app's hooks, run on a commit as it is staged (§6.7 to §6.9)."""

from collections.abc import Callable, Container
from functools import wraps
from typing import Any, NamedTuple, NoReturn, TypeVar

from msgspec.structs import replace

from durable.app import App, reactions
from durable.app.merge_rules import Resolver
from durable.app.mutations import Put, change_of
from durable.app.operation import Operation, StagedWrite, operation_of, write_of
from durable.app.reactions import Reaction
from durable.app.registry import Registry
from durable.app.rejection import Reject
from durable.app.views import Commit, details_of
from durable.app.writes import Rejected, Write, changed_values, misfit_verdict, writes_of
from durable.errors import Unavailable
from durable.events import RETURNED_VALUE, log_error
from durable.partition.base.hook_runner import HookExpired, HookFailed, HookRunner
from durable.partition.commit.queued import QueuedCommit
from durable.partition.rows.staged_state import StagedState
from durable.permissions.projection import without
from durable.protocol.rows import Value, Values
from durable.protocol.verdict import Verdict
from durable.schema.columns import Column
from durable.schema.fields import Misfit
from durable.schema.table import Table

T = TypeVar("T")

_RAISE_TO_REJECT = "a validator's result is ignored, so this write was accepted; raise Reject to refuse one"


class Findings(NamedTuple):
    """What the hooks ask for if the commit is applied."""

    reactions: list[Reaction]
    changed_actors: set[str]


class Validation:
    """The hooks of one commit, which has so many `operations`. Each method raises Rejected, or Unavailable."""

    def __init__(self, app: App, hooks: Registry, runner: HookRunner, queued: QueuedCommit, operations: int) -> None:
        self._app = app
        self._hooks = hooks
        self._runner = runner
        self._queued = queued
        self._count = operations
        self._operations: list[Operation[Any]] = []
        self._reported: list[object] = []

    async def check_write(self, write: StagedWrite) -> None:
        """Takes every write in turn. Row validators do not hear of a delete that finds no row."""
        operation = operation_of(self._queued.push.identity, write)
        self._operations.append(operation)
        for validator in self._hooks.row_validators.get(write.table.name, ()) if write.old or write.new else ():
            await self._validate(validator, operation, write.op_index)

    def forget_operations(self) -> None:
        self._operations.clear()

    async def rewritten(self, write: StagedWrite, kept: Container[int]) -> Values:
        """The new row, once each of its table's `before_write` hooks has had it. They cannot change `kept`."""
        table, row = write.table, write.new
        assert row is not None
        for hook in self._hooks.before_writes.get(table.name, ()):
            operation = operation_of(self._queued.push.identity, write._replace(new=row))
            given, returned = operation.row, await self._run(hook, operation, write.op_index)
            try:
                row = replace(row, values=changed_values(table, row.values, given, returned, kept))
            except Misfit as misfit:
                raise Rejected(misfit_verdict(table.name, misfit, self._count, write.op_index)) from None
            except ValueError as error:
                self._blame(hook, error, write.op_index)
        return row.values

    async def resolved(self, hook: Resolver, column: Column, values: Values, index: int) -> Value:
        """What a merge's function makes of a column's base, stored and pushed values. Raises Misfit too."""

        @wraps(hook)
        def call(given: Values) -> object:
            return hook(*map(column.to_python, given))

        value: Value = column.stored(await self._run(call, values, index))
        return value

    async def audit_rows(self) -> list[tuple[int, Write]]:
        """Each with the index of the operation that caused it."""
        found = []
        for operation in (each for each in self._operations if each.version or each.stored_version):
            for into, make in self._hooks.audits.get(operation.table.name, ()):
                if (row := await self._run(make, self._for_audit(operation, into), operation.index)) is not None:
                    try:
                        (write,) = writes_of([change_of(Put(into, row))], self._app.schema, self._app.limits)
                    except (ValueError, Rejected) as error:
                        self._blame(make, error, operation.index)
                    found.append((operation.index, write))
        return found

    def _for_audit(self, operation: Operation[Any], into: Table[Any]) -> Operation[Any]:
        if not (hidden := self._hooks.permits.kept_from(operation.table, into)):
            return operation
        write = write_of(operation)
        old, new, replaced = (
            row and replace(row.unpack(), values=without(row.unpack().values, hidden))
            for row in (write.old, write.new, write.replaced)
        )
        return operation_of(self._queued.push.identity, write._replace(old=old, new=new, replaced=replaced))

    async def check_commit(self, state: StagedState) -> Findings:
        """Runs the commit validators and then the reaction planners, on `state` with all of the commit staged."""
        if not self._hooks.commit_validators and not self._hooks.planners:
            return Findings([], set())
        push, key = self._queued.push, self._queued.key
        commit = Commit(push.identity, state, self._runner, self._app.limits, key, self._operations, push.rights)
        written = [(each.table, each.new.values) for each in map(write_of, self._operations) if each.new]
        with state.cache.read_ahead.validating(written):
            for validator in self._hooks.commit_validators:
                await self._validate(validator, commit, 0)
            return Findings(await self._plan_reactions(commit), details_of(commit).changed_actors)

    async def _plan_reactions(self, commit: Commit) -> list[Reaction]:
        """A planner that fails gives no verdict, as the protocol asks."""
        planned: list[Reaction] = []
        try:
            for planner in self._hooks.planners:
                if (given := await self._runner.call(planner, commit)) not in (None, [], ()):
                    planned = reactions.checked([*planned, *await self._runner.call(reactions.checked, given)])
            if unhandled := [each.type for each in planned if each.type not in self._hooks.handlers]:
                raise ValueError(f"no handler is registered for the reaction {unhandled[0]!r}")
        except (HookFailed, Reject, ValueError, TypeError) as error:
            raise Unavailable("a reaction planner failed") from error
        return planned

    async def _validate(self, validator: Callable[[T], object], argument: T, index: int) -> None:
        result = await self._run(validator, argument, index)
        if result is not None and result is not True and validator not in self._reported:
            self._reported.append(validator)
            log_error(RETURNED_VALUE, hook=_name(validator), returned=type(result).__name__, fix=_RAISE_TO_REJECT)

    async def _run(self, hook: Callable[[T], object], argument: T, index: int) -> Any:
        """`index` is the operation to blame, unless a commit validator names another."""
        try:
            return await self._runner.run(hook, argument)
        except Reject as reject:
            if isinstance(argument, Commit) and reject.op_index is not None:
                if type(reject.op_index) is not int or not 0 <= reject.op_index < self._count:
                    self._blame(hook, ValueError("Reject names an operation outside the commit"), index)
                index = reject.op_index
            raise rejected(reject, self._count, index) from None
        except HookFailed as failure:
            self._blame(hook, failure, index)

    def _blame(self, hook: object, failure: Exception, index: int) -> NoReturn:
        log_error("validator.failed", failure.__cause__ or failure, hook=_name(hook))
        message = "a validator ran out of time" if isinstance(failure, HookExpired) else "a validator failed"
        raise Rejected(Verdict(None, self._count, index, "sync.constraint_violation", message))


def rejected(reject: Reject, operations: int, index: int) -> Rejected:
    return Rejected(Verdict(None, operations, index, reject.code, reject.message, reject.details))


def _name(hook: object) -> str:
    return getattr(hook, "__qualname__", "?")
