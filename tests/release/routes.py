"""Which routes a running server has, found by asking it."""

from release.deployment import ADMIN

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
PROTOCOL = "sync realtime operations operations/realtime segments/ID blobs/ID blobs/ID/upload-grant"
CONSOLE = "console.js charts.js console.css"
READING = "partitions schema blob status clients commits rejections reactions result history"
WRITING = "retry revoke prune rotate delete"
TRANSFER = "export/mark export/rows export/changes export/records import/begin import/load import/finish"
HARNESS = {
    "sql": {"binding": "DB", "statements": [["SELECT 1", []]]},
    "inject": {"times": 0},
    "objects": {"binding": "BUCKET", "prefix": ""},
    **{name: {} for name in ("located", "waiting", "statements", "release", "heap", "loadError")},
}
PATHS = [
    *(f"/{name}" for name in PROTOCOL.split()),
    "/admin",
    "/admin/",
    *(f"/admin/{name}" for name in f"{CONSOLE} {READING} {WRITING} {TRANSFER}".split()),
    "/__dev/d1",
    *(f"/__dev/{name}" for name in HARNESS),
]
"""Those that a release is asked about. Add a later release's before it is recorded."""


def is_served(deployment, method, path):
    """No request names a user or a partition, so a route that exists mostly answers 400 or 401, and changes nothing."""
    if path.startswith("/__dev/"):
        key = deployment.server.device("any", twin=True).headers["x-dev-twin"]
        body = None if method == "GET" else HARNESS.get(path.removeprefix("/__dev/"), {})
        return deployment.http.request(method, path, json=body, headers={"x-dev-key": key}).is_success
    return deployment.http.request(method, path, headers=ADMIN).status_code not in (404, 405, 500, 503)


def _methods(path):
    """The console's files and the harness answer any method. These are the ones that they are meant for."""
    if path.startswith("/__dev/"):
        return ["GET" if path == "/__dev/d1" else "POST"]
    if path.startswith("/admin"):
        return ["GET"] if path.removeprefix("/admin").strip("/") in ("", *CONSOLE.split()) else METHODS
    return [*METHODS, "OPTIONS"]


def served(deployment):
    return {path: [method for method in _methods(path) if is_served(deployment, method, path)] for path in PATHS}
