"""Before step 2: decoding a group's commits, and listing what their staging will ask of D1."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from durable.app import App, hooks_of
from durable.app.writes import Write, examine, unique_keys
from durable.partition.commit.origins import Origins
from durable.partition.commit.queued import QueuedCommit
from durable.partition.rows.read_ahead import Rows
from durable.partition.rows.read_cache import ReadCache, RowKey
from durable.partition.rows.row_versions import RowVersions
from durable.protocol.rows import Values
from durable.protocol.verdict import Verdict
from durable.schema.table import Index, Table
from durable.storage.versions import Ask


class Needs:
    """The rows named, who holds the unique keys written, and whether the blobs referred to are being deleted."""

    def __init__(self) -> None:
        self.named: dict[Table[Any], dict[str, None]] = {}
        self.claimed: dict[tuple[Table[Any], Index], dict[Values, None]] = {}
        self.attached: dict[str, None] = {}

    def add(self, write: Write, known: ReadCache | None = None) -> None:
        table = write.table
        if known is None or (table.name, write.row_id) not in known.rows:
            self.named.setdefault(table, {})[write.row_id] = None
        if not (table.unique_indexes or table.blob_positions) or (pushed := write.values) is None:
            return
        values = write.layout.widen(pushed)
        for blob in table.blobs_of(values) if table.blob_positions else ():
            if known is None or blob not in known.doomed:
                self.attached[blob] = None
        for index, key in unique_keys(table, values):
            if known is None or (index.name, key) not in known.holders:
                self.claimed.setdefault((table, index), {})[key] = None

    def name(self, rows: Iterable[tuple[Table[Any], str]]) -> None:
        for table, row_id in rows:
            self.named.setdefault(table, {})[row_id] = None

    @property
    def rows(self) -> int:
        return sum(map(len, self.named.values()))


class GroupPlan:
    """What is known of a group before anything is read."""

    def __init__(self, app: App, commits: Sequence[QueuedCommit]) -> None:
        self.proposals: dict[QueuedCommit, list[Write] | Verdict] = {}
        """Each commit's writes, or the verdict on one that could never be applied. In the queue's order."""
        self.needs = Needs()
        self.asks: dict[Ask, None] = {}
        """For the versions of the rows that merge."""
        self.upcoming: dict[Hashable, Rows] = {}
        self._versioned: list[tuple[Origins, RowKey, int]] = []
        hooks = hooks_of(app)
        for queued in commits:
            version, origins = queued.push.schema_version, queued.push.origins
            proposal = self.proposals[queued] = queued.refusal or examine(
                queued.commit, app.schema, version, app.limits
            )
            rows, writes = self.upcoming.setdefault(queued, []), proposal if isinstance(proposal, list) else []
            if origins:
                origins.add_bases(queued.key[1], writes)
            for at, write in enumerate(writes):
                self.needs.add(write)
                if write.table.name in hooks.merges:
                    ask = origins.ask(queued.key[1], at, write) if origins and write.payload is not None else None
                    self.asks[ask or Ask(write.table.name, write.row_id)] = None
                    if origins and write.base_version is not None:
                        self._versioned.append((origins, (write.table.name, write.row_id), write.base_version))
                if hooks.inheriting:
                    self.needs.name(hooks.scope_parents(write))
                if write.decoded:
                    rows.append((write.table, write.layout.widen(write.decoded)))

    def note_stale_writes(self, versions: RowVersions) -> None:
        for origins, key, base in self._versioned:
            later = {each.version: each.seq for each in versions.of(key) if each.version > base}
            # If the next version's record has been pruned, the client may have any of them.
            origins.has_stale_write |= bool(later) and later.get(max(base, 0) + 1, 0) <= origins.cursor
