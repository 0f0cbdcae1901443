"""The Worker that Syncular's conformance catalog runs against. It is never deployed.

Each scenario gets a new partition, its own schema and a clock that stands still. POST /control sets all that.
"""

import asyncio
import json
import types

from msgspec.structs import replace
from workers import Response, WorkerEntrypoint

from durable import App, Identity, Limits, Outage, Reject, Retention, SignedUrls, load_ir, runtime
from durable.partition.rounds.rounds import Rounds
from durable.runtime import d1, host, instances, interop
from durable.schema import ddl
from durable.schema.system import KIT_OBJECTS
from durable.storage.database import Statement
from durable.storage.rows import READ_BYTES, RowSql

LIMITS = {
    "maxOperationsPerRequest": "request_operations",
    "inlineSegmentMaxBytes": "inline_bytes",
    "maxDeltaBytes": "delta_bytes",
    "maxPresenceBytes": "presence_bytes",
}
TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB '_cf_*' AND name NOT GLOB 'sqlite_*'"
world = types.SimpleNamespace(now=0, garble=None)

interop.now = lambda: world.now
host.ObjectHost.set_alarm = lambda self, at_ms: None  # The real clock is far ahead, so every alarm would be due.
plain_batch = d1.D1.batch
plain_run = Rounds.run


async def garbling_batch(self, statements):
    """On request, makes the next lookup of stored results find a record that makes no sense."""
    found = await plain_batch(self, statements)
    for (sql, params), records in zip(statements, found, strict=True):
        if world.garble and "CROSS JOIN _sync_results" in sql:
            world.garble = False
            records.append((*json.loads(params[1])[0], "garbled", *[None] * 10))
    return found


async def delaying_run(self, identity, request, *rest, acknowledges=False):
    """One scenario pipelines two rounds on a socket, and needs the first to be unanswered when the second arrives."""
    if acknowledges and request.header.client_id == "client-raw":
        await asyncio.sleep(0.25)
    return await plain_run(self, identity, request, *rest, acknowledges=acknowledges)


d1.D1.batch = garbling_batch
Rounds.run = delaying_run


def resolve(caller):
    if world.failing:
        raise RuntimeError("the scenario asked for a resolver that fails")
    if world.outage:
        raise Outage
    return world.allowed.get(caller.actor, {})


def check_row(op):
    rule = world.rules.get(op.table.name)
    if not rule or not op.row:
        return
    column, value = rule["column"], getattr(op.row, rule["column"])
    if rule["kind"] == "maxLength":
        if len(value or "") > rule["max"]:
            raise Reject(rule["code"], fields=[column], reason="max_length_exceeded", action="edit_fields")
    elif (
        op.stored
        and getattr(op.stored, rule["guardColumn"]) == rule["guardValue"]
        and getattr(op.stored, column) != value
    ):
        raise Reject(rule["code"], fields=[column], reason="immutable_state", action="keep_server")


async def check_commit(commit):
    if rule := world.commit_rule:
        table = world.app.schema.tables[rule["table"]]
        for op in commit.upserts(table):
            triggered = getattr(op.row, rule["column"]) == rule["equals"]
            if triggered and not await commit.get(table, op.row_id + rule["siblingRowIdSuffix"]):
                hints = {"reason": "missing_sibling_operation", "action": "repair_aggregate"}
                raise Reject(rule["code"], at=op, fields=[rule["column"]], **hints)


def authenticate(request, env):
    return Identity(runtime.bearer_token(request), world.partition)


def database(env):
    return d1.D1(interop.binding(env, "DB"), "DB", Limits().database_warning_bytes)


async def sql(env, *statements):
    return await database(env).batch([Statement(text) for text in statements])


def definitions(schema):
    """The planner of migrations is not in a Worker."""
    yield from (each.sql for each in KIT_OBJECTS)
    yield f"INSERT INTO _sync_schema VALUES (1, 1, {schema.version}, 1)"
    for table in schema.tables.values():
        yield ddl.create_table(table)
        yield from (index.create() for index in ddl.stored_indexes(table))


async def create(env, partition, options):
    given = options["schema"]
    schema = load_ir(json.dumps({"irVersion": 1, "schemaVersion": given["version"], "tables": given["tables"]}))
    limits = options.get("limits", {})
    signed = options.get("signedUrls")
    app = App(
        schema,
        limits=Limits(**{LIMITS[name]: max(value, 1) for name, value in limits.items() if name in LIMITS}),
        retention=Retention(segment_ms=limits.get("segmentTtlMs", Retention().segment_ms)),
        signed_urls=SignedUrls(
            seconds=(signed or {}).get("ttlSeconds", 900), segments=signed is not None, uploads=False
        ),
        lease_ms=options.get("leases", {}).get("ttlMs"),
    )
    app.resolve_scopes(resolve)
    app.validate_commit(check_commit)
    for table in schema.tables.values():
        app.validate_row(table)(check_row)
    (existing,) = await sql(env, TABLES)
    await sql(env, *(f'DROP TABLE "{name}"' for (name,) in existing), *definitions(schema))
    Partition.app = app
    vars(world).update(
        app=app, edge=runtime.Edge(app, authenticate=authenticate), partition=partition, now=options["nowMs"]
    )
    vars(world).update(allowed={}, rules={}, commit_rule=None, failing=False, outage=False, garble=False)


async def control(env, command, *arguments):
    match command, *arguments:
        case "create", partition, options:
            await create(env, partition, options)
        case "set", name, value:
            setattr(world, name, value)
        case "allow", actor, scopes:
            world.allowed[actor] = scopes
        case "urls", changes:
            world.app.signed_urls = replace(world.app.signed_urls, **changes)
        case "revoke", lease_id:
            await world.edge.revoke_lease(env, world.partition, lease_id)
        case "head", column:
            return ((await sql(env, f"SELECT {column} FROM _sync_partitions"))[0] or [[0]])[0][0]
        case "prune", changes:
            world.app.retention = Retention(min_age_ms=0, **changes)
            await env.PARTITION.getByName(world.partition).prune()
        case "rows", name:
            return await rows(env, world.app.schema.tables[name])
        case ("backup",):
            (tables,) = await sql(env, TABLES)
            await sql(env, *(f'CREATE TABLE "backup of {name}" AS SELECT * FROM "{name}"' for (name,) in tables))
        case ("restore",):
            # Nothing is rotated here. The object must notice by itself, once its memory has gone stale.
            names = [name for (name,) in (await sql(env, TABLES))[0] if not name.startswith("backup of ")]
            refill = (f'INSERT INTO "{name}" SELECT * FROM "backup of {name}"' for name in names)
            await sql(env, *(f'DELETE FROM "{name}"' for name in names), *refill)
            world.now += 31_000
    return None


async def rows(env, table):

    reader = RowSql(table, world.app.schema.version)
    query = f"SELECT {reader.select} FROM {reader.name} t WHERE ?1 = ?2 ORDER BY {reader.key}"
    (records,) = await database(env).batch([Statement(query, (1, 1, READ_BYTES))])
    return [
        {
            "rowId": row.row_id,
            "version": row.version,
            "values": {
                column.name: {"$bytes": value.hex()} if isinstance(value, bytes) else value
                for column, value in zip(table.columns, row.values, strict=True)
            },
            "scopes": table.scopes_of(row.values),
        }
        for row in map(reader.parse, records)
    ]


class Default(WorkerEntrypoint):
    async def fetch(self, request):
        if request.url.endswith("/control"):
            return Response(json.dumps(await control(self.env, *json.loads(await request.text()))))
        return await world.edge.fetch(request, self.env)


class Partition(runtime.PartitionObject):
    async def prune(self):
        with instances.visit(self) as live:
            while await live.partition.parts.pruning.step():
                pass
