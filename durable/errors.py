"""The exceptions that every layer knows."""

from typing import Any


class DurableError(Exception):
    """The base of the kit's public exceptions. Each can be pickled and copied, whatever arguments it takes."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Exception.__new__, (type(self), *self.args), vars(self)


class Unavailable(DurableError):
    """A passing fault. The request gets a retryable 503, and nothing is stored about it.

    Raise it from a hook when something that the hook depends on is down.
    """


class Outage(Unavailable):
    """Raise from a scope resolver whose source is down. With leases on, the client's lease then authorizes it."""
