"""Trying again, with backoff."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from durable.client.bounds import FIRST_DELAY_SECONDS, MAX_DELAY_SECONDS
from durable.client.errors import ClientError

T = TypeVar("T")


def delay(failures: int, error: Exception) -> float:
    """Seconds to wait after a failure that followed so many others."""
    ceiling = min(FIRST_DELAY_SECONDS * 2.0 ** min(failures, 16), MAX_DELAY_SECONDS)
    asked = error._retry_after if isinstance(error, ClientError) else 0
    return max(random.uniform(ceiling / 2, ceiling), min(asked, MAX_DELAY_SECONDS))


def retrying(retries: int, call: Callable[[], T]) -> T:
    for failures in range(retries):
        try:
            return call()
        except ClientError as error:
            if not error.retryable or error.status == 401:  # That one has been tried with a new token already.
                raise
            time.sleep(delay(failures, error))
    return call()
