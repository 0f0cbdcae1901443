"""Trying again, with backoff, for the clients and the commands."""

import random
from collections.abc import Callable
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt

from durable.client.bounds import FIRST_DELAY_SECONDS, MAX_DELAY_SECONDS
from durable.client.errors import ClientError

T = TypeVar("T")


def delay(failures: int, error: BaseException | None, first: float = FIRST_DELAY_SECONDS) -> float:
    """Seconds to wait after a failure that followed so many others."""
    ceiling = min(first * 2.0 ** min(failures, 16), MAX_DELAY_SECONDS)
    asked = error.retry_after if isinstance(error, ClientError) else 0
    return max(random.uniform(ceiling / 2, ceiling), min(asked, MAX_DELAY_SECONDS))


def _may_pass(error: BaseException) -> bool:
    # After a 401 the call has been tried with a new token already.
    return isinstance(error, ClientError) and error.retryable and error.status != 401


def retrying(retries: int, call: Callable[[], T], first_delay: float = FIRST_DELAY_SECONDS) -> T:
    """Calls again after each retryable ClientError, and raises the last."""

    def wait(state: RetryCallState) -> float:
        return delay(state.attempt_number - 1, state.outcome.exception() if state.outcome else None, first_delay)

    stop = stop_after_attempt(retries + 1)
    return Retrying(retry=retry_if_exception(_may_pass), stop=stop, wait=wait, reraise=True)(call)
