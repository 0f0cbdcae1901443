"""Requests and sockets between a client and its partition's object."""

from functools import partial

from durable import rpc
from durable.protocol.control import TAG_DELTA, TAG_ROUND, decode_control
from durable.protocol.envelope import decode_message
from durable.protocol.errors import SyncError
from durable.protocol.responses import ErrorFrame
from durable.testing import Reply
from durable.testing.fakes import MemorySocket
from durable.testing.in_process import ask
from simulation.loop import settle


class Lost(Exception):
    """The caller cannot tell whether the request was served."""


def request(site, serve, check=None, *, intents=(), repeatable=True):
    """Has `serve(instance)` awaited in the object. `check(result, since)` sees each result, also one that gets lost."""
    chance, loop = site.chance, site.chance.loop

    def arrive(answer):
        instance = site.route()
        cut = partial(answer, Lost())
        instance.on_end[cut] = None
        instance.risk_eviction()
        instance.spawn(handle(instance, site.history.arrived(intents), answer, cut))

    async def handle(instance, since, answer, cut):
        try:
            outcome = await serve(instance)
            if instance.alive and check:
                outcome = check(outcome, since)
        except SyncError as error:
            outcome = error
        if instance.alive:
            del instance.on_end[cut]
            answer(Lost() if chance.strikes("reply.lost") else outcome)

    def answer(outcome):
        loop.after(chance.latency(), settle, reply, outcome)

    reply = loop.create_future()
    if chance.strikes("request.lost"):
        answer(Lost())
    else:
        loop.after(chance.latency(), arrive, answer)
    if repeatable and chance.strikes("request.duplicated"):
        loop.after(chance.choice([1, 10, 40, 400]), arrive, lambda outcome: None)
    return reply


class Pipe:
    """One direction of a socket. It delays, and never reorders."""

    def __init__(self, chance):
        self._chance = chance
        self._last = 0

    def carry(self, callback, *args):
        loop = self._chance.loop
        self._last = max(self._last, loop.now + self._chance.latency())
        loop.after(self._last - loop.now, callback, *args)


class Line(MemorySocket):
    """A WebSocket. The object holds it as its socket, and `client` hears what comes out of the other end."""

    def __init__(self, site, client):
        super().__init__()
        self.is_up = True
        """As the client sees it."""
        self._site = site
        self._client = client
        self._up, self._down = Pipe(site.chance), Pipe(site.chance)
        self._instance = self._id = None
        self._since = 0

    async def open(self, instance):
        def accept(socket_id):
            self._instance, self._id = instance, socket_id
            instance.on_end[partial(self.close, 1006, "")] = None
            return instance.accept(self, socket_id)

        await ask(instance.partition, rpc.REALTIME, self._client.identity, (self._client.id,), accept=accept)

    def send(self, message):
        if not self.is_open() or not self._instance.alive:
            raise RuntimeError("the socket is not open")
        audit, actor = self._site.audit, self._client.identity.actor
        # The checks run as a step of their own, where the server cannot catch what they raise.
        if isinstance(message, str):
            self._down.carry(self._hear, self._client.on_control, decode_control(message))
        elif message[:1] == TAG_DELTA:
            reply = Reply(message[1:])
            self._site.chance.loop.call_soon(audit.delta, actor, reply)
            self._down.carry(self._hear, self._client.on_delta, reply)
        else:
            try:
                reply = Reply(message[1:])
                self._site.chance.loop.call_soon(audit.bytes, actor, message, self._since)
                self._site.chance.loop.call_soon(audit.round, actor, reply, self._since)
            except SyncError as error:
                assert isinstance(decode_message(message[1:]).frames[-1], ErrorFrame)
                reply = error
            self._down.carry(self._hear, self._client.on_reply, reply)

    def close(self, code, reason):
        if self.closed is None:
            self._site.chance.note("closed", self._client.id, code, reason)
            super().close(code, reason)
            self._down.carry(self._hear, self._client.on_close, self)

    def say(self, message):
        self._up.carry(self._arrive, message)
        if self._site.chance.strikes("socket.cut", self._client.id):
            self._site.chance.loop.after(self._site.chance.randrange(60), self.cut)

    def ask(self, data, intents):
        def begin():
            self._since = self._site.history.arrived(intents)

        self._up.carry(begin)
        middle = self._site.chance.choice([len(data), 5, len(data) // 2])
        for chunk in filter(None, (data[:middle], data[middle:])):
            self.say(TAG_ROUND + chunk)

    def cut(self):
        """The client is gone at once. The object finds out later."""
        self._hear(self._client.on_close, self)
        self.is_up, self.closing = False, self._site.chance.random() < 0.5
        self._site.chance.loop.after(self._site.chance.choice([1, 50, 2000]), self._report_close)

    def _report_close(self):
        if self._instance and self._instance.alive and self.closed is None:
            self.closing = True
            self._instance.partition.closed(self._id)
            self.close(1006, "")

    def _arrive(self, message):
        if self.is_open() and self._instance.alive:
            self._instance.risk_eviction()
            self._instance.partition.receive(self._id, message)

    def _hear(self, listener, message):
        if self.is_up:
            listener(message)
