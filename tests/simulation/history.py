"""One partition's serial history: each verdict that D1 stores is replayed in the model, and must come out the same."""

import re
from collections import defaultdict
from typing import NamedTuple

from simulation import model
from simulation.app import tasks
from simulation.chance import require


class Entry(NamedTuple):
    label: str
    seq: int | None
    """None for a rejection, and 0 for a write of the server's that changed nothing."""
    tick: int
    outcome: model.Outcome
    head: int = 0
    """The last commit before it."""
    conflicts: tuple = ()
    """The row of its conflict, under each of the actor's roles that gives this verdict."""


def label_of(commit_id):
    """A command's request id is stored inside a longer commit id."""
    return re.search(r"\w+#\d+", commit_id)[0]


def _is_in(logged, outcome):
    rows = (row for table, _, _, row in outcome.changes if table == "tasks" and row)
    return all(tasks.codec.encode(values) in logged for _, values in rows)


class History:
    def __init__(self, chance, name):
        self.name = name
        self.tick = 0
        """Counts verdicts and restores. It orders events across restores, which sequence numbers cannot."""
        self.state = model.EMPTY
        self.verdicts = {}
        self.horizon = 0
        """The furthest that the log has ever been pruned."""
        self.log = [Entry("", 0, 0, model.Outcome(model.EMPTY))]
        self.logs = {}
        """Each epoch's log, with the commits that a restore has since undone."""
        self.undone = defaultdict(list)
        """The verdicts that restores took away, each with the tick at which it went."""
        self.revealed = set()
        """The ticks of the verdicts that some client has been told."""
        self.rows_ever = set()
        self.masked_ever = set()
        self.homes = defaultdict(set)
        """The projects that each row has been in."""
        self.intents = {}
        self._chance = chance
        self._epoch = None
        self._arrivals = {}
        self._memberships = [(0, model.EMPTY)]
        self._delivered = set()

    def arrived(self, intents):
        for intent in intents:
            self.intents[intent.label] = intent
            self._arrivals.setdefault(intent.label, self.tick)
        return self.tick

    def held_since(self, actor, tick):
        """The roles by project that the actor has had from that tick until now, the latest first."""
        found = []
        for since, state in reversed(self._memberships):
            if (held := model.held_by(state, actor)) not in found:
                found.append(held)
            if since <= tick:
                break
        return found

    def enter(self, epoch):
        if epoch not in self.logs:
            if self.logs:
                self._chance.count("epoch.rotated", self.name)
            self.logs[epoch] = list(self.log)
        self._epoch = epoch

    def stored(self, commit_id, seq, code, index, readings, logged):
        label = label_of(commit_id)
        require(label in self.intents, "serial order", label, "was never sent to", self.name)
        require(label not in self.verdicts, "exactly once", label, "has two verdicts")
        intent = self.intents[label]
        in_turn = intent.follows is None or intent.follows in self.verdicts or intent.follows in self.undone
        require(in_turn, "client order", label, "was judged before", intent.follows)
        # Scopes are resolved before a commit queues, so any that the actor has held since it arrived will do.
        scopes = [model.SERVER] if intent.kind == "server" else self.held_since(intent.actor, self._arrivals[label])
        outcomes = [model.run(self.state, intent, allowed) for allowed in scopes]
        # Two roles may give one verdict, and keep different secrets. The log shows which it was.
        outcomes.sort(key=lambda each: not _is_in(logged, each))
        found = seq, code, index, readings.get(commit_id), readings.get(("spend", label))
        outcome = next((each for each in outcomes if self._explains(each, *found)), None)
        alone = [each._replace(state=...) for each in outcomes]
        require(outcome, "serial order", intent, "got", found, "but alone it gets", alone, "in", self.state)
        self._chance.count(f"verdict.{code or ('applied' if seq else 'unchanged')}", self.name, seq, intent)
        self._chance.tally[f"commits.{intent.kind}"] += 1
        self._chance.tally["commits.reads_checked"] += len(outcome.readings or ())
        own = {(write.table, write.id) for write in intent.writes}
        for table, _, _, row in (change for change in outcome.changes if change[:2] not in own):
            self._chance.tally[f"cascade.{table}.{'written' if row else 'deleted'}"] += 1
        self.tick += 1
        conflicts = tuple(each.conflict for each in outcomes if each.conflict and self._explains(each, *found))
        entry = self.verdicts[label] = Entry(label, seq, self.tick, outcome, len(self.log) - 1, conflicts)
        if seq:
            self._append(entry)

    def compare(self, state, seq):
        """Takes what D1 holds."""
        broken = model.broken_invariant(state)
        require(not broken, "invariants", broken, "in", state)
        require(state == self.state, "serial order", self.name, "holds", state, "in place of", self.state)
        require(seq == len(self.log) - 1, "serial order", self.name, "has its head at", seq)

    def compare_log(self, logged, horizon, results):
        expected = [(entry.seq, entry.label) for entry in self.log[horizon + 1 :]]
        found = [(seq, label_of(commit_id)) for seq, commit_id in logged]
        require(found == expected, "exactly once", "the log is", found, "in place of", expected)
        require(sorted(map(label_of, results)) == sorted(self.verdicts), "exactly once", "results were lost")

    def snapshot(self):
        """Returns what takes the history back to this point."""
        state, verdicts, log = self.state, dict(self.verdicts), list(self.log)

        def restore():
            self.tick += 1
            for label, entry in self.verdicts.items():
                if verdicts.get(label) is not entry:
                    self.undone[label].append((entry, self.tick))
                    self._chance.tally["commits.undone_by_restore"] += 1
            self.verdicts, self.log = dict(verdicts), list(log)
            self._move_to(state)

        return restore

    def edit(self, row_id, row):
        """Takes a task as SQL is about to leave it. Returns False, and changes nothing, if that would break a rule."""
        rows = {key: each for key, each in {**self.state["tasks"], row_id: row}.items() if each}
        if model.broken_invariant(state := {**self.state, "tasks": rows}):
            return False
        self.state = state
        if row:
            self.homes["tasks", row_id].add(row[1][1])
        return True

    def delivered(self, commit_id, payload):
        label = label_of(commit_id)
        planned = [entry.outcome.reaction for entry in self.entries(label, 0)]
        require(payload in planned, "reactions", label, "ran with", payload, "but planned", planned)
        self._chance.count("reaction.repeated" if label in self._delivered else "reaction.ran", self.name, label)
        self._delivered.add(label)

    def check_reactions(self):
        owed = [entry.label for entry in self.log if entry.outcome.reaction and entry.label not in self._delivered]
        require(not owed, "reactions", self.name, "never ran those of", owed)

    def entries(self, label, since):
        """The verdicts on a commit that D1 has held at some time from that tick until now."""
        current = [self.verdicts[label]] if label in self.verdicts else []
        return current + [entry for entry, until in self.undone.get(label, ()) if until > since]

    def _explains(self, outcome, seq, code, index, readings, notes_seen):
        expected_seq = None if outcome.code else len(self.log) if outcome.is_logged else 0
        # An attempt that ends before a hook reads leaves an earlier attempt's answers in place.
        reads_agree = outcome.readings in (None, readings) and outcome.notes_seen in (None, notes_seen)
        return (expected_seq, outcome.code, outcome.index) == (seq, code, index) and reads_agree

    def _append(self, entry):
        log = self.logs[self._epoch]
        reused = [old.label for old in log[entry.seq :] if old.tick in self.revealed]
        require(not reused, "restores", "the same epoch goes on without", reused)
        log[entry.seq :] = [entry]
        self.log.append(entry)
        for table, row_id, project, row in entry.outcome.changes:
            self.rows_ever.add((table, row))
            if table == "tasks" and row:
                self.masked_ever.add(model.shown(table, row, {project: "dev"}))
            self.homes[table, row_id].add(project)
        self._move_to(entry.outcome.state)

    def _move_to(self, state):
        if state["members"] != self.state["members"]:
            self._memberships.append((self.tick, state))
        self.state = state
