"""The base of the kit's exceptions."""

from typing import Any


class DurableError(Exception):
    """It can be pickled and copied, whatever arguments a subclass takes."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Exception.__new__, (type(self), *self.args), vars(self)
