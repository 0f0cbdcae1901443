"""The admin API's short actions on a running partition."""

from collections.abc import Awaitable, Callable
from typing import Annotated, NamedTuple

import msgspec

from durable.limits import MAX_KEY_BYTES
from durable.partition.admin.direct_reader import DirectReader, no_such_partition
from durable.partition.base.suspensions import Suspensions
from durable.partition.jobs.recount import Recount
from durable.partition.usage.quotas import Quotas
from durable.settings import Quota

STEPS_PER_CALL = 10


class Retry(msgspec.Struct, forbid_unknown_fields=True):
    """Names a reaction to try again."""

    seq: int
    key: str


class Revoke(msgspec.Struct, forbid_unknown_fields=True):
    """Names an actor whose leases end."""

    actor: str


class Suspend(msgspec.Struct, forbid_unknown_fields=True):
    """Names an actor, or with none the whole partition."""

    actor: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_KEY_BYTES)] | None = None


class SetQuota(msgspec.Struct, forbid_unknown_fields=True):
    """The partition's own quota, or None for the app's."""

    quota: Quota | None


class Controls(NamedTuple):
    """None of them brings the partition into being."""

    reader: DirectReader
    recounter: Recount
    quotas: Quotas
    suspensions: Suspensions
    retry_reaction: Callable[[int, str], Awaitable[bool]]
    revoke_actor: Callable[[str], Awaitable[int]]
    prune_some: Callable[[], Awaitable[bool]]
    rotate_epoch: Callable[[], Awaitable[str]]
    replace_quota: Callable[[Quota | None], None]
    shut_out: Callable[[str | None], Awaitable[None]]

    async def set_quota(self, asked: SetQuota) -> object:
        await self.reader.read([])
        self.replace_quota(asked.quota)
        return {"quota": self.quotas.current}

    async def recount(self) -> object:
        await self.reader.read([])
        return {"done": await self.recounter.run(STEPS_PER_CALL)}

    async def retry(self, asked: Retry) -> object:
        await self.reader.read([])
        return {"retried": 0 < asked.seq < 2**53 and await self.retry_reaction(asked.seq, asked.key)}

    async def revoke(self, asked: Revoke) -> object:
        await self.reader.read([])
        return {"leases": await self.revoke_actor(asked.actor)}

    async def prune(self) -> object:
        await self.reader.read([])
        for _ in range(STEPS_PER_CALL):
            if not (more := await self.prune_some()):
                break
        return {"done": not more, "horizon": (await self.reader.read([]))[0].horizon}

    async def rotate(self) -> object:
        await self.reader.read([])
        return {"epoch": await self.rotate_epoch()}

    async def suspend(self, asked: Suspend) -> object:
        """Once it has answered, no further commit of theirs lands."""
        if not await self.reader.exists():
            raise no_such_partition()
        changed = self.suspensions.set(asked.actor, is_suspended=True)
        await self.shut_out(asked.actor)
        return {"changed": changed, "suspended": self.suspensions.current}

    async def resume(self, asked: Suspend) -> object:
        changed = self.suspensions.set(asked.actor, is_suspended=False)
        if not changed and not await self.reader.exists():
            raise no_such_partition()
        return {"changed": changed, "suspended": self.suspensions.current}
