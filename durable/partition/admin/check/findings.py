"""What a check finds, and what each step of it works with."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from durable.app import App
from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.memory.reservation import WorkMemory
from durable.storage.bucket import Bucket
from durable.storage.database import Statement

LISTED_FAULTS = 200
"""For one call. The rest are only counted."""
FIX = "Run the check with --fix."

Kind = Literal["type", "invariant", "reference", "log", "search", "blob", "size"]


class Fault(msgspec.Struct):
    """One thing that is wrong."""

    kind: Kind
    table: str | None
    row: str | None
    message: str
    remedy: str
    fixed: bool = False


@dataclass
class Checking:
    """One call of a check. If it `fixes`, it corrects what is derived."""

    app: App
    reader: PinnedReader
    bucket: Bucket
    partition: str
    memory: WorkMemory
    fixes: bool
    names: set[str]
    """Of the database's tables and indexes."""
    faults: list[Fault] = field(default_factory=list)
    unlisted: int = 0
    checked: Counter[str] = field(default_factory=Counter)

    def report(self, kind: Kind, table: str | None, row: str | None, message: str, remedy: str = FIX) -> None:
        if len(self.faults) < LISTED_FAULTS:
            self.faults.append(Fault(kind, table, row, message, remedy, self.fixes and remedy.startswith(FIX)))
        elif not self.fixes or not remedy.startswith(FIX):
            self.unlisted += 1

    async def fix(self, statements: Sequence[Statement]) -> None:
        if self.fixes and statements:
            await self.reader.write_unfenced(statements)
