"""What those features must do, over plain values. It shares no code with the server.

Times are the loop's. A check is given the time at which its request was sent, and allows all that has held since.
"""

from collections import defaultdict
from typing import NamedTuple

from simulation.chance import require

PROJECTS = ("p", "q")
LEASE_MS, GRACE_MS = 8000, 10_000
LATE_MS = 4000
"""How long after it was sent a batch can still land."""


class Doc(NamedTuple):
    project: str
    title: str
    marks: bytes | None
    """The CRDT: a set of bytes, in order."""
    blob: str | None


class Edit(NamedTuple):
    label: str
    actor: str
    row_id: str
    doc: Doc | None
    sent_at: int


class Timeline(list):
    """Values, each with the time from which it held."""

    @property
    def last(self):
        return self[-1][1]

    def since(self, time):
        first = max(at for at, (start, _) in enumerate(self) if start < time or not at)
        return [value for _, value in self[first:]]


def within(docs, projects):
    return {row_id: doc for row_id, doc in docs.items() if doc.project in projects}


class Model:
    def __init__(self, chance, actors):
        self.states = Timeline([(0, {})])
        """The documents after each commit, by its number."""
        self.grants = {actor: Timeline([(0, frozenset(PROJECTS))]) for actor in actors}
        self.is_down = Timeline([(0, False)])
        self.answers = defaultdict(list)
        """What the resolver has said of each actor, and when."""
        self.leases = {}
        """For each actor's one client: when its last renewed round was sent, the lease's end, and the epoch."""
        self.revocations = defaultdict(list)
        """When each was first sent, and when it was answered, if it has been."""
        self.uploads = {}
        """When each blob's last whole upload began and ended."""
        self.edits, self.verdicts = {}, {}
        self._chance = chance

    @property
    def now(self):
        return self._chance.loop.now

    @property
    def referenced(self):
        return {doc.blob for doc in self.states.last.values() if doc.blob}

    def arrived(self, intents):
        return 0

    def resolved(self, actor, since):
        """The grants that a request which no lease can serve may have had."""
        return self.grants[actor].since(since) if False in self.is_down.since(since) else []

    def leased(self, actor, since):
        """Those of the leases that may have stood in for the resolver."""
        renewed = self.leases.get(actor, (0,))[0]
        revoked = max((sent for sent, done in self.revocations[actor] if done and done < since), default=0)
        first = max(renewed - LATE_MS, revoked - LATE_MS, since - LEASE_MS - LATE_MS)
        return [grant for at, grant in self.answers[actor] if at >= first] if any(self.is_down.since(since)) else []

    def check_refusal(self, actor, code, since, epoch):
        """For a round that was refused for want of a lease."""
        require(any(self.is_down.since(since)), "leases", actor, "got", code, "from a resolver that was up")
        renewed, until, issued_in = self.leases.get(actor, (0, 0, None))
        was_revoked = any(not done or done >= renewed - LATE_MS for _, done in self.revocations[actor])
        is_live = until - LATE_MS > self.now and issued_in == epoch
        require(was_revoked or not is_live, "leases", actor, "got", code, "with a lease until", until)

    def check_rows(self, actor, found, grants, since, show=lambda doc: doc):
        shown = (within(docs, grant) for docs in self.states.since(since) for grant in grants)
        is_known = any(found == {row_id: show(doc) for row_id, doc in docs.items()} for docs in shown)
        require(is_known, "scopes", actor, "got", found, "under", grants)

    def check_result(self, actor, rows, seq, since, *, is_shared=False):
        """For a query or a snapshot, which says at which commit it was read."""
        # A run that watches share may be from before a commit that has landed, and of which the object is yet to hear.
        possible = self.states.since(since - LATE_MS if is_shared else since)
        require(len(self.states) - len(possible) <= seq < len(self.states), "queries", "read at", seq)
        expected = [within(self.states[seq][1], grant) for grant in self.grants[actor].since(since)]
        found = [(row["id"], row["title"]) for row in rows]
        is_right = any(found == sorted((row_id, doc.title) for row_id, doc in docs.items()) for docs in expected)
        require(is_right, "queries", actor, "got", found, "at", seq, "in place of", expected)

    def check_download(self, actor, blob, is_allowed, since):
        possible = {
            any(doc.blob == blob for doc in within(docs, grant).values())
            for docs in self.states.since(since)
            for grant in self.resolved(actor, since)
        }
        require(is_allowed in possible, "blobs", actor, "was", "given" if is_allowed else "refused", blob)

    def stored(self, label, seq, code):
        require(label not in self.verdicts, "exactly once", label, "has two verdicts")
        self.verdicts[label], edit, docs = code, self.edits[label], dict(self.states.last)
        old, new = docs.get(edit.row_id), edit.doc
        grants = [*self.resolved(edit.actor, edit.sent_at), *self.leased(edit.actor, edit.sent_at)]
        may = {(old or new) is None or (old or new).project in grant for grant in grants}
        require((code != "sync.forbidden") in may, "leases", edit, "got", code, "under", grants)
        self._chance.count(f"verdict.{code or 'applied'}", edit)
        if code == "blob.not_found":
            began, ended = self.uploads.get(new.blob, (0, 0))
            is_kept = new.blob in self.referenced or (ended < edit.sent_at and self.now - began < GRACE_MS)
            require(not is_kept, "blobs", edit, "was refused, though its blob must be there")
        elif code != "sync.forbidden":
            require((code, seq) == (None, len(self.states)), "serial order", edit, "got", code, seq)
            if old and new:
                marks = old.marks if new.marks is None else bytes(sorted({*(old.marks or b""), *new.marks}))
                self._chance.tally["crdt.merged"] += marks not in (old.marks, new.marks)
                new = new._replace(project=old.project, marks=marks)
            docs.update({edit.row_id: new}) if new else docs.pop(edit.row_id, None)
            self.states.append((self.now, docs))
