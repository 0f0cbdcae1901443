"""Within step 3: the writes that follow from a commit's own, when it deletes or moves a row that others refer to."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from durable.app.operation import StagedWrite
from durable.app.references import Reference
from durable.app.registry import Registry
from durable.app.writes import Write
from durable.limits import Limits
from durable.partition.commit.costs import writes_cost
from durable.partition.rows.row_versions import RowVersions
from durable.partition.rows.staged_state import StagedState
from durable.protocol.rows import Value, Values
from durable.schema.table import Table
from durable.storage.rows import StoredRow


class Cascade:
    """Goes down one level of children at a time, with one read for each reference. Raises Reject past a limit."""

    def __init__(
        self, hooks: Registry, state: StagedState, versions: RowVersions, limits: Limits, version: int
    ) -> None:
        self._hooks = hooks
        self._state = state
        self._versions = versions
        self._limits = limits
        self._version = version
        self._rows = self._bytes = self._reads = 0

    async def writes(self, staged: Sequence[StagedWrite]) -> AsyncIterator[tuple[int, Write]]:
        """Each with the index of the operation that caused it. The caller is to add it to `staged` before the next."""
        done = 0
        while done < len(staged):
            level: dict[Table[Any], dict[str, StagedWrite]] = {}
            for write in staged[done:]:
                if write.table.name in self._hooks.cascading:
                    first = level.setdefault(write.table, {}).get(write.row_id, write)
                    level[write.table][write.row_id] = write._replace(old=first.old)
            done = len(staged)
            for table, parents in level.items():
                for reference in self._hooks.cascading[table.name]:
                    stored = await self._load_children(reference, list(parents.values()))
                    for parent in parents.values() if stored or self._state.overlay.of(reference.child).rows else ():
                        for following in self._follow(reference, parent, stored):
                            yield parent.op_index, following

    async def _load_children(self, reference: Reference, parents: Sequence[StagedWrite]) -> dict[Value, list[str]]:
        """Their ids by their parent's key, for the parents that are gone, or whose scopes have changed."""
        stored: dict[Value, list[str]] = {}
        child, limits, changed = (
            reference.child,
            self._limits,
            [each for each in parents if self._matters(reference, each)],
        )
        if not changed:
            return stored
        blamed, self._reads = changed[0].op_index, self._reads + 1
        if self._reads > limits.cascade_reads:
            raise reference.too_large(f"rows in more than {limits.cascade_reads} levels or tables", blamed)
        keys = [_key(reference, each) for each in changed]
        # Staged rows may hide some of the stored ones.
        most = limits.cascade_rows - self._rows + len(self._state.overlay.of(child).rows)
        rows = await self._state.cache.referring(child, reference.position, reference.index, keys, most + 1)
        if len(rows) > most:
            raise reference.too_large(f"more than {limits.cascade_rows} rows", blamed)
        self._bytes += sum([row.size for row in rows])
        if self._bytes > limits.replaced_bytes:
            raise reference.too_large(f"more than {limits.replaced_bytes} bytes of rows", blamed)
        await self._state.fill(child, [row.row_id for row in rows])
        if child.name in self._hooks.merges:
            await self._versions.load(child, [row.row_id for row in rows])
        for row_id in (row.row_id for row in rows):
            if row := self._state.peek(child, row_id):
                stored.setdefault(row.unpack().values[reference.position], []).append(row_id)
        return stored

    def _matters(self, reference: Reference, parent: StagedWrite) -> bool:
        now = self._state.peek(parent.table, parent.row_id)
        if parent.old is None or now is None:
            return parent.old is not None and reference.on_delete != "restrict"
        return any(parent.old.values[at] != now.values[at] for at in reference.inherited.values())

    def _follow(self, reference: Reference, parent: StagedWrite, stored: dict[Value, list[str]]) -> Iterator[Write]:
        child, key = reference.child, _key(reference, parent)
        staged = self._state.overlay.of(child).holding((reference.position,), (key,))
        for row_id in sorted({*stored.get(key, ()), *staged}):
            now, row = self._state.peek(parent.table, parent.row_id), self._state.peek(child, row_id)
            values = row.unpack().values if row else None
            if (
                values is None
                or values[reference.position] != key
                or (wanted := _wanted(reference, now, values)) == values
            ):
                continue
            self._rows += 1
            if self._rows > self._limits.cascade_rows:
                raise reference.too_large(f"more than {self._limits.cascade_rows} rows", parent.op_index)
            payload = None if wanted is None else child.codec.encode(wanted)
            write = Write(child, row_id, None, payload, child.layout(self._version), wanted, by_server=True)
            write.cascaded_by = reference.name
            self._state.cache.memory.use(writes_cost([write]))
            yield write


def _key(reference: Reference, parent: StagedWrite) -> Value:
    return reference.parent.columns[reference.parent.key_position].parse_key(parent.row_id)


def _wanted(reference: Reference, parent: StoredRow | None, values: Values) -> Values | None:
    """What is to become of a child."""
    if parent is not None:
        return reference.under(parent.values, values)
    if reference.on_delete == "set_null":
        return (*values[: reference.position], None, *values[reference.position + 1 :])
    return None if reference.on_delete == "cascade" else values
