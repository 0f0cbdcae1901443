"""Importing and deleting a partition, in bounded steps that the caller repeats. D1 records how far each has got."""

from collections.abc import Callable
from typing import Any

import msgspec

from durable.app import App
from durable.partition.admin.shelf import conflict
from durable.partition.epochs import new_epoch
from durable.partition.host import Host
from durable.partition.placement import Placement
from durable.partition.proposal import examine_row
from durable.protocol.errors import invalid
from durable.storage import blobs, transfer
from durable.storage import bucket as keys
from durable.storage.bucket import Bucket
from durable.storage.database import Refused, Statement, Superseded
from durable.storage.rows import ROW_OVERHEAD_BYTES, StoredRow, weight
from durable.storage.store import Store
from durable.storage.transfer import DELETING, ERASING, MOVED, State

OBJECTS_PER_STEP = 1000


class Begin(msgspec.Struct):
    id: str
    """Names the file, so that only the same one resumes."""
    database: str | None = None


class Chunk(msgspec.Struct):
    lock: str
    step: int
    rows: list[tuple[str, int, dict[str, Any]]] = []
    """Each one's table, version and values."""
    records: dict[str, list[dict[str, Any]]] = {}


class Finish(msgspec.Struct):
    lock: str
    step: int
    seq: int
    epoch: str
    after: str = ""


class Importer:
    def __init__(self, app: App, host: Host, name: str, placement: Placement, bucket: Bucket) -> None:
        self.on_lock: Callable[[bool], None] = lambda deleting: None
        self._app = app
        self._host = host
        self._name = name
        self._placement = placement
        self._bucket = bucket
        self._erase_rows = transfer.ERASE_ROWS
        self._stores = {
            binding: Store(database, app.schema, name, host.name)
            for binding, database in placement.databases.bound.items()
        }

    async def begin(self, asked: Begin) -> object:
        """Locks the partition, and erases some of its old data. Call it until `step` is 0 or more."""
        target = asked.database or await self._placement.find() or self._placement.choose()
        if target not in self._stores:
            raise invalid(f"there is no database {target}; the server has {', '.join(self._stores)}")
        await self._stores[target].check_schema()
        lock, states = f"import:{target}:{asked.id}", await self._states()
        others = [name for name, state in states.items() if name != target and state and state.lock != MOVED]
        await self._lock(lock, [*others, target], states)
        self._placement.settle(target)
        for name in others:
            if not await self._erase(name, lock):
                return {"lock": lock, "step": ERASING}
            await self._stores[name].run([transfer.step(lock, ERASING, ERASING), transfer.LEAVE])
        step = states[target].step  # type: ignore[union-attr]
        if step == ERASING and await self._erase(target, lock):
            await self._stores[target].run([transfer.step(lock, ERASING, step := 0)])
        return {"lock": lock, "step": step}

    async def load(self, chunk: Chunk) -> object:
        store, rows = await self._target(), dict[str, list[StoredRow]]()
        for table, version, values in chunk.rows:
            rows.setdefault(table, []).append(self._row(table, version, values))
        if not chunk.records.keys() <= transfer.KEPT.keys() or chunk.step < 0:
            raise invalid("the chunk has an unknown kind of record, or no step")
        size = sum(weight(row) for part in rows.values() for row in part)
        statements = [transfer.step(chunk.lock, chunk.step, chunk.step + 1, len(chunk.rows), size)]
        for name, part in rows.items():
            sql = store.tables[name]
            statements += sql.upsert(part) + (sql.reindex([row.row_id for row in part]) if sql.table.search else [])
        for kind, records in chunk.records.items():
            statements += transfer.insert_kept(transfer.KEPT[kind], records)
        try:
            await store.run(statements)
        except Superseded:
            state = await self._state(store)
            if state is None or state.lock != chunk.lock or (state.step or 0) <= chunk.step:
                raise conflict("another import or a delete has taken over the partition") from None
        except Refused as refusal:
            raise conflict(f"the database refused the data: {refusal}") from None
        return {}

    async def finish(self, asked: Finish) -> object:
        """Hands each blob in R2 to the sweep, since the old rows may have been all that kept it. Then unlocks."""
        store, now = await self._target(), self._host.now()
        state, epoch = await self._state(store), new_epoch(self._name, asked.epoch)
        if state is not None and (state.lock, state.epoch) == (None, epoch):
            return {"next": None}
        if state is None or (state.lock, state.step) != (asked.lock, asked.step) or asked.step < 0 or not asked.epoch:
            raise conflict("another import or a delete has taken over the partition")
        prefix = keys.blob_key(self._name, "")
        listed, more = await self._bucket.first_keys(prefix, OBJECTS_PER_STEP, asked.after)
        statements = [
            transfer.step(asked.lock, asked.step, asked.step),
            *blobs.touch((key.removeprefix(prefix) for key in listed), state.epoch, now),
        ]
        await store.run(statements if more else [*statements, transfer.unlock(epoch, asked.seq, now)])
        return {"next": (listed[-1] if listed else asked.after) if more else None}

    async def delete(self) -> object:
        """Erases some more, from every database that has held the partition. Call it until `done`."""
        states = await self._states()
        held = [name for name, state in states.items() if state]
        if held:
            await self._lock(DELETING, held, states)
        if not all([await self._erase(name, DELETING) for name in held]):
            return {"done": False}
        listed, more = await self._bucket.first_keys(keys.prefix(self._name), OBJECTS_PER_STEP)
        if not held and any((await self._states()).values()):
            return {"done": False}  # A client has just created it, so it must be locked like any other.
        if listed:
            await self._bucket.delete(listed)
        if not more:
            await self._host.erase()  # First, so that no alarm finds the partition gone and creates it.
            for name in held:
                await self._stores[name].run([transfer.step(DELETING, ERASING, ERASING), transfer.REMOVE])
        return {"done": not more}

    def _row(self, name: str, version: int, given: dict[str, Any]) -> StoredRow:
        table = self._app.schema.tables.get(name)
        if table is None or version < 1 or not given.keys() <= table.positions.keys():
            raise invalid("a row has an unknown table or column, or no version")
        values = tuple(given.get(column.name) for column in table.columns)
        row_id, size = examine_row(table, values, self._app.schema)
        return StoredRow(row_id, version, values, size + ROW_OVERHEAD_BYTES)

    async def _target(self) -> Store:
        name = await self._placement.find()
        if name not in self._stores:
            raise conflict("no import of this partition has begun")
        return self._stores[name]

    async def _state(self, store: Store) -> State | None:
        (found,) = await store.run([transfer.STATE])
        return State(*found[0]) if found else None

    async def _states(self) -> dict[str, State | None]:
        return {name: await self._state(store) for name, store in self._stores.items()}

    async def _lock(self, lock: str, names: list[str], states: dict[str, State | None]) -> None:
        unlocked = [name for name in names if (state := states[name]) is None or state.lock != lock]
        for name in unlocked:
            await self._check_references(self._stores[name], deleting=lock == DELETING)
        for name in unlocked:
            statements = transfer.lock(lock, states[name], self._host.token(), self._host.now())
            *_, found = await self._stores[name].run(statements)
            states[name] = state = State(*found[0]) if found else None
            if state is None or state.lock != lock:
                raise Superseded("the partition changed as it was being locked")
        self.on_lock(lock == DELETING)

    async def _check_references(self, store: Store, *, deleting: bool) -> None:
        """The app's own rows would either stop the erasing halfway, or be erased with no backup to bring them back."""
        (tables,) = await store.run([transfer.REFERRING_TABLES])
        for (table,) in tables:
            (found,) = await store.run([transfer.foreign_keys(table)])
            for parent, column, on_delete in found:
                synced = any(parent.lower() == name.lower() for name in self._app.schema.tables)
                follows = deleting and on_delete == "CASCADE"
                if synced and not follows and any(await store.run([transfer.any_row(table, column)])):
                    raise conflict(
                        f"nothing was changed: rows of your own table {table!r} refer to this partition's rows in "
                        f"{parent!r}; move them aside first"
                    )

    async def _erase(self, name: str, lock: str) -> bool:
        """Whether nothing is left."""
        store, most = self._stores[name], self._erase_rows
        (tables,) = await store.run([transfer.TABLES])
        erasers = transfer.erasers(tables, None if lock == DELETING else self._app.schema.tables, most)
        counted: list[Statement] = [each for eraser in erasers for each in (eraser, transfer.CHANGES)]
        self._erase_rows = max(most // 4, 1)  # Stays if this fails, as it may when the rows are very large.
        results = await store.run([transfer.step(lock, ERASING, ERASING), *counted])
        self._erase_rows = min(most * 2, transfer.ERASE_ROWS)
        return all(found[0][0] < most for found in results[2::2])
