"""Reading the log from an undo's start on, to learn which commits it takes, and what others have changed since."""

from array import array
from bisect import bisect_right
from collections import Counter
from typing import NamedTuple

from durable.partition.admin.direct_reader import conflict
from durable.partition.admin.log_reader import PAGE_COMMITS, LoggedCommit, Read, RowChange, read_commits
from durable.partition.admin.row_set import SET_BYTES, RowSet
from durable.partition.admin.undo.progress import digest
from durable.partition.admin.undo.selection import Selection
from durable.partition.memory.reservation import WorkMemory
from durable.schema.schema import Schema
from durable.storage.earlier import WHOLE_PAYLOAD, Undone

MAX_COMMITS = 500_000
MAX_CONTESTED_ROWS = 20_000
"""Those that both the undo's commits and later ones have changed."""
NAMED_ACTORS = 20
WHOLE_ROW = -1
"""Stands for a column where a row was inserted or deleted, or what changed in it is not known."""
_CONTESTED_BYTES, _SEQ_BYTES = 450, 8


class Later(NamedTuple):
    """A commit that is to stay."""

    seq: int
    actor: str

    def __str__(self) -> str:
        return f"commit {self.seq} by {self.actor}"


class Survey:
    """It is a cache: all of it follows from the log."""

    def __init__(self, schema: Schema, selection: Selection) -> None:
        self.selection = selection
        self.reached = selection.after
        self.actors = Counter[str]()
        self.writes = 0
        self.times: tuple[int, int] | None = None
        self.unusable = (0, "")
        """The last of its commits that cannot be reversed, and why."""
        self._schema = schema
        self._seqs = array("q")
        self._rows = RowSet()
        self._contested: dict[tuple[str, str], dict[int, Later]] = {}
        self._undos: dict[int, Undone] = {}
        self._undone: tuple[set[int], set[tuple[int, int]]] | None = None

    @property
    def commits(self) -> int:
        return len(self._seqs)

    @property
    def memory_bytes(self) -> int:
        seqs = len(self._seqs) + 20 * sum([len(each.seqs) + len(each.counts) for each in self._undos.values()])
        return SET_BYTES + _CONTESTED_BYTES * len(self._contested) + _SEQ_BYTES * seqs

    def take_over(self, new: Selection) -> bool:
        """Goes on for another selection, if that agrees with all that has been read."""
        old = self.selection
        is_same = (old.epoch, old.after, old.asked.actor) == (new.epoch, new.after, new.asked.actor)
        if is_same := is_same and min(old.through, self.reached) == min(new.through, self.reached):
            self.selection = new
        return is_same

    async def read_on(self, read: Read, last: int, memory: WorkMemory) -> None:
        """One page further, and at most to that commit."""
        used = memory.used
        seqs = range(self.reached + 1, min(last, self.reached + PAGE_COMMITS) + 1)
        for seq, commit in (await read_commits(read, seqs, memory)).items():
            if seq == self.reached + 1:
                self._note(readable(seq, commit))
                self.reached = seq
        memory.used = used

    def newest_first(self, through: int) -> list[int]:
        """A page of its commits."""
        end = bisect_right(self._seqs, through)
        return list(reversed(self._seqs[max(end - PAGE_COMMITS, 0) : end]))

    def changed_after(self, change: RowChange) -> dict[int, Later]:
        """By column."""
        found = self._contested.get(change.key, {})
        return {at: each for at, each in found.items() if each.seq > change.seq and not self.is_undone(each.seq)}

    def is_undone(self, seq: int) -> bool:
        """By an undo that has not been undone in its turn."""
        return seq in self._net_undone()[0]

    def is_counted_back(self, change: RowChange) -> bool:
        """The same for one row's counters, which must not be reversed twice."""
        return (change.seq, digest(change.key)) in self._net_undone()[1]

    def _net_undone(self) -> tuple[set[int], set[tuple[int, int]]]:
        if self._undone is None:
            seqs, counts = self._undone = set[int](), set[tuple[int, int]]()
            for own, undone in reversed(self._undos.items()):
                seqs.update(() if own in seqs else undone.seqs)
                counts.update([each for each in undone.counts if (own, each[1]) not in counts])
        return self._undone

    def _note(self, commit: LoggedCommit) -> None:
        frame, selection = commit.entry.frame, self.selection
        if frame.commit_seq <= selection.through and selection.asked.actor in (None, frame.actor_id):
            self._take(commit)
        elif commit.earlier and commit.earlier.undoes:
            self._undos[frame.commit_seq], self._undone = commit.earlier.undoes, None
        else:
            later = Later(frame.commit_seq, frame.actor_id)
            for change in (each for each in commit.rows() if each.key in self._rows):
                self._contested.setdefault(change.key, {}).update(dict.fromkeys(self._columns(change), later))
        if len(self._contested) > MAX_CONTESTED_ROWS:
            raise conflict(
                f"others have changed more than {MAX_CONTESTED_ROWS} of these rows since; undo fewer commits"
            )
        if len(self._seqs) > MAX_COMMITS:
            raise conflict(f"one undo takes at most {MAX_COMMITS} commits; undo the later ones first")

    def _take(self, commit: LoggedCommit) -> None:
        frame, version = commit.entry.frame, commit.entry.schema_version
        if commit.earlier is None:
            self.unusable = frame.commit_seq, "the code that ran kept no earlier values"
        elif not self._schema.serves(version):
            self.unusable = frame.commit_seq, "the rows are of a schema version that is not served"
        self._seqs.append(frame.commit_seq)
        self.times = self.times[0] if self.times else frame.created_at_ms, frame.created_at_ms
        if frame.actor_id in self.actors or len(self.actors) < NAMED_ACTORS:
            self.actors[frame.actor_id] += 1
        for change in commit.rows():
            self._rows.add(change.key)
            self.writes += 1

    def _columns(self, change: RowChange) -> list[int]:
        table, row = self._schema.table(change.table, change.schema_version), change.earlier
        if row is None or change.last.row is None or table is None or not self._schema.serves(change.schema_version):
            return [WHOLE_ROW]
        positions = table.layout(change.schema_version).positions
        return [positions[at] for at in (*row.values, *dict(row.copied)) if at != WHOLE_PAYLOAD]


def readable(seq: int, commit: LoggedCommit | None) -> LoggedCommit:
    if commit is None:
        raise conflict(f"commit {seq} has been pruned, or is damaged, so only those after {seq} can be undone")
    return commit
