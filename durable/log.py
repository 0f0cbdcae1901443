"""The server's log: one JSON object a line, so that users' text stays text."""

import json
import logging
import traceback

_logger = logging.getLogger("durable")


def log_error(event: str, error: BaseException | None = None, **fields: object) -> None:
    if error is not None:
        fields["error"] = f"{type(error).__name__}: {error}"[:2000]
        fields["traceback"] = "".join(traceback.format_exception(error))[-8000:]
    _logger.error("%s", json.dumps({"event": event, **fields}))
