"""Commands, and the app's own writes. Each is sent again under the same key until it has a verdict."""

import msgspec

from durable import Delete, Identity, Put, rpc
from durable.app.mutations import changes_of
from durable.protocol import operations
from durable.protocol.errors import SyncError
from durable.rpc import ServerCommit
from durable.testing.in_process import ask
from simulation.app import SCHEMA
from simulation.chance import require
from simulation.model import Intent
from simulation.network import Lost, request


async def command(site, label, actor, **params):
    identity = Identity(actor, site.name)
    data = operations.encode("command", clientId=f"{actor}-cli", operationId="spend", requestId=label, params=params)

    def check(result, since):
        site.audit.bytes(actor, result.body, since)
        reply = operations.decode(result.body)
        if reply["kind"] == "error":
            raise SyncError(reply["code"], reply["message"])
        if reply["status"] == "rejected":
            (record,) = reply["results"]
            site.audit.verdict(label, since, seq=None, code=record["code"], index=record["opIndex"])
        else:
            site.audit.verdict(label, since, seq=reply.get("commitSeq", 0), replayed=reply["status"] == "cached")

    intent = Intent(label, "command", actor, params=params)
    await insist(site, intent, lambda at: ask(at.partition, rpc.OPERATIONS, identity, (), data), check)


async def server_write(site, label, *writes):
    identity = Identity("server", site.name)
    data = msgspec.msgpack.encode(ServerCommit(label, SCHEMA.version, changes_of(map(_mutation, writes))))

    def check(result, since):
        verdict, replayed = result
        site.audit.verdict(label, since, seq=verdict.seq, code=verdict.code, index=verdict.op_index, replayed=replayed)

    intent = Intent(label, "server", "server", writes)
    await insist(site, intent, lambda at: ask(at.partition, rpc.COMMIT, identity, (), data), check)


async def rotate_epoch(site):
    await insist(site, None, lambda at: ask(at.partition, rpc.ROTATE_EPOCH, Identity("app", site.name), ()), None)


def _mutation(write):
    table = SCHEMA.tables[write.table]
    if write.values is None:
        return Delete(table, write.id)
    return Put(table, table.row(*write.values), columns=["project"] if write.only_moves else None)


async def insist(site, intent, serve, check):
    while True:
        try:
            return await request(site, serve, check, intents=[intent] if intent else [])
        except (Lost, SyncError) as error:
            code = getattr(error, "code", "lost")
            require(code == "lost" or error.retryable, "passing faults", intent, "was refused with", code)
            site.chance.count(f"retry.{code}", site.name, intent and intent.label)
            await site.chance.loop.sleep(site.chance.randint(1, 200))
