"""Checking the log, newest first: that it is whole, that pulls find it, and that each row is as it last says."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from durable.partition.admin.check.findings import FIX, Checking
from durable.partition.admin.check.stored_values import Examined, examine
from durable.partition.admin.log_reader import PAGE_COMMITS, LoggedCommit, RowChange, read_commits
from durable.partition.admin.row_set import RowSet
from durable.protocol.errors import SyncError
from durable.schema.table import Table
from durable.storage import checking
from durable.storage.commits import READ_COPIES

_BY_SQL = (
    "Devices hold what the log says. Put the row back in SQL as its history shows; "
    "or to keep it as it is, rotate the epoch, and this is listed until the commit is pruned or the row is written."
)
_RESET = "Rotate the epoch, so that devices bootstrap from the rows. This is listed until the commit is pruned."


class LogCheck:
    """It remembers the rows that later commits have changed."""

    def __init__(self, check_id: str, last_seq: int) -> None:
        self.id = check_id
        self._rows = RowSet()
        self._newest = last_seq
        self._oldest = last_seq + 1
        self._is_whole = True
        """Whether every commit so far could be read, and no migration has come after it."""

    @property
    def next_seq(self) -> int:
        return self._oldest - 1

    async def step(self, run: Checking) -> int | None:
        """Returns the commit at which to go on."""
        head, newest = run.reader.head, self.next_seq
        if not (seqs := range(newest, max(head.horizon, newest - PAGE_COMMITS), -1)):
            return None
        found = await read_commits(run.reader.read, seqs, run.memory)
        last: dict[tuple[str, str], RowChange] = {}
        is_whole = self._is_whole
        for seq, commit in found.items():
            if commit is None and seq > run.reader.head.horizon:
                run.report("log", None, None, f"commit {seq} is missing from the log, or cannot be read", _RESET)
            is_whole &= commit is not None and commit.entry.database_version == head.database_version
            for change in commit.rows() if commit and is_whole else ():
                last.setdefault(change.key, change)
        await self._check_index(run, list(filter(None, found.values())))
        await self._compare(run, [change for key, change in last.items() if key not in self._rows])
        for key in last:
            self._rows.add(key)
        self._oldest, self._is_whole = min(found), is_whole
        run.checked["commits"] += len(found)
        return self.next_seq

    async def check_known(self, run: Checking, table: Table[Any], rows: Sequence[Examined]) -> None:
        """While the log reaches back to the first commit, it has every row."""
        unknown = [
            row for row in rows if self._oldest == 1 and self._is_whole and (table.name, row.row_id) not in self._rows
        ]
        if unknown and await self._catch_up(run):
            for row in (row for row in unknown if (table.name, row.row_id) not in self._rows):
                remedy = "Devices that were syncing lack it. Delete it in SQL; or to keep it, rotate the epoch, "
                remedy += "and this is listed until the log is first pruned or the row is written."
                run.report("log", table.name, row.row_id, "no commit has written it", remedy)

    async def _check_index(self, run: Checking, commits: Sequence[LoggedCommit]) -> None:
        keys = [(*key, each.entry.frame.commit_seq) for each in commits for key in each.entry.scope_keys()]
        missing = list(chain.from_iterable(await run.reader.read(checking.unindexed(keys)))) if keys else []
        for table, variable, value, seq in missing:
            message = f"a pull of {variable} {value} does not find commit {seq}"
            run.report("log", table, None, message, f"{FIX} Then rotate the epoch, since devices may have missed it.")
        await run.fix(checking.index_commits(missing))

    async def _compare(self, run: Checking, changes: Sequence[RowChange]) -> None:
        schema, differing = run.app.schema, list[tuple[RowChange, str]]()
        for name, table in schema.tables.items():
            own = [each for each in changes if each.table == name and schema.serves(each.schema_version)]
            if not own:
                continue
            with run.memory.using(READ_COPIES * sum([each.size for each in own])):
                results = await run.reader.read(checking.by_id(run.reader.tables[name], (each.row_id for each in own)))
                rows = {row.row_id: row for row in (examine(table, each) for each in chain.from_iterable(results))}
                differing += ((each, how) for each in own if (how := _difference(table, each, rows.get(each.row_id))))
        if differing and await self._catch_up(run):
            for change, how in (each for each in differing if each[0].key not in self._rows):
                run.report("log", change.table, change.row_id, how, _BY_SQL)

    async def _catch_up(self, run: Checking) -> bool:
        """With the commits that were made up to the last read. Returns whether it could read them all."""
        last, used = run.reader.head.seq, run.memory.used
        while self._newest < last:
            seqs = range(self._newest + 1, min(last, self._newest + PAGE_COMMITS) + 1)
            for seq, commit in (await read_commits(run.reader.read, seqs, run.memory)).items():
                if commit is None:
                    return False
                for change in commit.rows():
                    self._rows.add(change.key)
                self._newest, run.memory.used = seq, used
        return True


def _difference(table: Table[Any], change: RowChange, row: Examined | None) -> str | None:
    try:
        logged = change.after(table)
    except SyncError:
        return f"its values in commit {change.seq} cannot be read"
    if row is None or logged is None:
        wrong = "deleted it, but it is there" if row else "wrote it, but it is gone" if logged else None
        return wrong and f"commit {change.seq} {wrong}"
    positions, stored = table.layout(change.schema_version).positions, row.values or logged
    names = [table.columns[at].name for at in positions if stored[at] != logged[at]]
    names += ["its version"] * (row.version != change.last.row_version)
    return f"it differs from commit {change.seq} in {', '.join(names)}" if names else None
