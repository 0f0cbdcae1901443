"""Running a registered command in its turn among the commits, and storing its result."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from durable.app import App
from durable.app.mutations import changes_of
from durable.app.registry import CommandHook
from durable.app.rejection import Reject
from durable.app.results import Returning, StoredResult, parts_of
from durable.app.views import Command, View
from durable.app.writes import Rejected, Write
from durable.identity import Identity
from durable.partition.base.hook_runner import HookRunner
from durable.partition.base.host import Host
from durable.partition.commit.queued import Answer
from durable.partition.commit.server_writes import Writer
from durable.partition.operations.gate import Gate
from durable.partition.rows.staged_state import StagedState
from durable.permissions.rights import Rights
from durable.protocol.jsontext import content_id
from durable.protocol.operations import bad_request
from durable.protocol.verdict import CommitKey, Verdict

RIGHTS_BYTES = 2048
"""Longer rights are stored as their digest, and a replay then needs the same."""


class CommandRun:
    """One call. `allowed` are the rights that it runs with. `own` are those of a caller that is not the server."""

    def __init__(
        self,
        app: App,
        host: Host,
        gate: Gate,
        writer: Writer,
        identity: Identity,
        name: str,
        params: msgspec.Struct,
        request_id: str,
        allowed: Rights,
        own: Rights | None,
    ) -> None:
        self._limits = app.limits
        self._host = host
        self._gate = gate
        self._writer = writer
        self._identity = identity
        self._name = name
        self._hook = gate.find(name, CommandHook)
        self._params = params
        self._request_id = request_id
        self._allowed = allowed
        self._own = own
        self._result: Callable[[View], object] = lambda view: None

    async def submit(self, key: CommitKey, client_id: str | None = None) -> Answer:
        finish = self._finish if self._hook.result else None
        return await self._writer.submit(
            self._identity, self._allowed, key, self._plan, client_id, caller=self._own, finish=finish
        )

    async def _plan(self, state: StagedState) -> list[Write]:
        with HookRunner(self._host, self._limits.hook_ms) as runner:
            command = self._view(state, runner)
            returned = await self._call(runner, lambda view: self._hook.run(view, self._params), command)
            changes = await self._call(runner, self._changes, returned)
            if not changes and self._own is not None and not self._hook.result:
                raise bad_request("the command returned no mutation")
            return await self._writer.expand(command, state, changes)

    def _changes(self, returned: object) -> object:
        if isinstance(returned, Returning) != bool(self._hook.result):
            raise ValueError("a command returns Returning(result, mutations) just if it is declared with result=TYPE")
        if isinstance(returned, Returning):
            self._result, returned = parts_of(returned)
        return changes_of(returned or ())  # type: ignore[arg-type]

    async def _finish(self, state: StagedState, writes: Sequence[Write]) -> str:
        with HookRunner(self._host, self._limits.hook_ms) as runner:
            result = await self._call(runner, self._result, self._view(state, runner))
            packed = await self._call(runner, self._packed, result)
        return StoredResult(packed, _recorded(self._own)).details()

    def _packed(self, result: object) -> bytes:
        assert self._hook.result is not None
        if len(packed := msgspec.msgpack.encode(self._hook.result.to_wire(result))) > self._limits.result_bytes:
            raise ValueError(f"the result is larger than result_bytes, {self._limits.result_bytes}")
        return packed

    def _view(self, state: StagedState, runner: HookRunner) -> Command:
        return Command(self._identity, state, runner, self._limits, self._allowed, self._request_id)

    async def _call(self, runner: HookRunner, hook: Callable[[Any], object], argument: object) -> Any:
        try:
            with self._gate.blaming(self._name):
                return await runner.call(hook, argument)
        except Reject as reject:
            raise Rejected(Verdict(None, 1, 0, reject.code, reject.message, reject.details)) from None


def result_for(verdict: Verdict, rights: Rights) -> dict[str, object]:
    """The field of a command's reply. A result may show all that its caller could read, so a replay needs as much."""
    if verdict.seq is None or (stored := StoredResult.of(verdict.details)) is None:
        return {}
    had = msgspec.json.decode(stored.rights)
    is_allowed = (
        rights.covers(Rights(rights.permits, had)) if isinstance(had, dict) else stored.rights == _recorded(rights)
    )
    return {"result": msgspec.msgpack.decode(stored.result)} if is_allowed else {}


def _recorded(rights: Rights | None) -> msgspec.Raw:
    text = b"null" if rights is None else rights.as_json()
    return msgspec.Raw(text if len(text) <= RIGHTS_BYTES else msgspec.json.encode(content_id(text)))
