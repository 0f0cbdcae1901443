"""The Worker's side, and the object's, of the record of admin actions."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec

from durable import rpc
from durable.events import log_error
from durable.identity import Identity
from durable.limits import KIB
from durable.partition.admin.action_record import RECORDER, ActionRecord, Entry, OfActions, parameters_of
from durable.protocol.errors import RETRY_LATER, SyncError, invalid, retry_later
from durable.runtime import interop, web
from durable.runtime.host import ObjectHost
from durable.runtime.object_client import ObjectClient

RECORDED_BODY_BYTES = 8 * KIB
"""A longer body holds rows, which stay out of the record. So does any of `load` or `import/load`."""
_AGENT_CHARACTERS = 200
_NOBODY = Identity("admin", "actions")


class Recorder:
    """Its calls raise SyncError."""

    def __init__(self, objects: ObjectClient) -> None:
        self._objects = objects

    async def listing(self, env: Any, params: dict[str, str]) -> Any:
        return await self._send(env, "list", params)

    async def suspended(self, env: Any) -> list[str]:
        if not (response := await self._send(env, "suspended", None)).ok:
            raise retry_later()
        return msgspec.json.decode(await response.text(), type=list[str])

    async def record(
        self, request: Any, env: Any, partition: str, action: str, in_steps: bool, run: Callable[[], Awaitable[Any]]
    ) -> Any:
        """Runs the action only once it is in the record."""
        address, agent = (interop.header(request.headers, name) for name in ("cf-connecting-ip", "user-agent"))
        parameters = parameters_of(None if action.endswith(("load", "blob")) else await _parameters(request))
        began = await self._send(
            env, "begin", Entry(partition, action, parameters, address, agent[:_AGENT_CHARACTERS], in_steps)
        )
        if not began.ok:
            raise SyncError(RETRY_LATER, "the action could not be recorded, so it was not run")
        number, response = int(await began.text()), await run()
        try:
            outcome = "ok" if response.ok else msgspec.json.decode(await response.clone().text())["message"]
            await self._send(env, "end", (number, outcome))
        except Exception as error:
            log_error("action.outcome_unrecorded", error, partition=partition, action=action)
        return response

    async def _send(self, env: Any, what: str, value: object) -> Any:
        return await self._objects.send(
            env, RECORDER, rpc.RECORD.call(_NOBODY, (what, msgspec.json.encode(value).decode()))
        )


async def _parameters(request: Any) -> object:
    length = web.declared_length(request.headers)
    if length and length <= RECORDED_BODY_BYTES:
        codec = msgspec.msgpack if web.media_type(request.headers) == rpc.MSGPACK else msgspec.json
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            return codec.decode((await request.clone().arrayBuffer()).to_bytes())
    return None


def hear(instance: Any, call: rpc.Call) -> Any:
    if instance.ctx._ctx.id.name != RECORDER:
        raise retry_later()
    record, (what, text) = ActionRecord(ObjectHost(instance.ctx._ctx)), rpc.RECORD.arguments_of(call)
    if what == "begin":
        return interop.respond_json(record.begin(msgspec.json.decode(text, type=Entry)))
    if what == "suspended":
        return interop.respond_json(record.suspended())
    if what == "end":
        record.end(*msgspec.json.decode(text, type=tuple[int, str]))
        return interop.respond_json(None)
    try:
        return interop.respond_json(record.listing(msgspec.json.decode(text, type=OfActions, strict=False)))
    except msgspec.ValidationError as error:
        raise invalid(f"the parameters are not valid: {error}") from None
