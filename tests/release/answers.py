"""Questions put to a deployment that has reopened the sample `in_use`. Every version should answer them alike.

As a program: answers.py APP SAMPLE FILE serves the app with the kit on the path, and writes its answers to the file.
"""

import hashlib
import sys
import tempfile
from base64 import b64decode
from pathlib import Path

import httpx
import msgspec

from durable.testing import Reply, upsert
from release import replica
from release.app.worker.app import Reading, app, readings, stations
from release.deployment import PARTITION, serving, wait_for
from release.sample import Sample, to_base64, write_json
from release.scenario import LATE_PHOTO, subscribe_all


def _plain(value):
    return msgspec.json.decode(msgspec.json.encode(value))


def held_by(device):
    """Each row that it has, with its version."""
    return {
        table.name: {
            row_id: [device.versions(table)[row_id], _plain(row)] for row_id, row in device.rows(table).items()
        }
        for table in app.schema.tables.values()
    }


def all_rows(deployment, *regions, partition=PARTITION):
    device = subscribe_all(deployment.device("root", "newcomer", partition), *(regions or ("north", "south")))
    device.sync()
    return held_by(device)


def admin(deployment, _):
    yield "schema", deployment.admin("schema")
    yield "partitions", deployment.admin("partitions")
    for action in ("status", "clients", "commits", "rejections", "reactions"):
        yield action, deployment.admin(action, partition=PARTITION)
    yield "result", deployment.admin("result", partition=PARTITION, client="ann-phone", commit="conflict")
    yield "history", deployment.admin("history", partition=PARTITION, table="readings", row="full")


def rows(deployment, _):
    """The ids are listed too, so that a row too many shows."""
    found = all_rows(deployment)
    yield from found.items()
    yield "ids", [list(table) for table in found.values()]
    device = deployment.device("ann", "ann-phone")
    yield "search", device.query("find", text="zurich SNOW")
    yield "query", device.query("in_region", region="north")


def returning(deployment, sample, client_id, **claims):
    """A device where the sample left it, but without its rows. So it shows what it is sent from there on."""
    kept = sample.notes["devices"][client_id]
    device = deployment.device(kept["actor"], client_id, **claims)
    device.epoch = kept["epoch"]
    for name, position in kept["positions"].items():
        device.subscribe(app.schema.tables[name], region=["north"])
        device.subscriptions[name].cursor, device.subscriptions[name].bootstrap_state = position
    return device


def _round(device):
    reply = device.sync_once()
    sections = {
        name: [section.start.status, section.start.bootstrap, [commit.commit_seq for commit in section.commits]]
        for name, section in reply.sections.items()
    }
    cursors = [subscription.cursor for subscription in device.subscriptions.values()]
    found = {name: table or None for name, table in held_by(device).items()}
    return {"reset": bool(reply.header.reset_required), "sections": sections, "cursors": cursors, "rows": found}


def pulls(deployment, sample):
    yield "on a lease", _round(returning(deployment, sample, "ann-phone", outage=True))
    yield "from a cursor", _round(returning(deployment, sample, "ann-phone"))
    yield "within a bootstrap", _round(returning(deployment, sample, "bob-halfway"))
    behind = returning(deployment, sample, "ann-phone")
    behind.subscriptions["sealed"].cursor = 0
    yield "before the horizon", _round(behind)["sections"]


def replays(deployment, sample):
    device = deployment.device("ann", "ann-phone")
    for commit_id, body in sample.notes["pushes"].items():
        reply = Reply(device.post(b64decode(body)).raise_for_status().content)
        yield commit_id, _plain([frame for frame in reply.frames if hasattr(frame, "client_commit_id")])
    yield "command", device.command("enrol", "enrol-once", id="cy", region="north")
    yield "server write", deployment.ask("server_write", PARTITION)
    device = returning(deployment, sample, "ann-phone")
    (result,) = device.push([upsert(readings, Reading("next", "north", 1))]).results
    yield "next commit", [result.status, result.commit_seq]


def transfers(deployment, sample):
    http, urls = deployment.http, sample.notes["urls"]
    headers = {**deployment.device("bob", "bob-segments").headers, "x-syncular-scopes": '{"region":["north"]}'}
    for name, response in (
        ("signed segment", http.get(urls["segment"])),
        ("segment", http.get(urls["segment"].partition("?")[0], headers=headers)),
    ):
        yield name, [response.status_code, hashlib.sha256(response.content).hexdigest() in urls["segment"]]
    download = http.get(urls["download"])
    yield "signed download", to_base64(download.content) if download.is_success else download.status_code
    yield "signed upload", http.put(urls["upload"], content=LATE_PHOTO).status_code


def reactions(deployment, _):
    def statuses():
        return {item["key"]: item["status"] for item in deployment.admin("reactions", partition=PARTITION)["items"]}

    deployment.ring(0)
    wait_for(lambda: statuses()["pending"] == "completed")
    yield "statuses", statuses()
    yield "delivered", deployment.ask("take", "delivered")


def _outcome(outcome):
    rejection = outcome.rejection and [outcome.rejection.code, outcome.rejection.server_row]
    return _plain([outcome.status, rejection, [[write.table, write.row_id, write.values] for write in outcome.writes]])


def _replica_state(client):
    return {
        "rows": _plain([client.rows(stations), client.rows(readings)]),
        "versions": [int(client.version(readings, row.id)) for row in client.rows(readings)],
        "pending": client.pending(),
        "rejected": list(map(_outcome, client.rejected())),
        "subscriptions": [subscription.status for subscription in client.subscriptions()],
    }


def outbox(deployment, sample):
    replies = []

    def note(response):
        if response.url.path == "/sync":
            replies.append(Reply(response.read()))

    with (
        tempfile.TemporaryDirectory() as scratch,
        httpx.Client(event_hooks={"response": [note]}, trust_env=False, timeout=60) as http,
        replica.reopen(deployment, sample, Path(scratch, "replica"), http=http) as client,
    ):
        yield "before", _replica_state(client)
        client.sync()
        yield "after", _replica_state(client)
    yield "outcomes", [outcome for reply in replies for outcome in reply.outcomes]
    starts = [section.start for reply in replies for section in reply.sections.values()]
    yield "reset", any(reply.header.reset_required for reply in replies) or any(start.bootstrap for start in starts)
    yield "on the server", all_rows(deployment)["readings"]


TOPICS = {topic.__name__: topic for topic in (admin, rows, pulls, replays, transfers, reactions, outbox)}


def on(topic, deployment, sample):
    return {f"{topic}: {name}": answer for name, answer in TOPICS[topic](deployment, sample)}


def collect(deployment, sample):
    found = {}
    for topic in TOPICS:
        deployment.restore(sample)
        found |= on(topic, deployment, sample)
    return found


if __name__ == "__main__":
    folder, sample_folder, file = map(Path, sys.argv[1:])
    with serving(folder) as started:
        write_json(file, collect(started, Sample.load(sample_folder)))
