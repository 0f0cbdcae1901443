"""One partition's Durable Object: its instances, their alarms, and the ways in which they end."""

from durable.partition.base.host import Bindings
from durable.partition.partition import Partition
from durable.testing.fakes import MemoryHost
from simulation.storage import BucketBinding, DatabaseBinding

ALARM_RETRY_MS = 2000


class Instance(MemoryHost):
    """It works on a copy of the object's storage, so nothing that it does after being replaced can reach the next."""

    def __init__(self, site, number, storage):
        super().__init__(site.name, site.chance.getrandbits(32))
        self.alive = True
        self.storage = dict(storage)
        self.readings = {}
        self.on_end = {}
        """What is cut off when the instance ends: requests and sockets."""
        self._site = site
        self._loop = site.chance.loop
        self._number = number
        self._work = {}
        self._partition = None

    def __repr__(self):
        return f"{self.name}/{self._number}"

    @property
    def partition(self):
        if self._partition is None:
            site, world = self._site, self._site.world
            if site.chance.random() < 0.8:  # Otherwise this one is in another isolate, as far as the budget knows.
                site.close_evicted()
            bindings = Bindings(DatabaseBinding(world.database, self), BucketBinding(site.chance, world.bucket, self))
            self._partition = Partition(world.build_app(site, self), self.name, bindings, self, world.budget)
        return self._partition

    def now(self):
        return self._loop.now

    def call_later(self, ms, callback):
        def cancel():
            self.timers.pop(stop, None)
            stop()

        stop = self._loop.after(ms, lambda: (cancel(), self.alive and callback()))
        self.timers[stop] = None
        return cancel

    def spawn(self, work):
        if not self.alive:
            return work.close()
        task = self._loop.start(work)
        self._work[task] = None
        return task.add_done_callback(self._work.pop)

    def set_alarm(self, at_ms):
        if self is self._site.current:
            self._site.set_alarm(at_ms)

    @property
    def is_idle(self):
        return not self._work and not self.timers

    def hibernate(self):
        """Memory goes and sockets stay. Only an idle object does this."""
        if self._partition is not None and self.is_idle:
            self._site.chance.count("object.hibernated", self)
            self._partition.close()
            self._partition = None

    def risk_eviction(self):
        chance = self._site.chance
        if self.alive and chance.strikes("object.evicted_at_await", self):
            self._loop.after_steps(chance.randrange(8), self.evict)

    def evict(self):
        """Its tasks unwind at once, but by then they can reach no database, storage, socket or caller."""
        if self.alive:
            self._site.chance.note("evicted", self)
            self.alive = False
            self._site.replace(self)
            self._site.evicted += filter(None, [self._partition])
            for cut in list(self.on_end):
                cut()
            for task in self._work:
                task.cancel()


class Site:
    def __init__(self, world, name, history, audit):
        self.world = world
        self.name = name
        self.chance = world.chance
        self.history = history
        self.audit = audit
        self.current = Instance(self, 1, {})
        self.older = None
        """An instance that has been replaced and runs on."""
        self.may_be_unaware = False
        """Whether D1 has changed in a way that the object can only learn of from its next call."""
        self.evicted = []
        """What is left of instances that have ended. The runtime tells nobody of that."""
        self._instances = 1
        self._cancel_alarm = None
        self._ringing = None

    def route(self):
        return self.older if self.older and self.chance.random() < 0.5 else self.current

    def close_evicted(self):
        while self.evicted:
            self.evicted.pop().close()

    def overlap(self, ms):
        if self.older is None:
            self.chance.count("object.overlapped", self.current)
            self.may_be_unaware, older = True, self.current
            self.replace(older)
            self.older = older
            self.chance.loop.after(ms, older.evict)

    def replace(self, instance):
        if instance is self.older:
            self.older = None
        if instance is self.current:
            self._instances += 1
            self.current = Instance(self, self._instances, instance.storage)
            if self._ringing and self._cancel_alarm is None:
                self.set_alarm(self.chance.loop.now + ALARM_RETRY_MS)
            self._ringing = None

    def set_alarm(self, at_ms):
        if self._cancel_alarm:
            self._cancel_alarm()
        self._cancel_alarm = self.chance.loop.after(at_ms - self.chance.loop.now + 1, self._ring)

    def ring_older(self):
        """An alarm that had begun in the instance that is being replaced."""
        if self.older and not self.older.partition.parts.alarm.is_ringing:
            self.chance.count("object.older_alarm", self.older)
            self.older.spawn(self.older.partition.alarm())

    def _ring(self):
        if self._ringing:
            self._cancel_alarm = self.chance.loop.after(20, self._ring)
            return
        self._cancel_alarm, self._ringing = None, self.current
        self.chance.note("alarm", self.current)
        self.current.risk_eviction()
        self.current.spawn(self._handle_alarm(self.current))

    async def _handle_alarm(self, instance):
        await instance.partition.alarm()
        if self._ringing is instance:
            self._ringing = None
