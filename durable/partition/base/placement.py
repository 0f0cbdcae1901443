"""Which of the app's D1 databases holds a partition."""

import asyncio
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from durable.errors import Unavailable
from durable.partition.base.host import Databases, Host
from durable.schema.schema import Schema
from durable.storage import head, transfer
from durable.storage.database import Database, Record, Statement
from durable.storage.store import Store

_KEY = "database"


class Placement:
    """The partition's database. It is chosen at first contact, and kept in the object's storage.

    An object that has no such record asks every database first, so losing the record loses no partition.
    """

    def __init__(self, databases: Databases, schema: Schema, partition: str, host: Host) -> None:
        self._schema = schema
        self.databases = databases
        self.partition = partition
        self._host = host
        self.name = (host.load(_KEY) or b"").decode()
        """The binding, once it is known."""
        self.on_unfinished_move: Callable[[], None] = lambda: None
        self._switched: asyncio.Event | None = None

    async def batch(self, statements: Sequence[Statement]) -> list[list[Record]]:
        if not self.name:
            found = await self.find() if len(self.databases.bound) > 1 else None
            self.settle(self.name or found or self.choose())
        return await self._database(self.name).batch(statements)

    async def find(self) -> str | None:
        """The binding, without placing a partition that is nowhere yet."""
        return self.name or (await self._holder())[0]

    async def _holder(self) -> tuple[str | None, transfer.State | None]:
        """A move's target holds the partition from when the source has given it up."""
        states = {name: state for name in self.databases.bound if (state := await self._state(name))}
        holders = [name for name, state in states.items() if state.lock != transfer.MOVED]
        if len(holders) > 1:
            raise Unavailable(f"the partition is in both {holders[0]} and {holders[1]}; import it into one of them")
        holders += (name for name, state in states.items() if state.step == transfer.RECEIVING)
        return (holders[0], states[holders[0]]) if holders else (None, None)

    async def _state(self, name: str) -> transfer.State | None:
        (found,) = await Store(self._database(name), self._schema, self.partition).run([transfer.STATE])
        return transfer.State(*found[0]) if found else None

    @contextmanager
    def switching(self) -> Iterator[None]:
        """For a move's last step. Calls that meet its lock wait for it."""
        self._switched = asyncio.Event()
        try:
            yield
        finally:
            self._switched.set()
            self._switched = None

    async def follow(self) -> bool:
        """For a call that has met a move's lock. Returns whether the partition serves, here or in another database."""
        if self._switched:
            await self._switched.wait()
        name: str | None = self.name
        state = await self._state(self.name)
        if state and state.lock == transfer.MOVED:
            name, state = await self._holder()
        if name and state and state.lock is None:
            self.settle(name)
            return True
        if state:
            self.on_unfinished_move()
        return False

    async def owner_of(self, epoch: str) -> str | None:
        """The other partition, in any database, whose current epoch this is."""
        for database in self.databases.bound.values():
            (found,) = await Store(database, self._schema, self.partition).run([head.owner_of(epoch)])
            if found:
                return str(found[0][0])
        return None

    def choose(self) -> str:
        return max(self.databases.open, key=lambda name: hashlib.sha256(f"{name}/{self.partition}".encode()).digest())

    def settle(self, name: str) -> None:
        if name != self.name:
            self._host.store(_KEY, name.encode() or None)
            self.name = name

    def _database(self, name: str) -> Database:
        if name not in self.databases.bound:
            raise Unavailable(f"the partition is in the database {name}, which SYNC_DATABASES does not list")
        return self.databases.bound[name]
