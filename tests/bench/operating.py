"""How long an operator's commands take on one large tenant, and what its writers notice of a move."""

import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

from durable import Put
from durable.backup.api import AdminApi
from durable.testing import Server
from support import ROOT
from support.projects import make_project

SECRET, TENANT = "the benchmark's admin secret", "large"
BATCH, WRITERS, TENANTS, RUNS = 500, 4, 10_000, 9
_MORE_TENANTS = """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?1)
INSERT INTO _sync_partitions
SELECT 'tenant ' || i, 'e.' || i, 0, 1, 0, 0, 0, 0, 0, i * 7919 % 10007, NULL, NULL FROM n"""


def measure(rows: int, latency_ms: int) -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        project = make_project(Path(folder), (ROOT / "tests/apps/studio.py").read_text())  # type: ignore[no-untyped-call]
        config = (project / "wrangler.toml").read_text()
        config = config.replace('SYNC_DATABASES = "DB"', 'SYNC_DATABASES = "DB, MORE"\nSYNC_OPEN_DATABASES = "DB"')
        (project / "wrangler.toml").write_text(
            f'{config}\n[[d1_databases]]\nbinding = "MORE"\ndatabase_name = "more"\n'
        )
        with Server(project, variables={"SYNC_ADMIN_SECRET": SECRET}, d1_latency_ms=latency_ms) as server:
            api, shoots, device = (
                AdminApi(server.http, SECRET),
                server.app.schema.tables["shoots"],
                server.device(TENANT, "eve"),
            )
            for start in range(0, rows, BATCH):
                numbers = range(start, min(start + BATCH, rows))
                device.commit(
                    *(Put(shoots, shoots.row(f"{n:07}", title=f"shoot number {n}", code=str(n))) for n in numbers)
                )
            yield _timed("move", lambda: _move(server, api))
            yield _timed("check", lambda: _check(api))
            yield _timed("undo", lambda: _undo(api))
            server.sql(_MORE_TENANTS, TENANTS)
            for params in ({}, {"search": "NT 99"}, {"order": "-bytes"}):
                times = [_timed("", lambda: {"page": api.get("partitions", **params)})["s"] for _ in range(RUNS)]  # noqa: B023
                yield {"work": f"list {TENANTS} tenants", **params, "s": median(times)}
            yield {"work": "all", "heap MB": server.heap_bytes() // 1_000_000}


def _timed(name: str, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    began = time.perf_counter()
    return {"work": name, **work(), "s": round(time.perf_counter() - began, 3)}


def _move(server: Server, api: AdminApi) -> dict[str, Any]:
    shoots, stop, waits = server.app.schema.tables["shoots"], threading.Event(), list[float]()

    def write() -> None:
        device = server.device(TENANT)
        for number in count():
            began = time.perf_counter()
            if stop.is_set() or device.commit(Put(shoots, shoots.row(f"{device.client_id} {number}"))) != "applied":
                return
            waits.append(time.perf_counter() - began)

    writers = [threading.Thread(target=write) for _ in range(WRITERS)]
    answer: dict[str, Any] = {"done": False, "id": None}
    try:
        for writer in writers:
            writer.start()
        while not answer["done"]:
            answer = api.post("move", TENANT, database="MORE", id=answer["id"])
        stopped = sum(not writer.is_alive() for writer in writers)
    finally:
        stop.set()
        for writer in writers:
            writer.join()
    noticed = {
        "commits": len(waits),
        "median wait ms": round(1000 * median(waits)),
        "longest wait ms": round(1000 * max(waits)),
    }
    return {"records": answer["rows"], "pause ms": answer["pause_ms"], **noticed, "writers that failed": stopped}


def _check(api: AdminApi) -> dict[str, Any]:
    page, faults = {"next": "", "faults": []}, 0
    while page["next"] is not None:
        page = api.get("check", partition=TENANT, after=page["next"])
        faults += len(page["faults"] or ())
    return {"faults": faults}


def _undo(api: AdminApi) -> dict[str, Any]:
    began = time.perf_counter()
    while not (preview := api.get("undo/preview", partition=TENANT, after=0, actor="eve"))["done"]:
        pass
    previewed = round(time.perf_counter() - began, 3)
    while not (answer := api.post("undo", TENANT, **preview["undo"]))["done"]:
        pass
    return {"preview s": previewed, "tables": answer["tables"]}
