"""The Worker's side, and the object's, of bringing new schedules to partitions that sleep."""

from functools import partial
from typing import Any

from durable import rpc
from durable.app import App, hooks_of
from durable.app.schedules import digest_of
from durable.events import log_error
from durable.identity import Identity
from durable.partition.admin import overview
from durable.partition.admin.waker import WAKER, Waker
from durable.protocol.errors import retry_later
from durable.runtime import interop
from durable.runtime.d1 import databases_of
from durable.runtime.host import ObjectHost
from durable.runtime.object_client import ObjectClient

RETRY_MS = 10_000
_NOBODY = Identity("app", "schedules")


class Announcer:
    """Tells the waker of the schedules once in each isolate, beside a request."""

    def __init__(self, app: App, binding: str) -> None:
        self._schedules = hooks_of(app).schedules
        self._binding = binding
        self._next_at: float = 0

    def beside_request(self, env: object) -> None:
        if self._schedules and interop.now() >= self._next_at:
            self._next_at = interop.now() + RETRY_MS
            interop.outlast_request(self._announce(env))

    async def _announce(self, env: object) -> None:
        call = rpc.ANNOUNCE.call(_NOBODY, (digest_of(self._schedules.values()), self._binding))
        try:
            if (await ObjectClient(self._binding).send(env, WAKER, call)).ok:
                self._next_at = float("inf")
        except Exception as error:
            log_error("schedule.not_announced", error)


def waker_of(instance: Any) -> Waker:
    app, env = instance.app, instance.env
    digest = digest_of(schedules.values()) if (schedules := hooks_of(app).schedules) else ""

    async def wake(binding: str, partition: str, since: int) -> None:
        await ObjectClient(binding).ask(env, rpc.WAKE, Identity("app", partition), (digest, since))

    names = partial(overview.names, app.schema, databases_of(env, app.limits))
    return Waker(ObjectHost(instance.ctx._ctx), digest, names, wake)


def hear(instance: Any, call: rpc.Call) -> Any:
    if instance.ctx._ctx.id.name != WAKER or not waker_of(instance).announce(*rpc.ANNOUNCE.arguments_of(call)):
        raise retry_later()
    return interop.respond_json(None)
