"""Bootstraps large tables on local workerd while another client commits. Usage: measure_bootstrap.py ROWS ..."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from durable.protocol.requests import PullHeader
from durable.testing import Server
from support import ROOT, references, task, tasks

SEED = """WITH RECURSIVE n(i) AS (SELECT ?2 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < ?3)
INSERT INTO tasks (_sync_partition, id, project_id, title, done, _sync_version)
SELECT ?1, printf('task-%08d', i), 'p', printf('The title of task number %d', i), 0, 1 FROM n"""


def measure(server, rows):
    partition = f"rows-{rows}"
    for start in range(0, rows, 50_000):
        server.sql(SEED, partition, start, min(start + 50_000, rows))
    reader, writer = server.device(partition), server.device(partition)
    reader.pull = PullHeader(limit_snapshot_rows=10_000, accept=0b1111)
    reader.subscribe(tasks, project_id="p")
    writer.commit(task("first", "q"))

    def bootstrap():
        lanes = set()
        while not (reply := reader.sync_once()).is_idle:
            lanes |= {reference.media_type for reference in references(reply)}
        return lanes

    began, waits = time.monotonic(), []
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(bootstrap)
        while not running.done():
            sent = time.monotonic()
            assert writer.commit(task(str(len(waits)), "q")) == "applied"
            waits.append(time.monotonic() - sent)
            time.sleep(0.05)
    seconds = time.monotonic() - began
    assert len(reader.versions(tasks)) == rows
    print(
        f"{rows} rows as {running.result()}: {seconds:.1f} s, heap {server.heap_bytes() / 2**20:.0f} MiB; "
        f"{len(waits)} commits, median {sorted(waits)[len(waits) // 2] * 1000:.0f} ms, most {max(waits) * 1000:.0f} ms"
    )


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        # With no latency, local D1 answers in-process and workerd never turns to its sockets meanwhile.
        with Server(ROOT, d1_latency_ms=5) as started:
            measure(started, int(argument))
