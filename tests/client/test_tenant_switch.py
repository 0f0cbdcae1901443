"""A device whose credentials become another tenant's. Its outbox must not follow them."""

import pytest

import lab
from durable.partition.base import epochs
from durable.protocol.errors import SyncError
from support.admin import operate
from support.rows import commit, example_app, item, task
from support.servers import refused, retryable, stored_ids


def switched(server, device, partition):
    """The same local data, with a token for another partition."""
    other = server.device(partition, client_id=device.client_id)
    other.epoch, other.subscriptions = device.epoch, device.subscriptions
    return other


def items(server, partition):
    device = server.device(partition)
    device.subscribe(lab.items, projectId="p")
    device.sync()
    return list(device.rows(lab.items))


def give_untagged_epoch(server, partition):
    """As the first release made them."""
    epoch = partition[-22:]
    for database in ("DB", "MORE"):
        server.sql(
            "UPDATE _sync_partitions SET epoch = ? WHERE _sync_partition = ?", epoch, partition, database=database
        )
    return epoch


def test_a_push_and_a_pull_are_refused_with_the_cause(server, partition):
    device, other = server.device(partition), f"{partition}-other"
    device.commit(task("mine"))
    stray = switched(server, device, other)

    for attempt in (lambda: stray.commit(task("queued"), commit_id="c"), stray.sync):
        with refused("sync.forbidden", 403) as caught:
            attempt()
        assert "another partition" in caught.value.message and partition not in caught.value.message
    with stray.connect() as connection, refused("sync.forbidden"):
        connection.send([commit(task("queued"), commit_id="c")])

    assert stored_ids(server, other, "tasks") == []
    assert device.commit(task("queued"), commit_id="c") == "applied"


def test_a_schema_floor_does_not_hand_out_the_other_epoch(server, partition):
    device = server.device(partition)
    device.sync()
    stray = switched(server, device, f"{partition}-other")
    stray.schema = type(device.schema)(version=99, tables=list(device.schema.tables.values()))
    with refused("sync.forbidden", 403):
        stray.sync()


@pytest.mark.parametrize("event", ["rotate", "delete", "import", "import of another's file"])
def test_a_partitions_own_clients_are_still_reset(operated, partition, tmp_path, event):
    device, other = operated.device(partition), f"{partition}-other"
    device.commit(item("a"))
    operated.device(other).commit(item("b"))
    if event.startswith("import"):
        operate("export", partition if event == "import" else other, tmp_path / "backup")
        operate("import", partition, tmp_path / "backup")
    else:
        operate(event, partition, *(["--yes"] if event == "delete" else []))

    with refused("sync.forbidden", 403):
        switched(operated, device, other).sync()
    assert device.sync_once().header.reset_required
    assert device.commit(item("queued")) == "applied"
    with refused("sync.forbidden", 403):
        switched(operated, device, other).sync()
    assert items(operated, other) == ["b"]


def test_an_untagged_epoch_is_refused_while_its_partition_is_in_it(operated, partition):
    names = [f"{n}-{partition}{n}" for n in range(6)]  # Some in each database.
    for name in names:
        operated.device(name).sync()
        device = operated.device(f"seed-{name}")
        device.epoch = give_untagged_epoch(operated, name)
        with refused("sync.forbidden", 403):
            switched(operated, device, partition).commit(item("queued"))
    assert items(operated, partition) == []


def test_an_untagged_epoch_of_nobody_is_reset_and_searched_for_once(in_process):
    world = in_process(example_app)
    world.device().sync()

    def calls(epoch):
        device, before = world.device(), world.database.calls
        device.epoch = epoch
        assert device.sync_once().header.reset_required
        return world.database.calls - before

    assert [calls("an-old-one"), calls("an-old-one")] == [2, 1]
    for n in range(epochs.SEARCHES.burst - 1):
        calls(str(n))
    with pytest.raises(SyncError) as caught:
        calls("one too many")
    assert caught.value.retryable
    world.host.advance(10_000)
    assert calls("one too many") == 2


def test_a_failed_search_resets_nobody(server, partition):
    device = server.device(partition)
    device.sync()
    device.epoch = "an-old-one"
    server.inject("before", match="AS owner")
    with retryable():
        device.sync_once()
