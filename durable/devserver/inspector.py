"""Asking V8's inspector about the Worker's isolate."""

import json
from typing import Any

from websockets.sync.client import connect

WAIT_SECONDS = 60


def live_bytes(url: str) -> int:
    """JavaScript's objects and buffers that survive a collection."""
    with connect(url, proxy=None, max_size=None, ping_interval=None) as socket:

        def ask(number: int, method: str) -> Any:
            socket.send(json.dumps({"id": number, "method": method}))
            while (answer := json.loads(socket.recv(WAIT_SECONDS))).get("id") != number:
                pass
            return answer["result"]

        ask(1, "HeapProfiler.collectGarbage")
        usage = ask(2, "Runtime.getHeapUsage")
    return int(usage["usedSize"] + usage["embedderHeapUsedSize"] + usage["backingStorageSize"])
