"""Single flows, for failing each of their D1 calls in turn.

A flow sets its scene and returns the action whose calls are counted. To add one, decorate it with `@flow`.
"""

from durable import Limits, Retention
from durable.protocol.requests import ACCEPT_EXTERNAL, ACCEPT_INLINE, ACCEPT_SQLITE, PullHeader
from simulation.model import POISON, Write
from simulation.world import World, membership, task

FLOWS = {}


def flow(scene):
    FLOWS[scene.__name__] = scene
    return scene


def run_flow(name, number, fault):
    """Gives the flow's Nth D1 call that fault, and checks every promise. Returns False if there was no such call."""

    async def scenario(world):
        action = await FLOWS[name](world, world.sites[0])
        world.chance.planned = {world.chance.tally["d1.calls"] + number: fault}
        await action()
        await world.chance.loop.sleep(200)

    world = World(0)
    world.run(scenario)
    return world.chance.tally[fault] > 0


async def joined(world, site, actor="bob", pull=None, **options):
    """A client that has caught up."""
    if not site.history.verdicts:
        await world.populate(site)
    client = world.client(site, actor, [("tasks", "pq")], pull or PullHeader(), **options)
    await client.sync()
    await world.chance.loop.sleep(100)
    return client


def _write_a_mix(client):
    client.write(task("new", "p", "screened", "s", points=2), Write("notes", "n", ("n", "p", "é")))
    client.write(task("other", "p", slug="s"))
    client.write(task("a", "p", base=7))
    client.write(Write("tasks", "c", None), task("B", "q", "survey"))


@flow
async def first_contact(world, site):
    return lambda: world.populate(site)


@flow
async def push(world, site):
    await joined(world, site, "cy", wants_socket=True)
    client = await joined(world, site)
    _write_a_mix(client)
    return client.sync


@flow
async def push_over_a_socket(world, site):
    client = await joined(world, site, wants_socket=True)
    client.write(task("a", "p", points=2))
    client.write(task("a", "p", base=1))
    site.current.hibernate()
    return client.sync


@flow
async def commit_that_d1_refuses(world, site):
    client = await joined(world, site)
    client.write(task("a", "p"))
    client.write(Write("members", POISON, (POISON, "p", POISON, "dev")), task("B", "q"))
    return client.sync


@flow
async def pull_from_the_log(world, site):
    client = await joined(world, site, pull=PullHeader(limit_commits=1))
    for row_id in ("a", "c"):
        await world.server_write(site, task(row_id, "p", "u"))
    site.current.hibernate()
    return client.sync


@flow
async def paged_bootstrap(world, site):
    world.settings = {"limits": Limits(inline_bytes=1)}
    await world.populate(site)
    return world.client(site, "bob", [("tasks", "pq")], PullHeader(0, 4, 1, ACCEPT_EXTERNAL)).sync


@flow
async def image_bootstrap(world, site):
    await world.populate(site)
    return world.client(site, "bob", [("tasks", "pq")], PullHeader(0, 4, 1, ACCEPT_INLINE | ACCEPT_SQLITE)).sync


@flow
async def connect(world, site):
    client = await joined(world, site)
    client.wants_socket = True
    return client.sync


@flow
async def command(world, site):
    await world.populate(site)
    return lambda: world.command(site, "bob", task="a", points=3)


@flow
async def move_between_scopes(world, site):
    await joined(world, site, wants_socket=True)
    return lambda: world.server_write(site, task("a", "r")._replace(only_moves=True))


@flow
async def revocation(world, site):
    await joined(world, site, wants_socket=True)
    return lambda: world.server_write(site, membership("bob", "p", granted=False), task("a", "p", "secret"))


@flow
async def reaction(world, site):
    await world.populate(site)
    return lambda: world.server_write(site, task("a", "p", priority=1))


@flow
async def pruning(world, site):
    world.settings = {"retention": Retention(min_commits=0, min_age_ms=0, max_age_ms=0, active_ms=0)}
    await joined(world, site)
    await world.server_write(site, task("a", "p", "u"))
    return world.chance.loop.idle


@flow
async def restore(world, site):
    client = await joined(world, site, wants_socket=True)
    go_back = world.snapshot()
    await world.server_write(site, task("a", "p", "undone"))
    go_back()
    client.write(task("c", "p", "u"))
    return client.sync


@flow
async def rotation(world, site):
    await joined(world, site, wants_socket=True)
    return lambda: world.rotate_epoch(site)
