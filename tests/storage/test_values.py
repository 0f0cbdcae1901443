"""Every value survives D1, in the log and in the tables, and large ones fit the isolate."""

import json
import math
import random
import struct

import pytest

import lab
from durable import Limits
from durable.protocol.requests import ACCEPT_EXTERNAL, ACCEPT_INLINE, ACCEPT_SQLITE, PullHeader
from durable.testing import Server, SyncError, delete, upsert
from support import ROOT
from support.rows import commit, example_app, fill, report, task, tasks
from support.servers import stored, stored_ids, together
from support.values import EDGES

LIMITS = Limits()


def both_ways(server, partition, table, **scopes):
    """The rows as a bootstrap gives them and as the log does, from a cold object."""
    server.evict(partition)
    for cursor in (-1, 0):
        device = server.device(partition)
        device.subscribe(table, **scopes)
        device.subscriptions[table.name].cursor = cursor
        device.sync()
        yield device.rows(table)


@pytest.mark.parametrize("table", [lab.samples, lab.opaque], ids=["typed", "payload only"])
def test_edge_values_round_trip(labs, partition, table):
    rows = [
        lab.Sample(f"{name}{at}", "p", **{name: v}) for name, values in EDGES.items() for at, v in enumerate(values)
    ]
    rows += [lab.Sample(text, "p") for text in EDGES["text"]]
    assert labs.device(partition).commit(*(upsert(table, row) for row in rows)) == "applied"
    for found in both_ways(labs, partition, table, project_id="p"):
        assert found == {row.id: row for row in rows}


@pytest.mark.parametrize("accept", [ACCEPT_INLINE, ACCEPT_INLINE | ACCEPT_EXTERNAL | ACCEPT_SQLITE])
def test_a_bootstrap_keeps_every_bit_of_a_float(labs, partition, accept):
    chance = random.Random(1)
    powers = [2.0**power for power in range(-1074, 1024, 7)]
    numbers = [
        *powers,
        *(math.nextafter(each, 0) for each in powers),
        *struct.unpack("1500d", chance.randbytes(12_000)),
    ]
    rows = {str(at): lab.Sample(str(at), "p", real=each) for at, each in enumerate(numbers) if not math.isnan(each)}
    device = labs.device(partition)
    fill(device, (upsert(lab.samples, row) for row in rows.values()))
    device.subscribe(lab.samples, project_id="p")
    device.pull = PullHeader(accept=accept)
    device.sync()
    assert device.rows(lab.samples) == rows


@pytest.mark.parametrize(("id_length", "title"), [(5, "\x01" * 190), (600, "t")], ids=["escapes", "long keys"])
def test_a_bootstrap_whose_column_is_too_long_for_one_d1_value(in_process, id_length, title):
    world = in_process(example_app)
    device, names = world.device(), [f"{n:0{id_length}}" for n in range(4000)]
    fill(device, (task(name, title=title) for name in names))
    device.subscribe(tasks, project_id="p")
    device.sync()
    assert {name: row.title for name, row in device.rows(tasks).items()} == dict.fromkeys(names, title)


@pytest.mark.parametrize("new_id", [0, 9])
def test_a_key_edited_in_sql_costs_a_bootstrap_no_other_row(labs, partition, new_id):
    device = labs.device(partition)
    device.commit(*(upsert(lab.numbered, lab.Numbered(n, 1)) for n in range(1, 7)))
    labs.sql('UPDATE "select" SET id = ? WHERE id = 2 AND _sync_partition = ?', new_id, partition)
    device.subscribe(lab.numbered, shelf="1")
    device.pull = PullHeader(limit_snapshot_rows=2, max_snapshot_pages=1, accept=ACCEPT_INLINE)
    for _ in range(3):
        device.sync_once()
    assert {row.id for row in device.rows(lab.numbered).values()} == {1, new_id, 3, 4, 5, 6}


@pytest.mark.parametrize("edit", ["text = x'1761'", "text = x'00'", "number = x'1337'", "real = '0x10'"])
def test_a_value_of_the_wrong_type_never_goes_out_as_another(labs, partition, edit):
    device = labs.device(partition)
    device.commit(upsert(lab.samples, lab.Sample("a", "p")))
    labs.sql(f"UPDATE samples SET {edit} WHERE _sync_partition = ?", partition)
    device.subscribe(lab.samples, project_id="p")
    with pytest.raises(SyncError):
        device.sync()
    labs.sql("DELETE FROM samples WHERE _sync_partition = ?", partition)


def test_a_stray_blob_in_a_row_that_is_not_sent_does_no_harm(labs, partition):
    device = labs.device(partition)
    device.commit(*(upsert(lab.items, lab.Item(name, org)) for name, org in zip("abc", "oxo", strict=True)))
    labs.sql("UPDATE items SET kind = x'ffee' WHERE id = 'b' AND _sync_partition = ?", partition)
    device.subscribe(lab.items, org_id="o", projectId="p")
    device.sync()
    assert list(device.rows(lab.items)) == ["a", "c"]
    labs.sql("DELETE FROM items WHERE _sync_partition = ?", partition)


@pytest.mark.parametrize("value", ["2.5", "9e999", "-9e999"])
def test_a_bootstrap_takes_any_other_number_for_true(in_process, value):
    world = in_process(example_app)
    device = world.device()
    device.commit(task("a"), task("b"))
    world.sql(f"UPDATE tasks SET done = {value} WHERE id = 'b'")
    device.subscribe(tasks, project_id="p")
    device.sync()
    assert {name: row.done for name, row in device.rows(tasks).items()} == {"a": False, "b": True}


def test_odd_text_works_as_a_scope_a_client_id_and_a_partition(labs, partition):
    values = EDGES["text"][1:]
    for text in values:
        device = labs.device(partition + text, text, client_id=text)
        operations = [upsert(lab.samples, lab.Sample(value, value)) for value in values]
        assert [device.commit(*operations, commit_id=text) for _ in range(2)] == ["applied", "cached"]
        device.subscribe(lab.samples, project_id=values)
        device.pull = PullHeader(limit_snapshot_rows=1, max_snapshot_pages=3)
        device.sync()
        assert list(device.rows(lab.samples)) == sorted(values)


@pytest.mark.parametrize("column", ["text", "real", "data"])
def test_edge_values_are_found_by_index(labs, partition, column):
    device = labs.device(partition)
    values = EDGES[column][:12]
    device.commit(*(upsert(lab.samples, lab.Sample(str(at), "p", **{column: v})) for at, v in enumerate(values)))
    for at, value in enumerate(values):
        staged = upsert(lab.samples, lab.Sample("staged", "p", **{column: value}))
        step = ["find_again", "samples", f"samples_by_{column}", column]
        assert report(device, step, beside=[staged]) == [[str(at), "staged"]]


def test_nan_is_rejected_since_sqlite_would_turn_it_into_null(labs, partition):
    assert (
        labs.device(partition).commit(upsert(lab.samples, lab.Sample("a", "p", real=math.nan)))
        == "sync.invalid_request"
    )


def test_integer_keys_and_awkward_names(labs, partition):
    rows = [lab.Numbered(number, number % 2 * 10 + 2, "x") for number in (10, 9, -3, 2**53 - 1)]
    device = labs.device(partition)
    assert device.commit(*(upsert(lab.numbered, row) for row in rows), delete(lab.numbered, "010")) == "applied"
    for found in both_ways(labs, partition, lab.numbered, shelf=["2", "12", "012", "junk"]):
        assert found == {str(row.id): row for row in rows}
    assert report(device, ["page", "scan_by_index", "select", ["by 'order'", "x"], 1]) == [[-3, 10, 9, 2**53 - 1]]


def test_a_table_of_97_columns(labs, partition):
    row = lab.Wide("a", "p", *map(str, range(95)))
    device = labs.device(partition)
    assert [device.commit(upsert(lab.wide, row, base)) for base in (0, 1, 1)] == ["applied"] * 2 + [
        "sync.version_conflict"
    ]
    assert list(both_ways(labs, partition, lab.wide, project_id=["p", "q"])) == [{"a": row}] * 2


def sized(table, row_id, column, unit, size):
    """A row whose payload has exactly `size` bytes."""
    room = size - len(upsert(table, lab.Sample(row_id, "p", **{column: unit[:0]})).payload)
    width = len(unit if isinstance(unit, bytes) else unit.encode())
    filler = b"x" if isinstance(unit, bytes) else "x"
    return lab.Sample(row_id, "p", **{column: unit * (room // width) + filler * (room % width)})


@pytest.mark.parametrize("table", [lab.samples, lab.opaque], ids=["typed", "payload only"])
def test_rows_exactly_at_the_limit_fit_d1s_own_limits(in_process, table):
    """Local D1 is looser than the real one. The stand-in is not."""
    world = in_process(lab.app)
    device = world.device()
    fillings = [("text", "\x01"), ("text", '"'), ("text", "€"), ("data", b"\xff")]
    rows = [sized(table, str(at), *filling, LIMITS.row_bytes) for at, filling in enumerate(fillings)]
    assert device.commit(*(upsert(table, row) for row in rows)) == "applied"
    for _ in range(2):
        assert device.commit(upsert(table, rows[0], 7), commit_id="conflict") == "sync.version_conflict"
    assert (
        device.commit(upsert(table, sized(table, "over", "text", "€", LIMITS.row_bytes + 1))) == "sync.invalid_request"
    )
    for cursor in (-1, 0):
        world.restart()
        device = world.device()
        device.subscribe(table, project_id="p")
        device.subscriptions[table.name].cursor = cursor
        device.sync()
        assert list(device.rows(table).values()) == rows


def big(row_id, size=900 * 1024, **fields):
    return task(row_id, meta=json.dumps(random.Random(row_id).randbytes(size // 2).hex()), **fields)


def test_an_oversized_row_or_commit_is_rejected_alone(server, partition):
    commits = [[task("a")], [big("row", 4_200_000)], [task("b")], [big(str(n)) for n in range(6)], [task("c")]]
    reply = server.device(partition).push(*commits)
    assert reply.outcomes == ["applied", "sync.invalid_request", "applied", "sync.invalid_request", "applied"]
    assert stored_ids(server, partition, "tasks") == ["a", "b", "c"]


def test_the_largest_requests_fit_the_isolate(partition):
    with Server(ROOT) as server:
        device = server.device(partition)
        commits = [commit(*(big(f"{at}-{n}", 4 * 2**20 // 5) for n in range(5))) for at in range(4)]
        assert len(device.encode(commits)) > 16 * 2**20
        assert device.send(commits).outcomes == ["applied"] * 4
        assert device.commit(big("900 KB")) == "applied"
        assert stored(server, partition, "_sync_partitions", "counter")[0]["counter"] >= 5  # Several groups.
        server.evict(partition)
        for cursor in (-1, 0):
            reader = server.device(partition)
            reader.subscribe(tasks, project_id="p")
            reader.subscriptions["tasks"].cursor, reader.pull = cursor, PullHeader(accept=ACCEPT_INLINE)
            sizes = [len(reader.sync_once().body) for _ in range(7)]
            assert max(sizes) < LIMITS.reply_bytes + 1_000_000
            assert len(reader.rows(tasks)) == 21
            assert reader.rows(tasks)["3-4"].meta == tasks.codec.decode(commits[3].operations[4].payload)[5]

        # Small requests that touch much stored data are bounded too.
        conflicts = [commit(task(row_id, base=9)) for row_id in reader.rows(tasks)]
        outcomes = []
        while conflicts:
            reply = device.send(conflicts)
            assert len(reply.body) < LIMITS.reply_bytes + 1_000_000
            final = [code for code in reply.outcomes if code != "sync.idempotency_cache_miss"]
            outcomes, conflicts = outcomes + final, conflicts[len(final) :]
        assert outcomes == ["sync.version_conflict"] * 21
        deletes = [delete(tasks, row_id) for row_id in reader.rows(tasks)]
        device.commit(big("one more"))
        deletes.append(delete(tasks, "one more"))
        assert device.push(deletes, deletes[:15], deletes[15:]).outcomes == [
            "sync.invalid_request",
            "applied",
            "applied",
        ]

        # In Python, one emoji makes every character of a string take four bytes.
        wide = [task(str(n), meta=f'"😀{"x" * 900_000}"') for n in range(8)]
        assert [device.commit(*wide[:4]), device.commit(*wide[4:])] == ["applied"] * 2
        deletes = [delete(tasks, str(n)) for n in range(8)]
        assert device.push(deletes, deletes[:4]).outcomes == ["sync.invalid_request", "applied"]

        # Many clients and many partitions share the one heap.
        fill(device, (big(f"crowd{n}", 8000, project="crowd") for n in range(500)))
        crowd = [server.device(partition) for _ in range(16)]
        for each in crowd:
            each.subscribe(tasks, "first", project_id="crowd")
            each.subscribe(tasks, "second", project_id="crowd")
        together(*(each.sync_once for each in crowd))
        for n in range(30):
            assert server.device(f"{partition}-{n}").commit(big("a")) == "applied"
        assert server.heap_bytes() < 96 * 2**20
