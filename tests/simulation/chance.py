"""A run's one source of randomness, its faults, and its record of what happened."""

import random
from collections import Counter

from durable.testing.faults import EFFECTS
from simulation.loop import START_MS, Loop

D1_FAULTS = (*(f"d1.{mode}" for mode in EFFECTS), "d1.late.evicted", "d1.after.evicted")
RATES = {
    **dict.fromkeys(D1_FAULTS[:3], 0.02),
    **dict.fromkeys(D1_FAULTS[3:], 0.006),
    "d1.slow": 0.03,
    "r2.fails": 0.15,
    "hook.fails": 0.15,
    "object.evicted_at_await": 0.012,
    "request.lost": 0.04,
    "request.duplicated": 0.1,
    "reply.lost": 0.08,
    "socket.cut": 0.02,
}
"""The chance at each opportunity. A seed scales each, and turns some off, so that rare mixes occur too."""


class Violation(AssertionError):
    def __init__(self, promise, detail):
        super().__init__(f"{promise}: {detail}")
        self.promise = promise


def require(holds, promise, *detail):
    if not holds:
        raise Violation(promise, " ".join(map(str, detail)))


class Chance(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.loop = Loop()
        self.tally = Counter()
        self.rates = {}
        self.planned = {}
        """Faults for D1 calls, by the call's number."""
        self._events = []

    def start_faults(self):
        self.rates = {name: rate * self.choice([0, 0, 0.5, 1, 1.5]) for name, rate in RATES.items()}

    def stop_faults(self):
        self.rates, self.planned = {}, {}

    def strikes(self, fault, *about, weight=1):
        if self.rates and self.random() < self.rates[fault] * weight:
            self.count(fault, *about)
            return True
        return False

    def d1_fault(self, *about, weight):
        self.tally["d1.calls"] += 1
        if fault := self.planned.get(self.tally["d1.calls"]):
            self.count(fault, *about)
            return fault
        return next((fault for fault in D1_FAULTS if self.strikes(fault, *about, weight=weight)), None)

    def latency(self):
        return 1 + int(12 * self.random())

    def count(self, event, *about):
        self.tally[event] += 1
        self.note(event, *about)

    def note(self, *about):
        self._events.append((self.loop.now - START_MS, about))

    def trace(self):
        return [f"{at:7} ms  {' '.join(map(str, about))}".replace("\n", " ") for at, about in self._events]
