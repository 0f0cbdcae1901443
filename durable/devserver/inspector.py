"""Asking V8's inspector about the Worker's isolate."""

import json
from collections.abc import Callable
from typing import Any

from websockets.sync.client import connect

WAIT_SECONDS = 60


def live_bytes(url: str, wake: Callable[[], object]) -> int:
    """JavaScript's objects and buffers that survive a collection. `wake` sends a request, for an idle isolate."""
    with connect(url, proxy=None, max_size=None, ping_interval=None) as socket:

        def ask(number: int, method: str) -> Any:
            socket.send(json.dumps({"id": number, "method": method}))
            for _ in range(WAIT_SECONDS):
                try:
                    while (answer := json.loads(socket.recv(1))).get("id") != number:
                        pass
                    return answer["result"]
                except TimeoutError:
                    wake()
            raise TimeoutError(f"the inspector did not answer {method}")

        ask(1, "HeapProfiler.collectGarbage")
        usage = ask(2, "Runtime.getHeapUsage")
    return int(usage["usedSize"] + usage["embedderHeapUsedSize"] + usage["backingStorageSize"])
