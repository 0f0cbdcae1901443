"""A database that went back in time, and the explicit rotation."""

import pytest

import lab
from durable.protocol.requests import ACCEPT_EXTERNAL, ACCEPT_SIGNED_URLS, PullHeader
from support.rows import item, task, tasks
from support.servers import call_edge, references, refused


def back_up(server):
    """Returns a function that puts every table back as it is now."""
    listed = server.sql("SELECT name FROM sqlite_master WHERE type = 'table' AND sql LIKE '%_sync_partition%'")
    names = [row["name"] for row in listed]
    for name in names:
        server.sql(f'CREATE TABLE "old {name}" AS SELECT * FROM "{name}"')

    def restore():
        steps = ('DELETE FROM "{0}"', 'INSERT INTO "{0}" SELECT * FROM "old {0}"', 'DROP TABLE "old {0}"')
        server._workerd.batch("DB", [(step.format(name), ()) for name in names for step in steps])

    return restore


@pytest.mark.parametrize("object_is", ["live", "cold"])
def test_a_replaced_database_resets_clients_sockets_and_segments(server, partition, object_is):
    device = server.device(partition)
    device.commit(task("kept"))
    device.pull = PullHeader(accept=ACCEPT_EXTERNAL | ACCEPT_SIGNED_URLS)
    device.subscribe(tasks, project_id="p")
    (old,), epoch = references(device.sync_once()), device.epoch
    old_keys, restore = server.r2_objects(partition), back_up(server)
    device.commit(task("lost"), commit_id="replayed")
    with device.connect() as connection:
        connection.sync()
        restore()
        if object_is == "cold":
            server.evict(partition)
        assert server.http.get(old.url).json()["code"] == "sync.not_found"
        assert connection.wait_closed()[0] == 1012
    device.sync()
    assert (device.epoch != epoch, list(device.rows(tasks))) == (True, ["kept"])
    assert len(server.r2_objects(partition).keys() - old_keys.keys()) == 1
    assert device.commit(task("lost"), commit_id="replayed") == "applied"


@pytest.mark.parametrize("object_is", ["live", "cold"])
def test_a_client_is_reset_even_when_the_new_log_has_passed_its_cursor(server, partition, object_is):
    away = server.device(partition)
    away.subscribe(tasks, project_id="p")
    away.commit(task("kept"))
    restore = back_up(server)
    away.commit(task("lost"))
    away.sync()
    restore()
    if object_is == "cold":
        server.evict(partition)
    server.advance_clock(31)
    assert server.device(partition).push(*([task(name)] for name in "abc")).results[-1].commit_seq == 4
    assert away.subscriptions["tasks"].cursor == 2
    refused_push = away.push([task("queued")])
    assert (refused_push.header.reset_required, refused_push.frames) == (True, [])
    away.sync()
    assert list(away.rows(tasks)) == ["a", "b", "c", "kept"]


def test_an_explicit_rotation_keeps_rows_and_results(labs, partition):
    device = labs.device(partition)
    device.commit(item("1"), commit_id="once")
    device.pull = PullHeader(accept=ACCEPT_EXTERNAL)
    device.subscribe(lab.items, org_id="o")
    (old,) = references(device.sync_once())
    with device.connect() as connection:
        connection.drain()
        epoch = call_edge(labs, "rotate_epoch", partition)
        assert connection.wait_closed()[0] == 1012
    with refused("sync.not_found", 404):
        device.download(device.subscriptions["items"], old)
    assert device.sync_once().header.reset_required
    device.sync()
    assert (device.epoch, list(device.rows(lab.items))) == (epoch, ["1"])
    assert device.commit(item("1"), commit_id="once") == "cached"
