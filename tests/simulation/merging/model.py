"""What each device meant by a write, and whether a verdict has honoured that. It shares no code with the server."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from simulation.chance import require

LOSSES = (
    "object.evicted_at_await",
    "object.overlapped",
    "d1.late.evicted",
    "d1.after.evicted",
    "object.hibernated_early",
)
"""After these, the server may have lost what it knew of a device's last pulls."""
GROUPS = (("name",), ("bin",), ("start", "end"))


class Values(NamedTuple):
    id: str
    project: str
    name: str = "a"
    bin: str = "a"
    start: str = "a"
    end: str = "a"
    stock: int = 10


@dataclass(eq=False)
class Edit:
    """From the row that its user saw to the one that it wanted. None where there is no row."""

    label: str
    kind: str
    """python, versioned or unversioned."""
    seen: Values | None
    wanted: Values | None
    over: "Edit | None" = None
    """The device's pending edit that the seen row was the result of."""
    is_blurred: bool = False
    """It has no version, and rows have come since it was made."""
    is_parted: bool = False
    """It has been sent without the edit that it was made over."""
    is_old: bool = False
    """It was made over a row from before a restore."""
    is_doubtful: bool = False
    """It was made or sent after a rejection or a failed push, before its device was idle."""
    was_ever_doubtful: bool = False

    def __post_init__(self):
        self.row_id = (self.seen or self.wanted).id

    def __repr__(self):
        flags = [name for name in ("is_blurred", "is_parted", "is_old", "is_doubtful") if getattr(self, name)]
        return f"<{self.label} {self.kind} {self.seen and self.seen[:]} -> {self.wanted and self.wanted[:]} {flags}>"


def _part(values, group):
    return [getattr(values, name) for name in group]


class Intents:
    """One partition's history, as its devices meant it."""

    def __init__(self, chance):
        self.tick = 0
        self.edits = {}
        """By commit id."""
        self.rows = {}
        self.verdicts = {}
        """Each edit's code, which is None if it was applied."""
        self.ever = defaultdict(set)
        """The same with those that a restore has undone."""
        self.last_writer_wins = False
        self.last_request_at = 0
        self._earlier = defaultdict(set)
        """The values that each row has had, or that an applied write has pushed."""
        self._undone = set()
        self._reused = set()
        """The ids that have been inserted twice. An edit may then have been made over another row."""
        self._chance = chance

    def arrived(self, intents):
        self.last_request_at = self._chance.loop.now
        return self.tick

    def stored(self, commit_id, code, row):
        """`row` is what the log has for an applied commit."""
        edit = self.edits[commit_id]
        require(edit not in self.verdicts, "exactly once", edit, "has two verdicts")
        before = self.rows.get(edit.row_id)
        self._chance.count(f"merge.{edit.kind}.{code or 'applied'}", edit, before and before[:], "=>", row and row[:])
        after = before if code else row
        if (edit.seen is None or before is None) and self._earlier[edit.row_id]:
            self._reused.add(edit.row_id)
        faults = [self._fault(edit, seen, before, code, after) for seen in self._starting_points(edit)]
        require(not all(faults), "intent", faults[0], "for", edit, "which met", before, "and got", code or after)
        if not code and before and edit.seen and row and row != edit.wanted:
            self._chance.tally[f"merge.{edit.kind}.kept_both"] += 1
        self._earlier[edit.row_id] |= {each for each in (row, edit.wanted) if each and not code}
        self.verdicts[edit] = code
        self.ever[edit].add(code)
        self.rows = {key: each for key, each in (self.rows | {edit.row_id: after}).items() if each}

    def snapshot(self):
        rows, verdicts = self.rows, dict(self.verdicts)

        def restore():
            self._undone |= self.verdicts.keys() - verdicts.keys()
            self.rows, self.verdicts = rows, dict(verdicts)
            for edit in self.edits.values():
                edit.is_old = True

        return restore

    def _starting_points(self, edit):
        """Syncular's client sends whole rows. So a write can bring along those of its own that came to nothing."""
        yield edit.seen
        is_parted = edit.is_parted
        while is_parted and (edit := edit.over) and self.verdicts.get(edit, "undone"):
            self._chance.tally["limit.over_a_rejected_edit"] += 1
            yield edit.seen

    def _fault(self, edit, seen, before, code, after):
        """None if the verdict is right for an edit that started from `seen`."""
        wanted = edit.wanted
        if wanted is None:
            return "a delete did not delete" if code or after else None
        if seen is None:
            return self._fault_of_insert(edit, before, code, after)
        if before is None:
            return None if code == "sync.row_missing" or self._may_come_back(edit) else "a deleted row came back"
        if edit.row_id in self._reused and (
            code or edit.over or edit.is_blurred or self._has_occurred("merge.time_passed")
        ):
            return None
        if edit.is_old and edit.kind != "python" and self._follows_an_undone_edit(edit):
            return None
        changed = [group for group in GROUPS if _part(wanted, group) != _part(seen, group)]
        clashes = [group for group in changed if _part(before, group) not in (_part(seen, group), _part(wanted, group))]
        stock = before.stock + wanted.stock - seen.stock
        if code == "sync.version_conflict":
            has_cause = (clashes and not self.last_writer_wins) or self._may_be_unknown(edit, seen)
            return None if has_cause else "a conflict had no cause"
        if code:
            return None if code == "stock.negative" and stock < 0 else "a rejection had no cause"
        if after.stock == before.stock != stock and self._is_coincidence(edit, seen):
            self._chance.tally["limit.count_looked_unchanged"] += 1
        elif after.stock != stock or stock < 0:
            return "the counter is not the sum of its accepted changes"
        is_blurred = edit.is_blurred or (
            edit.kind == "unversioned" and self._has_occurred(*LOSSES) and self._goes_back(edit, seen, Values._fields)
        )
        for group in GROUPS:
            meant, met, left = (_part(each, group) for each in (wanted, before, after))
            if left == (meant if group in changed else met) and (
                group not in clashes or self._may_replace(edit, group, met)
            ):
                continue
            if left == meant and self._has_lost_its_doubt(edit):
                self._chance.tally["limit.doubt_lost_in_a_restore"] += 1
                continue
            if not is_blurred or any(each not in pair for each, *pair in zip(left, met, meant, strict=True)):
                return f"its change of {group} was lost" if left == met else f"another's {group} was replaced unseen"
            self._chance.tally["limit.overwritten_with_no_version"] += 1
        return None

    def _may_replace(self, edit, group, met):
        """Its device's earlier edits, which came to nothing, may have shown it those values."""
        # A device that catches up in steps can be shown the row as it was before an applied edit of its own.
        applied = (each for each in self._own_edits(edit) if self.verdicts.get(each, "undone") is None)
        if any(
            own.seen and own.wanted and _part(own.seen, group) != _part(own.wanted, group) == met for own in applied
        ):
            return True
        shown = [edit.seen]
        while edit := edit.over:
            shown += filter(None, [edit.seen])
        is_known = all(any(getattr(row, name) == each for row in shown) for name, each in zip(group, met, strict=True))
        return self.last_writer_wins or is_known

    def _fault_of_insert(self, edit, before, code, after):
        """With no version, an insert can look like an edit."""
        if before is not None:
            return None if code or self.last_writer_wins or edit.kind == "unversioned" else "an insert replaced a row"
        is_refused = code == "sync.row_missing" and edit.kind == "unversioned"
        return None if after == edit.wanted or is_refused else "an insert was changed"

    # What follows are the limits that the manual states.

    def _may_come_back(self, edit):
        is_forgotten = self._has_occurred("merge.time_passed")
        if edit.kind != "unversioned":
            return is_forgotten and edit.is_old
        return edit.is_blurred or is_forgotten or any(each.wanted is None for each in self._own_edits(edit))

    def _has_lost_its_doubt(self, edit):
        return edit.is_old and edit.is_parted and edit.is_doubtful and edit.kind != "python"

    def _follows_an_undone_edit(self, edit):
        return any(each in self._undone for each in self._own_edits(edit))

    def _own_edits(self, edit):
        """Its device's others of that row, as far as they have been judged."""
        device = edit.label.partition("#")[0]
        judged = (each for each, codes in self.ever.items() if codes and each is not edit)
        return [each for each in judged if each.row_id == edit.row_id and each.label.startswith(f"{device}#")]

    def _was_ever_rejected(self, edit):
        """Whether its device has had a commit rejected, if only in a reply that it never saw."""
        device = edit.label.partition("#")[0]
        earlier = (
            codes for each, codes in self.ever.items() if each is not edit and each.label.startswith(f"{device}#")
        )
        return any(map(any, earlier))

    def _may_be_unknown(self, edit, seen):
        """Whether the server may be unable to tell what the edit has started from."""
        if edit.kind == "python":
            return False
        is_doubted = edit.was_ever_doubtful or self._was_ever_rejected(edit)
        needs_track = edit.kind == "unversioned" or is_doubted or self._has_occurred("d1.restored")
        has_lost_track = needs_track and self._has_occurred(*LOSSES)
        if edit.is_old or edit.is_doubtful or has_lost_track or self._has_occurred("merge.time_passed"):
            return True
        is_unclear = edit.is_blurred or edit.wanted.stock != seen.stock or self._goes_back(edit, seen, Values._fields)
        return edit.kind == "unversioned" and is_unclear

    def _is_coincidence(self, edit, seen):
        """With no version, a change to the very count that the device has been sent meanwhile can look like none."""
        has_no_sign = edit.wanted._replace(stock=seen.stock) != seen or edit.is_old or self._has_occurred(*LOSSES)
        is_blurred = edit.is_blurred or (edit.kind == "unversioned" and self._has_occurred(*LOSSES))
        return is_blurred and has_no_sign and self._goes_back(edit, seen, ["stock"])

    def _goes_back(self, edit, seen, names):
        changed = [name for name in names if getattr(seen, name) != getattr(edit.wanted, name)]
        return any(
            _part(row, [name]) == _part(edit.wanted, [name]) for row in self._earlier[edit.row_id] for name in changed
        )

    def _has_occurred(self, *events):
        return any(self._chance.tally[event] for event in events)
