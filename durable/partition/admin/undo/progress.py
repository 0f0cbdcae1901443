"""How far an undo has got. It follows from its steps' stored results, and the object's storage saves reading those.

A row whose change would break a constraint may fit once later steps have run. So it is put off whole, with all its
older changes, to a further pass through the commits. Only when a pass gains nothing are such changes given up: first
those of rows that one step sees whole, which brings the others' changes together.
"""

import hashlib
from typing import NamedTuple

import msgspec

from durable.partition.admin.undo.selection import Selection
from durable.partition.base.host import Host
from durable.settings import DAY_MS

MAX_PASSES, MAX_PUT_OFF = 10, 30_000
RESUMABLE_MS = DAY_MS
"""For so long after its last step, the commits of an unfinished undo are not pruned."""
_KEY = "undo"


class Position(NamedTuple):
    """The newest commit that may be left, and how many of its rows are done."""

    seq: int
    rows: int = 0


class Kept(msgspec.Struct):
    """A row that does not become as it was. With no `columns`, it stays whole, or stays deleted."""

    table: str
    row: str
    columns: list[str]
    reason: str

    def add(self, columns: list[str]) -> None:
        self.columns = list(dict.fromkeys([*self.columns, *columns])) if columns and self.columns else []


class Step(msgspec.Struct):
    """Stored with a step's result."""

    following: Position | None
    tables: dict[str, dict[str, int]]
    kept: list[Kept]
    kept_rows: int
    put_off: dict[int, int]
    skipped: list[int]
    """Rows that an earlier step has put off, and that this one has met again."""


class Progress(msgspec.Struct):
    """Rows go by their `digest`, each with the newest commit whose change to it is left."""

    selection: Selection
    position: Position | None
    stepped_at: int
    steps: int = 0
    refused: list[tuple[int, str]] = []
    """For each attempt at this step, the write that was rejected, and why."""
    passes: int = 0
    only: dict[int, int] | None = None
    """The rows of this pass, unless it is the first."""
    put_off: dict[int, int] = {}
    skipped: set[int] = set()
    spared: set[int] | None = None
    """In a pass that gives rows up, those that it puts off all the same."""
    tables: dict[str, dict[str, int]] = {}
    kept: list[Kept] = []
    kept_rows: int = 0
    first_seq: int | None = None
    last_seq: int | None = None

    def may_put_off(self, following: Position | None, key: tuple[str, str]) -> bool:
        has_room = self.passes < MAX_PASSES and len(self.put_off) < MAX_PUT_OFF
        has_more = following is not None or bool(self.put_off)
        return has_room and has_more and (self.spared is None or digest(key) in self.spared)

    def advance(self, seq: int, step: Step) -> None:
        self.position, self.steps, self.refused = step.following, self.steps + 1, []
        self.put_off, self.skipped = self.put_off | step.put_off, self.skipped | set(step.skipped)
        if self.position is None and self.put_off:
            is_stuck, is_all = self.put_off == self.only, len(self.skipped) == len(self.put_off)
            self.spared = (set() if is_all else self.skipped) if is_stuck else None
            self.passes, self.skipped = self.passes + 1, set()
            self.position, self.only, self.put_off = Position(max(self.put_off.values())), self.put_off, {}
        listed = {(each.table, each.row): each for each in self.kept}
        for each in step.kept:
            listed.setdefault((each.table, each.row), each).add(each.columns)
        self.kept_rows += step.kept_rows - len(step.kept) + len(listed) - len(self.kept)
        self.kept = list(listed.values())
        if seq:
            self.first_seq, self.last_seq = self.first_seq or seq, seq
        for table, counts in step.tables.items():
            totals = self.tables.setdefault(table, {})
            totals |= {effect: totals.get(effect, 0) + count for effect, count in counts.items()}


def digest(key: tuple[str, str]) -> int:
    """Stands for a table's row. Earlier values hold it too, so it must not change."""
    return int.from_bytes(hashlib.blake2b("\0".join(key).encode(), digest_size=8).digest()) >> 1


def load(host: Host) -> Progress | None:
    return msgspec.json.decode(host.load(_KEY) or b"null", type=Progress | None)


def save(host: Host, progress: Progress | None) -> None:
    host.store(_KEY, msgspec.json.encode(progress) if progress else None)


def unfinished(host: Host) -> Progress | None:
    found = load(host)
    return found if found and found.position and host.now() - found.stepped_at < RESUMABLE_MS else None
