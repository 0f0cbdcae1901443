"""Rows' values in the admin API's JSON. Bytes and infinities are spelled as in a backup."""

import base64
import math

from durable.protocol.rows import Value


def shown(value: Value, most: int | None = None) -> object:
    """With `most`, longer text is cut, and bytes are only counted."""
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()} if most is None else f"({len(value)} bytes)"
    if isinstance(value, float) and math.isinf(value):
        return {"float": str(value)}
    return f"{value[:most]}…" if most is not None and isinstance(value, str) and len(value) > most else value
