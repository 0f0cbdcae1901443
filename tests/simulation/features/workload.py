"""What a seed does, and what must hold once the faults have stopped."""

from functools import partial

from durable import rpc
from durable.protocol.jsontext import content_id
from durable.storage.bucket import blob_key
from simulation.chance import require
from simulation.features.model import GRACE_MS, PROJECTS, Doc, within
from simulation.features.users import Device, Operator, Watcher
from simulation.features.world import ACTORS

ACTIONS = 24
FILES = (b"x", b"y")


async def uses(world):
    chance, model, (site,) = world.chance, world.model, world.sites
    devices, operator = [Device(world, actor) for actor in ACTORS], Operator(world, "admin")
    watchers = [Watcher(world, actor) for actor in chance.sample(ACTORS, chance.choice([1, 1, 2]))]
    for work in (*(each.sync() for each in devices), *(each.connect() for each in watchers)):
        await work
    chance.start_faults()
    weights = [weight * chance.choice([0.3, 1, 4]) for weight in _ACTIONS.values()]
    for _ in range(ACTIONS):
        if work := chance.choices(list(_ACTIONS), weights)[0](world, chance.choice(devices), operator):
            world.call(work)
        if (roll := chance.random()) < 0.02:
            site.overlap(chance.choice([100, 2500]))
        elif roll < 0.15:
            site.current.hibernate()
        await chance.loop.sleep(chance.choice([0, 0, 10, 40, 200, 200, 1500, chance.choice([200, GRACE_MS])]))
    chance.stop_faults()
    model.is_down.append((model.now, False))
    await chance.loop.idle()
    # A batch whose instance ended before it heard of it is announced, and its blobs swept, after the next call.
    await devices[0].upload(b"never attached")
    await chance.loop.idle()
    for each in watchers:
        expected = {key: doc.title for key, doc in within(model.states.last, model.grants[each.actor].last).items()}
        is_told = each.rows == expected or site.may_be_unaware
        require(is_told, "watches", each.actor, "is left with", each.rows, "in place of", expected)
    kept = {blob_key("one", blob) for blob in model.referenced}
    require(world.bucket.objects.keys() == kept, "blobs", "R2 has", list(world.bucket.objects), "in place of", kept)
    await operator.check()


def _edit(world, device, operator):
    chance = world.chance
    blob = chance.choice([None, *map(content_id, FILES)])
    doc = Doc(chance.choice(PROJECTS), chance.choice("stu"), chance.choice([None, *[chance.randbytes(1)] * 3]), blob)

    async def edit(row_id):
        device.is_busy = True
        if blob and chance.random() < 0.6:
            await device.upload(next(data for data in FILES if content_id(data) == blob))
        await device.sync(row_id, None if chance.random() < 0.15 else doc)

    return None if device.is_busy else edit(chance.choice("ab"))


def _pull(world, device, operator):
    return None if device.is_busy else device.sync()


def _change_access(world, device, operator):
    model = world.model
    model.grants[device.actor].append((model.now, frozenset(world.chance.choice(["", "p", "q", "pq", "pq"]))))
    return device.insist(partial(device.ask, rpc.ACCESS_CHANGED))


def _toggle_outage(world, device, operator):
    world.model.is_down.append((world.model.now, not world.model.is_down.last and world.chance.random() < 0.7))


def _operate(world, device, operator):
    changes = (partial(operator.admin, action) for action in ("prune", "rotate", "recount"))
    return world.chance.choice([operator.browse, operator.status, partial(operator.revoke, device.actor), *changes])()


_ACTIONS = {
    _edit: 4,
    _pull: 1,
    _change_access: 0.8,
    _toggle_outage: 1,
    _operate: 1.2,
    lambda world, device, operator: device.query(): 1,
    lambda world, device, operator: device.download(content_id(world.chance.choice(FILES))): 1,
}
