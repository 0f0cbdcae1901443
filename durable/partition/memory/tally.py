"""A sum, and each holder's part of it."""

from typing import Generic, TypeVar

K = TypeVar("K")


class Tally(Generic[K]):
    """A holder of nothing is forgotten, so that it does not grow with all who ever held something."""

    __slots__ = ("_parts", "total")

    def __init__(self) -> None:
        self.total = 0
        self._parts: dict[K, int] = {}

    def of(self, holder: K) -> int:
        return self._parts.get(holder, 0)

    def add(self, holder: K, change: int) -> None:
        self.total += change
        if part := self._parts.get(holder, 0) + change:
            self._parts[holder] = part
        else:
            self._parts.pop(holder, None)
