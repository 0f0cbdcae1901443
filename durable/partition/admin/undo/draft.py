"""The rows as an undo would leave them, and what it keeps because others have changed it since."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from durable.app import App, hooks_of
from durable.app.writes import Write, unique_keys
from durable.partition.admin.undo.progress import Kept, digest
from durable.partition.admin.undo.steps import Reversal
from durable.partition.admin.undo.survey import WHOLE_ROW, Later, Survey
from durable.partition.rows.staged_state import StagedState
from durable.protocol.rows import Value, Values
from durable.schema.fields import Misfit
from durable.schema.table import Table
from durable.storage.earlier import Undone

Effect = Literal["restored", "brought_back", "removed"]


@dataclass
class DraftRow:
    """None stands for an absent row."""

    table: Table[Any]
    row_id: str
    now: Values | None
    wanted: Values | None
    version: int
    """The last that it is known to have had."""
    seqs: list[int] = field(default_factory=list)
    """The commits whose changes to it are reversed, newest first."""
    is_put_off: bool = False

    @property
    def effect(self) -> Effect:
        return "removed" if self.wanted is None else "restored" if self.now else "brought_back"


class Draft:
    """Takes reversals, newest first."""

    def __init__(self, app: App, survey: Survey, state: StagedState) -> None:
        self.rows: dict[tuple[str, str], DraftRow] = {}
        self.kept: dict[tuple[str, str], Kept] = {}
        self.skipped: set[int] = set()
        """Rows that an earlier step has put off."""
        self._version = app.schema.version
        self._hooks = hooks_of(app)
        self._survey = survey
        self._state = state

    @property
    def changing(self) -> list[DraftRow]:
        return [row for row in self.rows.values() if row.wanted != row.now]

    def keep(self, row: DraftRow, positions: Collection[int], reason: str) -> None:
        names = [row.table.columns[at].name for at in sorted(positions)]
        self.kept.setdefault((row.table.name, row.row_id), Kept(row.table.name, row.row_id, names, reason)).add(names)

    def put_off(self, row: DraftRow) -> None:
        row.wanted, row.is_put_off = row.now, True
        self.kept.pop((row.table.name, row.row_id), None)

    @property
    def rows_put_off(self) -> dict[int, int]:
        return {digest(key): row.seqs[0] for key, row in self.rows.items() if row.is_put_off}

    def undone(self) -> Undone:
        counts = []
        for key, row in self.rows.items():
            rules, kept = self._hooks.merges.get(key[0]), self.kept.get(key)
            counters = {row.table.columns[at].name for at in rules.counters} if rules else set()
            if (
                counters
                and not row.is_put_off
                and (kept is None or (kept.columns and counters.isdisjoint(kept.columns)))
            ):
                counts += [(seq, digest(key)) for seq in row.seqs]
        return Undone(sorted({seq for row in self.rows.values() for seq in row.seqs}), counts)

    def reverse(self, reversal: Reversal) -> None:
        table, change, before = reversal
        if (key := change.key) not in self.rows:
            stored = self._state.peek(table, change.row_id)
            values = stored.unpack().values if stored else None
            self.rows[key] = DraftRow(table, change.row_id, values, values, stored.version if stored else 0)
        row, after, later = self.rows[key], change.after(table), self._survey.changed_after(change)
        row.version = max(row.version, change.earlier.version if change.earlier else 0)
        row.seqs.append(change.seq)
        if before is None and after is not None and table.name not in self._hooks.audit_tables:
            self._remove(row, after, table.layout(change.schema_version).positions, later)
        elif before is not None and after is None:
            self._bring_back(row, tuple(before.values()), later)
        elif before is not None and after is not None:
            self._restore(
                row, before, after, later, table.name in self._hooks.merges and self._survey.is_counted_back(change)
            )

    def _remove(self, row: DraftRow, after: Values, positions: list[int], later: Mapping[int, Later]) -> None:
        if row.wanted is not None:
            differing = {at for at in positions if row.wanted[at] != after[at]}
            if changed := (differing | later.keys()) - self._given_by_server(row.table):
                return self.keep(row, [], _since("changed", changed, later))
        row.wanted = None
        self.kept.pop((row.table.name, row.row_id), None)
        return None

    def _bring_back(self, row: DraftRow, before: Values, later: Mapping[int, Later]) -> None:
        if row.wanted is None and WHOLE_ROW not in later:
            row.wanted = before
        elif row.wanted != before:
            self.keep(row, [], _since("made again" if row.wanted else "made again and deleted", [WHOLE_ROW], later))

    def _restore(
        self,
        row: DraftRow,
        before: Mapping[int, Value],
        after: Values,
        later: Mapping[int, Later],
        is_counted_back: bool,
    ) -> None:
        if (values := row.wanted) is None:
            return self.keep(row, [], _since("deleted", [WHOLE_ROW], later)) if before else None
        rules, wanted = self._hooks.merges.get(row.table.name), dict(before)
        changed = {at for at in before if at in later or WHOLE_ROW in later or values[at] != after[at]}
        for at in rules.counters & before.keys() if rules and WHOLE_ROW not in later else ():
            if is_counted_back:
                del wanted[at]
                changed.discard(at)
            elif rules and at in changed and None not in (before[at], after[at], values[at]):
                try:
                    wanted[at] = rules.counted(at, after[at], values[at], before[at])
                    changed.remove(at)
                except Misfit:
                    pass
        for at in wanted if rules else ():
            if rules and any(each in later or values[each] != after[each] for each in rules.groups.get(at, ())):
                changed.add(at)
        automatic = self._given_by_server(row.table)
        if in_the_way := {at for at in changed - automatic if values[at] != before[at]}:
            self.keep(row, in_the_way, _since("changed", [*in_the_way, *later], later))
        if not changed - automatic or wanted.keys() - changed - automatic:
            row.wanted = tuple([each if at in changed else wanted.get(at, each) for at, each in enumerate(values)])
        return None

    def _given_by_server(self, table: Table[Any]) -> set[int]:
        """The columns that change without anyone asking, so that they never stand in the way."""
        fill, inheriting = self._hooks.fills.get(table.name), self._hooks.inheriting.get(table.name, ())
        stamps = {at for at, role in fill.roles.items() if role.startswith("updated")} if fill else set()
        return stamps | {at for reference in inheriting for at in reference.inherited}

    def writes(self) -> Iterator[Write]:
        """A row that takes a unique key comes after the one that gives it up. In a ring, one is deleted first."""
        waiting = {id(row): row for row in self.changing}
        held = {
            (index, key): row for row in waiting.values() if row.now for index, key in unique_keys(row.table, row.now)
        }

        def let_go(row: DraftRow) -> None:
            for each in unique_keys(row.table, row.now) if row.now else ():
                held.pop(each, None)

        while waiting:
            ready = [
                row
                for row in waiting.values()
                if row.wanted is None or all(held.get(each, row) is row for each in unique_keys(row.table, row.wanted))
            ]
            if not ready:
                let_go(holder := next(iter(held.values())))
                yield self._write(holder, None)
            for row in ready:
                let_go(waiting.pop(id(row)))
                yield self._write(row, row.wanted)

    def _write(self, row: DraftRow, values: Values | None) -> Write:
        payload, layout = None if values is None else row.table.codec.encode(values), row.table.layout(self._version)
        return Write(row.table, row.row_id, None, payload, layout, values, by_server=True, restores=row.version)


def _since(what: str, positions: Collection[int], later: Mapping[int, Later]) -> str:
    by = next((later[at] for at in (*positions, WHOLE_ROW) if at in later), None)
    return f"it was {what} later, in {by}" if by else f"it was {what} later"
