"""Values of each column type that are easy to get wrong."""

import math
import random
import struct

FLOATS = [0.1, 1.0, -2.5e-300, 5e-324, 1.7976931348623157e308, 1e21, 2.0**63, math.inf, -math.inf, 1 / 3]
EDGES = {
    "text": ["", "a\0b", "\ufeffmark", "'\"; DROP TABLE samples; --", "😀\uff5e\u2028", "123", "1.0", "\\u0000", "[1]"],
    "number": [0, -1, 2**53 - 1, -(2**53) + 1],
    "real": FLOATS + [x for x in struct.unpack("<200d", random.Random(1).randbytes(1600)) if x == x],
    "flag": [False, True],
    "doc": ["null", ' {"a" :1.50,\n"a":2} ', '"\\ud800"', "7", "[" * 500 + "]" * 500],
    "data": [b"", bytes(range(256)), b"\0"],
}
