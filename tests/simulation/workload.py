"""What a seed does: bursts of work by everyone at once, with quiet spells between them for alarms to fill."""

from durable import Limits, Retention
from durable.partition.memory.budget import DEFAULT_BYTES
from durable.protocol.requests import ACCEPT_EXTERNAL, ACCEPT_INLINE, ACCEPT_SQLITE, PullHeader
from simulation.model import MARKER, POISON, PROJECTS, SECRET, Write
from simulation.replica import MINE
from simulation.world import ACTORS, TASK_IDS, CountingBudget, membership, task

BURSTS = (1, 1, 1, 2, 2, 3)
ACTIONS_PER_BURST = 6


async def workload(world):
    chance, loop = world.chance, world.chance.loop
    world.settings = _settings(chance)
    # A commit of one row takes about 20,000 bytes. The smallest budget runs everything alone.
    world.budget = CountingBudget(chance, chance.choice([20_000, 300_000, 3_000_000, DEFAULT_BYTES, DEFAULT_BYTES]))
    casts = chance.sample(list(ACTORS), chance.choice([2, 2, 3])), []
    # The second partition is there to be kept apart: it uses the same client ids, row ids and commit ids.
    if chance.random() < 0.25:
        casts[1].append(casts[0][0])
    for site, actors in zip(world.sites, casts, strict=True):
        if actors:
            await world.populate(site)
            await world.server_write(site, *_steps_and_pins())
    for site, actors in zip(world.sites, casts, strict=True):
        for actor in actors:
            _join(world, site, actor)
    await loop.sleep(chance.choice([0, 300]))
    chance.start_faults()
    restores = [world.snapshot()]
    has_overlapped = False
    # Each seed has a mix of its own, and some fight over a few rows. An even mix would make the same collisions rare.
    weights = [weight * chance.choice([0.3, 1, 1, 4]) for weight in _ACTIONS.values()]
    row_ids = chance.sample(TASK_IDS, chance.choice([2, 4, 12]))
    for bursts_left in reversed(range(chance.choice(BURSTS))):
        for _ in range(ACTIONS_PER_BURST):
            client = chance.choice(world.clients)
            chance.choices(list(_ACTIONS), weights)[0](world, client, row_ids)
            site, roll = client.site, chance.random()
            if roll < 0.03:
                site.overlap(chance.choice([100, 500, 2500]))
                has_overlapped = True
            elif roll < 0.05 and not has_overlapped:
                # The simulated instances each have a witness of their own, so none has seen all that a restore undoes.
                chance.choice(restores)()
            elif roll < 0.12:
                restores.append(world.snapshot())
            elif roll < 0.125:
                world.rotate_epoch(site)
            elif roll < 0.25:
                site.current.hibernate()
            await loop.sleep(chance.choice([0, 0, 5, 30, 150, 400]))
        await loop.sleep(chance.choice([300, 1200, 6000, 35_000]) if bursts_left else 300)
        for site in world.sites:
            if chance.random() < 0.5:
                site.current.hibernate()


def _steps_and_pins():
    for at, row_id in enumerate(TASK_IDS[:8]):
        yield Write("steps", f"s{at}", (f"s{at}", PROJECTS[at % 3], row_id, None))
        yield Write("pins", f"p{at}", (f"p{at}", PROJECTS[at % 2], f"s{at}"))


def _settings(chance):
    """Small limits, so that a few rows are enough for pages, images, full replies and pruning."""
    return {
        "wait_for_access": chance.random() < 0.3,
        "limits": Limits(
            group_operations=chance.choice([3, 1000, 1000]),
            reply_bytes=chance.choice([60, 600, *[100_000] * 6]),
            inline_bytes=chance.choice([1, 200, 100_000]),
            delta_bytes=chance.choice([300, 100_000, 100_000]),
            queued_commits=chance.choice([4, *[5000] * 5]),
            image_rows=chance.choice([6, 1000]),
            running_reactions=chance.choice([1, 6]),
            memory_wait_ms=chance.choice([30, 300, 10**9, 10**9]),  # Without an end, a deadlock would show.
        ),
        "retention": Retention(
            min_commits=chance.choice([0, 2, 1000, 1000]),
            min_age_ms=chance.choice([0, 2000, 5000]),
            max_age_ms=chance.choice([0, 0, 6000]),
            active_ms=chance.choice([3000, 60_000]),
            segment_ms=chance.choice([3000, 60_000]),
        ),
    }


def _join(world, site, actor):
    chance, projects = world.chance, "".join(world.chance.sample(PROJECTS, world.chance.choice([2, 2, 3])))
    projects, own = MINE if chance.random() < 0.15 else projects, projects
    wanted = [("tasks", each) for each in own[:2]] if chance.random() < 0.3 else [("tasks", projects)]
    wanted += chance.choice([[], [], [("notes", projects)], [("members", own[0])]])
    wanted += chance.choice([[], [("steps", projects)], [("steps", own[0]), ("pins", projects)]])
    accept = ACCEPT_INLINE | chance.choice([0, ACCEPT_EXTERNAL, ACCEPT_EXTERNAL | ACCEPT_SQLITE])
    pull = PullHeader(chance.choice([2, 0, 0]), chance.choice([2, 4, 4, 0, 0]), chance.choice([1, 2]), accept)
    client = world.client(site, actor, wanted, pull, wants_socket=chance.random() < 0.5)
    if chance.random() < 0.7:
        client.sync()


def _push(world, client, row_ids):
    for _ in range(world.chance.choice([1, 1, 2, 4])):
        client.write(*_commit(world.chance, client, row_ids))
    client.sync()


def _plan(world, client, row_ids):
    """Steps and pins, sometimes in one commit with a write to a task."""
    chance, projects = world.chance, ACTORS[client.identity.actor]

    def write():
        step, pin, roll = f"s{chance.randrange(3)}", f"p{chance.randrange(2)}", chance.random()
        if roll < 0.55:
            return Write(
                "steps", step, (step, chance.choice(projects), chance.choice(row_ids), chance.choice([None, 1]))
            )
        if roll < 0.75:
            return Write("pins", pin, (pin, chance.choice(projects), step))
        return Write("steps", step, None) if roll < 0.82 else _write(chance, client, row_ids)

    for _ in range(chance.choice([1, 2, 4])):
        client.write(*(write() for _ in range(chance.choice([1, 2, 3]))))
    client.sync()


def _spend(world, client, row_ids):
    chance = world.chance
    world.command(client.site, client.identity.actor, task=chance.choice(row_ids), points=chance.choice([0, 1, 8]))


def _move(world, client, row_ids):
    chance = world.chance
    world.server_write(client.site, task(chance.choice(row_ids), chance.choice(PROJECTS))._replace(only_moves=True))


def _change_access(world, client, row_ids):
    world.server_write(client.site, *(_access(world.chance) for _ in range(world.chance.choice([1, 2]))))


def _leave_or_return(world, client, row_ids):
    chance = world.chance
    if client.is_online and chance.random() < 0.5:
        chance.count("client.went_offline", client.site.name, client.id)
        client.go_offline()
    else:
        client.is_online = True
        client.wants_socket |= chance.random() < 0.3
        client.retry_revoked()
        client.sync()


_ACTIONS = {_push: 4, _plan: 1.5, _spend: 0.6, _move: 1, _change_access: 1.2, _leave_or_return: 1}


def _access(chance):
    role = chance.choices(["lead", "dev", "viewer", "intake", "unknown"], [6, 4, 1, 1, 0.3])[0]
    return membership(chance.choice(list(ACTORS)), chance.choice(PROJECTS), granted=chance.random() < 0.65, role=role)


def _commit(chance, client, row_ids):
    roll, known = chance.random(), client.replica.rows("tasks")
    if roll < 0.02:
        # The row is one that nothing else writes, so D1 sees it whatever the group.
        poison = Write("members", POISON, (POISON, chance.choice(PROJECTS), POISON, "dev"))
        return chance.sample([poison, Write("notes", "absent", None)], 2)
    if roll < 0.1 and len(known) > 1:
        (one, project, *_), (other, *_) = chance.sample(known, 2)
        return [task(one, project, slug="s"), task(one, project, slug="t"), task(other, project, slug="s")]
    return [_write(chance, client, row_ids) for _ in range(chance.choice([1, 1, 2, 3]))]


def _write(chance, client, row_ids):
    roll, row_id, project = chance.random(), chance.choice(row_ids), chance.choice(ACTORS[client.identity.actor])
    if roll < 0.66:
        title = chance.choices(["t", "u", "screened", "survey", "rude"], [8, 8, 3, 2, 1])[0]
        slug, priority = chance.choice([None, None, None, "s", "t"]), chance.choice([None, None, 2, 1])
        base = client.replica.version("tasks", row_id) if chance.random() < 0.3 else None
        secret = f"{MARKER}-{chance.randrange(100)}"
        if masked := client.replica.masked_task(row_id):
            project, secret = masked[1], masked[SECRET]
        return task(row_id, project, title, slug, priority, chance.choice([0, 1, 2, 9]), base, secret)
    if roll < 0.78:
        return Write("tasks", row_id, None)
    note = f"n{chance.randrange(4)}"
    if roll < 0.96:
        return Write("notes", note, (note, project, row_id) if roll < 0.92 else None)
    return _access(chance)
