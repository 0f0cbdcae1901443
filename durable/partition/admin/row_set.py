"""A set of rows in a fixed amount of memory."""

SET_BYTES = 1024 * 1024
_BITS = 23
_PLACES = 4


class RowSet:
    """A Bloom filter. With 100,000 rows in it, about one other in 200,000 seems to be there too."""

    def __init__(self) -> None:
        self._bits = bytearray(SET_BYTES)

    def add(self, key: tuple[str, str]) -> None:
        for place in _places(key):
            self._bits[place >> 3] |= 1 << (place & 7)

    def __contains__(self, key: tuple[str, str]) -> bool:
        return all(self._bits[place >> 3] >> (place & 7) & 1 for place in _places(key))


def _places(key: tuple[str, str]) -> list[int]:
    return [hash((number, key)) % (1 << _BITS) for number in range(_PLACES)]
