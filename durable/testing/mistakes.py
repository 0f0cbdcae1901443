"""Mistakes in an app's hooks that change no answer, and that its tests should still hear of."""

import json
import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler

from durable.events import RETURNED_VALUE

MAX_LINES = 10_000


def warn_of(lines: Iterable[str]) -> None:
    """Takes lines of the server's log."""
    events = (json.loads(line) for line in lines if line.startswith(f'{{"event":"{RETURNED_VALUE}"'))
    for message in dict.fromkeys(f"{each['hook']} returned a {each['returned']}: {each['fix']}" for each in events):
        warnings.warn(message, stacklevel=1)


@contextmanager
def warning_in_process() -> Iterator[None]:
    logger, handler = logging.getLogger("durable"), BufferingHandler(MAX_LINES)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
    warn_of(record.getMessage() for record in handler.buffer)
