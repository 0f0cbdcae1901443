"""Rows are edited in SQL between commits. The next commit must be judged on what D1 then holds.

The log shows no such edit, so these clients follow no table that has one.
"""

from durable.protocol.requests import PullHeader
from simulation.model import MARKER, POINTS, PRIORITY, PROJECTS, SECRET, SLUG, Write
from simulation.world import TASK_IDS, task

ROUNDS = 12


async def edited_in_sql(world):
    chance, (site, _) = world.chance, world.sites
    await world.populate(site)
    clients = [world.client(site, actor, [("members", "q")], PullHeader()) for actor in ("ann", "cy")]
    row_ids = chance.sample(TASK_IDS, chance.choice([2, 3, 6]))
    chance.start_faults()
    for _ in range(ROUNDS):
        for client in chance.sample(clients, chance.choice([1, 1, 2])):
            client.write(*(_write(world, site, row_ids) for _ in range(chance.choice([1, 1, 2]))))
            client.sync()
        await chance.loop.sleep(chance.choice([100, 400]))
        # An edit between a group's read and its write is overwritten, as by any later write.
        if chance.random() < 0.4 and site.current.is_idle and not world.database.has_calls:
            _edit(world, site, chance.choice(row_ids))
        if chance.random() < 0.1:
            site.current.hibernate()


def _write(world, site, row_ids):
    chance = world.chance
    row_id, roll = chance.choice(row_ids), chance.random()
    if roll < 0.15:
        return Write("notes", "n", ("n", "q", row_id) if roll < 0.1 else None)
    if roll < 0.3:
        return Write("tasks", row_id, None)
    version, _ = site.history.state["tasks"].get(row_id, (0, None))
    slug, priority = chance.choice([None, None, "s"]), chance.choice([None, None, 1])
    base = chance.choice([None, None, None, version, 1])
    return task(row_id, chance.choice("qr"), "t", slug, priority, chance.choice([0, 1, 2]), base, f"{MARKER}-{roll}")


def _edit(world, site, row_id):
    chance = world.chance
    version, values = site.history.state["tasks"].get(row_id, (1, None))
    if values is None:
        row = version, task(row_id, chance.choice(PROJECTS)).values
    elif chance.random() < 0.2:
        row = None
    else:
        choices = {SLUG: [None, "s"], PRIORITY: [None, 1, 2], POINTS: [0, 3], SECRET: [f"{MARKER}-edited"]}
        at = chance.choice(list(choices))
        row = version + (chance.random() < 0.2), (*values[:at], chance.choice(choices[at]), *values[at + 1 :])
    if site.history.edit(row_id, row):
        chance.count("sql.edited", row_id, row)
        world.database.edit(site.name, row_id, row)
