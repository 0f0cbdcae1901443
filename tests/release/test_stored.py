"""Today's kit over what a release stored. It must answer as the release did, and go on syncing."""

import gzip
import json
import subprocess
import sys
from base64 import b64decode, b64encode
from contextlib import ExitStack

import pytest

from durable.protocol.control import TAG_DELTA
from durable.testing import Reply, delete, upsert
from release import answers, compare, history, routes, scenario, watching
from release.app.worker.app import Member, Reading, members, readings
from release.deployment import PARTITION, WAIT_SECONDS, durable, wait_for
from release.sample import Sample, read_json
from support.servers import refused

CALL_HEADER = "x-durable-call"


def recorded(record, topic):
    return {name: value for name, value in read_json(record / "answers.json").items() if name.startswith(f"{topic}:")}


def plain(value):
    return json.loads(json.dumps(value))


def changed(old, new):
    """How many of D1's rows an answer took to read is no promise."""
    return [each for each in compare.differences(old, new) if "/rows_read was" not in each]


def test_every_route_is_still_served(deployment, record):
    deployment.empty()
    served = [(method, path) for path, methods in read_json(record / "routes.json").items() for method in methods]
    assert [route for route in served if not routes.is_served(deployment, *route)] == []


@pytest.mark.parametrize("topic", answers.TOPICS)
def test_it_answers_as_the_release_did(deployment, record, in_use, topic):
    deployment.restore(in_use)
    assert changed(recorded(record, topic), plain(answers.on(topic, deployment, in_use))) == []


def test_sockets_that_hibernated_under_the_release_go_on(deployment, in_use):
    deployment.restore(in_use)
    with ExitStack() as stack:
        sockets = {tag: stack.enter_context(deployment.hibernated_socket(in_use, tag)) for tag in in_use.attachments}
        (watch,) = (sockets.pop(tag) for tag in list(sockets) if tag.startswith("watch:"))
        newcomer = scenario.subscribe_all(deployment.device("root", "newcomer"))
        newcomer.sync()
        with newcomer.connect() as connection:
            present = {event.client_id: event.doc for event in connection.drain() if hasattr(event, "doc")}
        assert present == {"ann-socket": {"at": "desk"}, "bob-socket": {"noise": scenario.NOISE}}
        assert newcomer.commit(upsert(readings, Reading("new", "north", 1))) == "applied"
        for socket in sockets.values():
            message = socket.recv(WAIT_SECONDS)
            assert message[:1] == TAG_DELTA
            assert [frame.commit_seq for frame in Reply(message[1:]).sections["readings"].commits] == [12]
        results = dict(watching.next_result(watch) for _ in range(2))
        assert {name: "new" in ids for name, ids in results.items()} == {"served": True, "failed": True}
        # The attachment also says which rows its scopes depend on.
        leaving = [op for name in ("ann", "bob") for op in (delete(members, name), upsert(members, Member(name, "s")))]
        assert newcomer.commit(*leaving) == "applied"
        for socket in sockets.values():
            while (event := json.loads(socket.recv(WAIT_SECONDS))["event"]) != "sync":
                assert event == "presence"


def test_the_releases_jobs_run(deployment, in_use):
    deployment.restore(in_use)
    assert deployment.admin("status", partition=PARTITION)["horizon"] == 3
    for _ in range(4):
        deployment.ring(40 * scenario.DAY_MS)
    wait_for(lambda: deployment.ask("take", "delivered"))
    assert deployment.admin("status", partition=PARTITION)["horizon"] == 9
    assert [key for key in deployment.ask("read_bucket") if "/segments/" in key] == []


def test_the_object_understands_the_releases_worker(deployment, in_use):
    deployment.restore(in_use)
    for route, sent in in_use.notes["calls"].items():
        headers = {CALL_HEADER: b64encode(sent["call"].encode()).decode()}
        if route in ("realtime", "watch"):
            with deployment.socket(deployment.object_path(), headers) as socket:
                assert socket.response.status_code == 101
        else:
            response = deployment.http.post(deployment.object_path(), headers=headers, content=b64decode(sent["body"]))
            assert (route, response.status_code) == (route, 200)
            assert route != "commit" or (response.json()[0][0], response.json()[1]) == (2, True)


def test_the_releases_epoch_is_refused_by_another_partition(deployment, in_use):
    deployment.restore(in_use)
    stray = deployment.device("ann", "ann-phone", "another")
    stray.epoch = in_use.notes["devices"]["ann-phone"]["epoch"]
    with refused("sync.forbidden", 403):
        stray.commit(upsert(members, Member("queued", "north")))


@pytest.mark.parametrize("over", ["nothing", "the release's rows"])
def test_the_releases_backup_imports_whole(deployment, record, in_use, tmp_path, over):
    deployment.empty() if over == "nothing" else deployment.restore(in_use)
    (tmp_path / "backup").write_bytes(in_use.files["backup.jsonl"])
    deployment.partitions("import", PARTITION, tmp_path / "backup")
    assert compare.differences(recorded(record, "rows"), plain(answers.on("rows", deployment, in_use))) == []
    device = deployment.device("ann", "ann-phone")
    replayed = [device.commit(upsert(members, Member("x", "north")), commit_id=name) for name in ("full", "conflict")]
    assert replayed == ["cached", "sync.version_conflict"]
    assert deployment.http.get(scenario.blob_path(scenario.PHOTO), headers=device.headers).is_success
    outbox = answers.on("outbox", deployment, in_use)
    assert (outbox["outbox: reset"], outbox["outbox: outcomes"]) == (True, ["cached", "applied", "applied"])
    assert plain(outbox["outbox: on the server"]) == recorded(record, "outbox")["outbox: on the server"]


def test_an_import_that_the_release_left_half_done_is_finished(deployment, record, tmp_path):
    sample = Sample.load(record / "half_imported")
    deployment.restore(sample)
    assert deployment.admin("status", partition=PARTITION)["state"] == "importing"
    (tmp_path / "backup").write_bytes(gzip.decompress(sample.files["backup.jsonl.gz"]))
    deployment.partitions("import", PARTITION, tmp_path / "backup")
    device = deployment.device("root", "old")
    device.epoch = sample.notes["old epoch"]
    scenario.subscribe_all(device, "n").sync()
    assert (len(device.rows(members)), "replaced" in device.rows(members)) == (1050, False)
    assert device.query("find", text="hail") == [{"id": "last"}]
    assert device.commit(upsert(members, Member("next", "n"))) == "applied"
    status = deployment.admin("status", partition=PARTITION)
    assert (status["state"], status["rows"], status["seq"]) == ("ready", 1052, 5)


def test_the_release_serves_what_todays_kit_has_stored(deployment, stations, record, tmp_path):
    """As after a rollback. The release's code comes out of this repository's history."""
    if not history.has(record.name):
        pytest.skip(f"this checkout's history lacks {record.name}")
    assert "0002_upgrade.sql" in durable(stations, "migrate", "new", "upgrade")
    scenario.in_use(deployment).save(tmp_path / "sample")
    assert "_sync_untagged_epochs" in (tmp_path / "sample/database.sql").read_text()
    today = plain(answers.collect(deployment, Sample.load(tmp_path / "sample")))
    old = history.environment(record.name, tmp_path / "kit")
    subprocess.run([sys.executable, "-m", "durable", "--folder", stations, "migrate", "check"], check=True, **old)
    arguments = [stations, tmp_path / "sample", tmp_path / "answers"]
    subprocess.run([sys.executable, "-m", "release.answers", *arguments], check=True, **old)
    released = read_json(tmp_path / "answers")
    # The first release does not find a conflict's shared row, so it replays the rejection alone.
    assert released.pop("replays: conflict")[0]["results"][0]["code"] == "sync.version_conflict"
    # Nor can it read today's signed URLs. They last minutes, and a client that is refused asks for another.
    signed = [released.pop(f"transfers: signed {kind}") for kind in ("segment", "download", "upload")]
    assert signed == [[403, False], 403, 403]
    # The charts' latest counts are in the witness, where it does not look.
    assert [each for each in changed(released, today) if "status/activity/" not in each] == []
