"""The admin API, and the events that a server has logged."""

import json

from support import ROOT
from support.projects import durable

ADMIN_SECRET = "only the operator knows this"
READ_SECRET = "support staff know this one"


def operate(*arguments):
    """`durable partitions`, which must succeed. With --json, what it has printed is parsed."""
    done = durable(ROOT, "partitions", *arguments)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout) if "--json" in arguments else done.stdout


def admin(server, action, body=None, **params):
    headers = {"authorization": f"Bearer {ADMIN_SECRET}"}
    return server.http.request(
        "GET" if body is None else "POST", f"/admin/{action}", params=params, json=body, headers=headers
    )


def events(server, **wanted):
    lines = (json.loads(line) for line in server.log().splitlines() if line.startswith('{"') and line.endswith("}"))
    return [event for event in lines if wanted.items() <= event.items()]
