"""An event loop in simulated time. As in a Worker, ready callbacks run in order, and only I/O takes time."""

import asyncio
import contextvars
import heapq
from collections import deque
from contextlib import suppress
from itertools import count

START_MS = 1_800_000_000_000


class Loop(asyncio.AbstractEventLoop):
    """An exception from a callback, or from a task made by `start`, ends the run."""

    def __init__(self):
        self.now = START_MS
        self.steps = 0
        self._ready = deque()
        self._timers = []
        self._numbers = count()
        self._interruptions = {}
        self._tasks = {}
        self._idle = None

    def call_soon(self, callback, *args, context=None):
        self._ready.append((contextvars.copy_context() if context is None else context, callback, args))

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        task = asyncio.Task(coro, loop=self)
        self._tasks[task] = None
        return task

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def call_exception_handler(self, context):
        """The garbage collector makes these calls, at times that no seed decides."""

    def start(self, work):
        task = self.create_task(work)
        task.add_done_callback(lambda done: done.cancelled() or done.result())
        return task

    def after(self, ms, callback, *args):
        """Returns what cancels the call."""
        timer = [self.now + max(ms, 0), next(self._numbers), callback, args]
        heapq.heappush(self._timers, timer)
        return lambda: timer.__setitem__(2, None)

    def after_steps(self, steps, callback):
        """A step runs one task from one await to the next."""
        self._interruptions.setdefault(self.steps + 1 + steps, []).append(callback)

    def sleep(self, ms):
        future = self.create_future()
        self.after(ms, settle, future, None)
        return future

    def idle(self):
        """Done when nothing at all is left to happen."""
        self._idle = self.create_future()
        return self._idle

    def run(self, work, most_steps):
        """Returns whether the work ended within so many steps."""
        asyncio._set_running_loop(self)
        try:
            main = self.create_task(work)
            while not main.done():
                if self.steps > most_steps or not self._step():
                    return False
            main.result()
            return True
        finally:
            self._unwind()
            asyncio._set_running_loop(None)

    def _step(self):
        self.steps += 1
        for interrupt in self._interruptions.pop(self.steps, ()):
            interrupt()
        if self._ready:
            context, callback, args = self._ready.popleft()
            context.run(callback, *args)
        elif self._timers:
            at, _, callback, args = heapq.heappop(self._timers)
            if callback is not None:
                self.now = at
                callback(*args)
        elif self._idle is not None and not self._idle.done():
            self._idle.set_result(None)
        else:
            return False
        return True

    def _unwind(self):
        """Otherwise the garbage collector would run the tasks' cleanup in the middle of a later seed."""
        while unfinished := [task for task in self._tasks if not task.done()]:
            for task in unfinished:
                task.cancel()
            while self._ready:
                context, callback, args = self._ready.popleft()
                with suppress(Exception):
                    context.run(callback, *args)


def settle(future, outcome):
    if future.done():
        return
    if isinstance(outcome, BaseException):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
