"""The few messages of a watch socket that the samples need, as the protocol spells them (REMOTE.md)."""

import json

from release.deployment import WAIT_SECONDS


def _tagged(value):
    if isinstance(value, dict):
        return {"t": "object", "v": [[key, _tagged(item)] for key, item in value.items()]}
    return {"t": "string" if isinstance(value, str) else "number", "v": value}


def _plain(pairs):
    return dict(pairs["v"]) if pairs["t"] == "object" else pairs.get("v")


def watch(socket, watch_id, region):
    about = {"watchId": watch_id, "clientId": "ann-watch", "operationId": "in_region", "params": {"region": region}}
    socket.send(json.dumps(_tagged({"revision": 1, "kind": "watch", **about})).encode())


def next_result(socket):
    """The watch's id, and its rows' ids or the code of its failure."""
    message = json.loads(socket.recv(WAIT_SECONDS), object_hook=_plain)
    return message["watchId"], message.get("code") or [row["id"] for row in message["rows"]]
