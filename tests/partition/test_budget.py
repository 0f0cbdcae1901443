"""What requests cost in D1, counted on workerd. The counts must be those that docs/performance.md publishes."""

import re
from pathlib import Path

import pytest

from durable.partition.pull.snapshot import VALUES_PER_READ
from durable.protocol.requests import PullHeader
from support import ROOT
from support.rows import commit, fill, task, tasks
from support.servers import d1_cost

LARGE = 10_000
_TABLE = (ROOT / "docs/performance.md").read_text().partition("## Cost in D1")[2]
PUBLISHED = {
    request: tuple(map(int, counts))
    for request, *counts in re.findall(r"^\| (.+) \| (\d+) \| (\d+) \| (\d+) \|$", _TABLE, re.MULTILINE)
}
ONE_INSERT = "Commit of 1 insert, with or without a pull"


@pytest.fixture(scope="module")
def partitions(example_server):
    for size in (10, LARGE):
        fill(example_server.device(f"budget-{size}"), (task(f"old{n:05}", f"old{n % 10}") for n in range(size)))
    return "budget-10", f"budget-{LARGE}"


def cost_of(server, partitions, prepare):
    """Calls, rows written and rows read. They must be the same in the small partition and the large one."""
    costs = []
    for partition in partitions:
        device = server.device(partition)
        device.commit(task("warm", "warm"))
        act = prepare(device)
        with d1_cost(server) as cost:
            act()
        costs.append((cost["calls"], cost["rows_written"], cost["rows_read"]))
    assert costs[0][:2] == costs[1][:2]
    assert abs(costs[0][2] - costs[1][2]) <= 3  # A range that ends at the table's end reads one row fewer.
    return costs[1]


def test_each_published_count_is_pinned_here():
    source = Path(__file__).read_text()
    assert (len(PUBLISHED), [request for request in PUBLISHED if f'"{request}"' not in source]) == (11, [])


@pytest.mark.parametrize(
    ("name", "commits", "operations", "projects", "row"),
    [
        ("one", 1, 1, 1, ONE_INSERT),
        ("hundred", 1, 100, 1, "Commit of 100 inserts"),
        ("scattered", 1, 100, 100, "The same over 100 scope values"),
        ("fifty", 50, 1, 1, "50 commits in one request"),
    ],
)
def test_pushes(server, partitions, name, commits, operations, projects, row):
    pushed = [[task(f"{name}{c}-{n}", f"{name}{n % projects}") for n in range(operations)] for c in range(commits)]
    assert cost_of(server, partitions, lambda device: lambda: device.push(*pushed)) == PUBLISHED[row]


def test_a_new_clients_first_commit(server, partitions):
    def prepare(device):
        device.client_id = "a new one"
        return lambda: device.commit(task("first"))

    assert cost_of(server, partitions, prepare) == PUBLISHED["The same as a new client's first request"]


def test_a_push_with_its_pull(server, partitions):
    def prepare(device):
        device.subscribe(tasks, project_id="both")
        device.sync()
        return lambda: device.send([commit(task("both", "both")), PullHeader(), *device.subscriptions.values()])

    assert cost_of(server, partitions, prepare) == PUBLISHED[ONE_INSERT]


def test_an_idle_pull(server, partitions):
    def prepare(device):
        for n in range(10):
            device.subscribe(tasks, str(n), project_id=f"idle{n}")
        device.sync()
        device.commit(task("elsewhere", "elsewhere"))
        return lambda: [device.sync_once() for _ in range(3)]

    assert cost_of(server, partitions, prepare) == PUBLISHED["Repeated idle pull, 10 subscriptions"]


def test_a_bootstrap(server, partitions):
    def prepare(device):
        fill(device, (task(f"boot{n}", f"boot{n % 3}") for n in range(600)))
        device.client_id += "-new"
        device.subscribe(tasks, project_id=["boot0", "boot1", "boot2"])
        return device.sync

    assert cost_of(server, partitions, prepare) == PUBLISHED["A new client's bootstrap of 600 rows over 3 scope values"]


def test_a_validators_index_lookup(server, partitions):
    cost = cost_of(server, partitions, lambda device: lambda: device.commit(task("urgent", "old1", priority=1)))
    assert cost == PUBLISHED["The same with a validator's index lookup"]


def test_validators_lookups_share_one_call(server, partitions):
    pushed = [[task(f"shared{n}", f"shared{n // 4}", priority=1)] for n in range(48)]
    replies = []
    cost = cost_of(server, partitions, lambda device: lambda: replies.append(device.push(*pushed)))
    assert cost == PUBLISHED["48 commits that each look up an index, 12 of them rejected"]
    assert replies[1].outcomes == ["applied", "applied", "applied", "task.too_many_urgent"] * 12


@pytest.mark.parametrize("more_values", [0, 5000])
def test_a_bootstrap_page_costs_the_same_however_far_in(server, partitions, more_values):
    device = server.device(partitions[1])
    device.subscribe(tasks, project_id=[f"old{n}" for n in range(10)] + [f"z{n}" for n in range(more_values)])
    device.pull = PullHeader(limit_snapshot_rows=700, max_snapshot_pages=1)
    while len(device.rows(tasks)) < LARGE - 700:
        with d1_cost(server) as cost:
            device.sync_once()
        assert cost["rows_read"] <= 700 + 50 + min(more_values, VALUES_PER_READ)


def test_a_reply_that_fills_up_reads_few_rows_twice(server, partition):
    fill(server.device(partition), (task(f"{n:05}", meta=f'"{"x" * 350}"') for n in range(12_000)))
    device = server.device(partition)
    device.subscribe(tasks, project_id="p")
    device.pull = PullHeader(limit_snapshot_rows=50_000)
    with d1_cost(server) as cost:
        device.sync()
    assert (len(device.rows(tasks)), cost["rows_read"] < 13_000) == (12_000, True)


def test_a_pull_from_d1_reads_only_what_it_returns(server, partition):
    writer = server.device(partition)
    for _ in range(2):
        writer.push(*([task(str(n), "busy" if n % 100 else "quiet")] for n in range(500)))
    server.evict(partition)
    for project, limit, expected in [("quiet", 0, 10), ("busy", 10, 10)]:
        device = server.device(partition)
        device.subscribe(tasks, project_id=[project, "unused"])
        device.subscriptions["tasks"].cursor, device.pull = 0, PullHeader(limit)
        device.encode([])
        with d1_cost(server) as cost:
            assert len(device.sync_once().sections["tasks"].commits) == expected
        assert cost["rows_read"] <= 200


@pytest.mark.parametrize(
    ("changes", "row"),
    [
        ({"title": "other"}, "An update that changes no indexed column"),
        ({"priority": 2}, "An update of one index's column"),
    ],
)
def test_an_update(server, partitions, changes, row):
    def prepare(device):
        device.commit(task("updated", "warm"))
        return lambda: device.commit(task("updated", "warm", **changes))

    assert cost_of(server, partitions, prepare) == PUBLISHED[row]
