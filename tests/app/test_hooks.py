"""Validators and scope resolvers (§3.2, §6.7, §6.8)."""

import json

import pytest

import lab
from durable.testing import Reply, delete, upsert
from support.rows import commit, fill, item, probe, report
from support.servers import d1_cost, eventually, past_the_deadline, retryable, stored, stored_ids, together

P = {"projectId": "p"}


def call(method, *arguments, table="items", **named):
    return ["call", method, table, arguments, named]


def test_row_validators_reject_with_details(labs, partition):
    device = labs.device(partition)
    reply = device.push([item("a", kind="pinned")], [item("b"), item("c", kind="bad")], [delete(lab.items, "a")])
    assert reply.outcomes == ["applied", "item.bad", "item.pinned"]
    (entry,) = reply.frames[2].entries
    assert entry.op_index == reply.results[1].results[0].op_index == 1
    assert json.loads(entry.details) == {"fieldPaths": ["kind"], "reason": "bad_kind", "references": {"row": "row-c"}}
    assert device.commit(delete(lab.items, "absent")) == "applied"
    outsider = labs.device(partition, "bob", {"org_id": ["o"], "projectId": ["q"]})
    assert outsider.commit(item("c", kind="bad")) == "sync.forbidden"


def test_evidence(labs, partition):
    device = labs.device(partition)
    device.commit(item("a", kind="old"), item("b", kind="gone"))
    operations = [
        item("a", kind="new", project_id="q"),
        delete(lab.items, "b"),
        delete(lab.items, "z"),
        item("c"),
        item("a"),
    ]
    assert report(device, ["evidence", 5], beside=operations)[0] == [
        [0, "upsert", "a", "old", ["new", "p"], 1, 2],
        [1, "delete", "b", "gone", None, 1, None],
        [2, "delete", "z", None, None, None, None],
        [3, "upsert", "c", None, [None, "p"], None, 1],
        [4, "upsert", "a", "new", [None, "p"], 2, 3],
    ]


def test_reads_see_d1_the_group_and_the_commit_but_no_rejected_commit(labs, partition):
    device = labs.device(partition)
    device.commit(*(item(name, kind="k", amount=10**at, ratio=0.5) for at, name in enumerate("abcd")))
    labs.device(partition + "-other").commit(item("foreign", kind="k", amount=7))
    steps = [
        call("scan", P),
        call("scan_by_index", "items_by_kind", "p", "k"),
        call("scan_by_index", "items_by_kind", "p", None),
        call("scan", {"projectId": ["p", "q"], "org_id": "o"}, after="b", limit=3),
        call("count", P),
        call("count_by_index", "items_by_kind", "p", "k"),
        call("sum", "amount", P),
        call("sum_by_index", "ratio", "items_by_kind", "p", "k"),
        *(call("version", row_id) for row_id in ("a", "b", "d", "rejected")),
        call("get", "f"),
    ]
    reply = device.push(
        [delete(lab.items, "a"), item("e", kind="k", amount=10_000)],
        [item("rejected", kind="k"), delete(lab.items, "d"), item("x", kind="bad")],
        [item("b", amount=-20), delete(lab.items, "c"), item("f", project_id="q"), probe(*steps, ["report"])],
    )
    *seen, row = json.loads(reply.results[2].results[0].message)
    assert seen == [["b", "d", "e"], ["d", "e"], ["b"], ["d", "e", "f"], 3, 2, 10_980, 0.5, None, 2, 1, None]
    assert row["project_id"] == "q"


def test_integer_sums_are_exact(labs, partition):
    device = labs.device(partition)
    fill(device, (item(str(n), amount=2**53 - 1 - n) for n in range(299)))
    assert report(device, call("sum", "amount", P)) == [sum(2**53 - 1 - n for n in range(299))]
    too_many = report(device, call("count", P), beside=[item("x"), item("y")])
    assert too_many[0][0] == "sync.storage.scan_too_large"


@pytest.mark.parametrize("limit", [1, 2, 1000])
@pytest.mark.parametrize(("method", "arguments"), [("scan", [P]), ("scan_by_index", ["items_by_kind", "p", None])])
def test_paging_gives_each_row_once_in_byte_order(labs, partition, method, arguments, limit):
    device = labs.device(partition)
    hidden = [f"hidden{n}" for n in range(40)]
    fill(device, map(item, ["a", "\U0001f600", "", "é", *hidden]))
    staged = [item("B"), item("\uff5e"), item("a"), *(delete(lab.items, name) for name in hidden)]
    assert report(device, ["page", method, "items", arguments, limit], beside=staged) == [
        ["", "B", "a", "é", "\uff5e", "\U0001f600"]
    ]


@pytest.mark.parametrize(
    ("step", "code"),
    [
        (call("scan", {}), "scan_requires_scope"),
        (call("scan", None), "scan_requires_scope"),
        (call("scan", {"projectId": []}), "scan_requires_scope"),
        (call("count", {"private": "private"}), "scan_requires_scope"),
        (call("scan_by_index", "private", "private"), "index_not_found"),
        (call("scan_by_index", "private", table="opaque"), "index_not_materialized"),
        (call("sum", "number", {"project_id": "p"}, table="opaque"), "index_not_materialized"),
        (call("scan_by_index", "items_by_kind", "private"), "index_value_count_mismatch"),
        (call("count_by_index", "items_by_kind", "p", "k", "private"), "index_value_count_mismatch"),
        *((call("scan", P, limit=limit), "invalid_limit") for limit in (0, 1001, 1.5, True, "3")),
        (call("scan_by_index", "items_by_kind", "p", 7), "invalid_value"),
        (call("get", "\ud800"), "invalid_value"),
        (call("sum", "kind", P), "column_not_numeric"),
        (["read_for_ever"], "too_many_reads"),
        (["forget_to_page"], "too_many_reads"),
    ],
)
def test_misuse_has_a_stable_code_and_a_private_message(labs, partition, step, code):
    ((found, message),) = report(labs.device(partition), step)
    assert found == f"sync.storage.{code}"
    assert not any(word in message for word in ("private", "items", "opaque"))


def test_a_bug_in_a_validator_is_logged_and_not_shown(labs, partition):
    reply = labs.device(partition).push(
        [item("a"), probe(["raise", "bug"])], [probe(["blame", 5])], [probe(["unzip_junk"])], [item("b")]
    )
    assert reply.outcomes == ["sync.constraint_violation"] * 3 + ["applied"]
    assert b"secret" not in reply.body
    line = eventually(
        lambda: next((line for line in labs.log().splitlines() if partition in line and "traceback" in line), None)
    )
    assert "secret cause" in json.loads(line)["traceback"]


@pytest.mark.parametrize(
    "step", [["raise", "network"], ["raise", "unavailable"], ["fail_in_javascript"], ["wrap_a_network_error"]]
)
def test_a_platform_failure_in_a_validator_is_no_verdict(labs, partition, step):
    with retryable():
        labs.device(partition).commit(probe(step))
    assert stored(labs, partition, "_sync_results") == []


@pytest.mark.parametrize("swallow", [[], ["swallow"]], ids=["raised", "swallowed"])
def test_a_d1_fault_in_a_validator_is_no_verdict(labs, partition, swallow):
    device = labs.device(partition)
    commits = [commit(item("before")), commit(item("a"), probe([*swallow, *call("count", P)])), commit(item("after"))]
    device.encode([])
    labs.inject("before", match="count(*)")
    with retryable():
        device.send(commits)
    assert stored_ids(labs, partition, "items") in ([], ["before"])
    assert device.send(commits).outcomes[1:] == ["applied", "applied"]


def test_a_validator_runs_once_for_racing_duplicates_and_replays(labs, partition):
    device = labs.device(partition)
    commits = [commit(probe(["sleep", 0.05])), commit(probe(["report"]))]
    body = device.encode(commits)
    together(*[lambda: Reply(device.post(body).content)] * 10)
    labs.evict(partition)
    assert device.send(commits).outcomes == ["cached", "probe.report"]
    assert report(device, *(["runs", each.client_commit_id] for each in commits)) == [1, 1]


def test_a_validator_past_its_deadline_is_rejected_and_its_view_closed(labs, partition):
    device = labs.device(partition)
    late = commit(item("a"), probe(["outlive", partition]))
    reply = past_the_deadline(labs, lambda: device.send([late, commit(item("b"))]))
    assert reply.outcomes == ["sync.constraint_violation", "applied"]
    assert device.send([late]).outcomes == ["sync.constraint_violation"]
    assert report(device, ["runs", partition], ["runs", late.client_commit_id]) == ["sync.storage.view_closed", 1]
    assert stored_ids(labs, partition, "items") == ["b"]


def test_the_deadline_leaves_out_storage_waits_and_pulls_do_not_wait(labs, partition, pool):
    device, reader = labs.device(partition), labs.device(partition)
    device.commit(item("a"))
    labs.inject("hold", match="count(*)")
    pushing = pool.submit(device.commit, item("staged"), probe(call("count", P)))
    labs.wait_until_held()
    reader.subscribe(lab.items, projectId="p")
    reader.sync()
    assert list(reader.rows(lab.items)) == ["a"]
    labs.advance_clock(2 * lab.app.limits.hook_ms / 1000)
    labs.release()
    assert pushing.result() == "applied"


def test_a_groups_validators_share_their_reads(labs, partition):
    device = labs.device(partition)
    device.commit(item("a"))
    with d1_cost(labs) as cost:
        reply = device.push(*([item(f"n{n}"), probe(call("scan", P, limit=2), call("count", P))] for n in range(20)))
    assert (reply.outcomes, cost["calls"]) == (["applied"] * 20, 3)


def member_of(labs, partition, *projects):
    admin = labs.device(partition)
    fill(admin, (upsert(lab.members, lab.Member(project, project, "member:bob")) for project in projects))
    device = labs.device(partition, "member:bob")
    device.subscribe(lab.samples, project_id=["p", "q"])
    return admin, device


def test_a_resolver_can_read_a_membership_table(labs, partition):
    admin, device = member_of(labs, partition, "p")
    assert [device.commit(upsert(lab.samples, lab.Sample(name, name))) for name in "pq"] == [
        "applied",
        "sync.forbidden",
    ]
    assert device.sync_once().sections["samples"].start.effective_scopes == {"project_id": ["p"]}
    admin.commit(delete(lab.members, "p"))
    assert device.sync_once().sections["samples"].start.status == "revoked"


def test_a_d1_fault_in_a_resolver_revokes_nothing_even_if_swallowed(labs, partition):
    _, device = member_of(labs, partition, "p")
    device.sync()
    labs.inject("before", match='"members"')
    with retryable():
        device.sync_once()
    assert device.sync_once().sections["samples"].start.status == "active"


def test_a_resolver_that_is_down_or_slow_is_a_passing_fault(labs, partition):
    with retryable():
        labs.device(partition, "down").commit(item("a"))
    with retryable():
        past_the_deadline(labs, lambda: labs.device(partition, "slow").commit(item("a")))
    assert stored(labs, partition, "_sync_results") == []


def test_a_resolver_with_a_bug_fails_closed(labs, partition):
    device = labs.device(partition, "buggy")
    device.subscribe(lab.items, projectId="p")
    assert device.commit(item("a")) == "sync.forbidden"
    assert device.sync_once().sections["items"].start.status == "revoked"
