"""The bounded recovery hints that may follow a rejection (§6.3.1)."""

import re
from collections.abc import Mapping

import msgspec

MAX_DETAILS_BYTES = 4096
MAX_FIELD_PATHS = 32
_TOKEN = re.compile(r"[a-z][a-z0-9]*(?:[._-][a-z0-9]+)*")
_PATH = re.compile(r"[A-Za-z_][A-Za-z0-9_]*(?:\.[A-Za-z_][A-Za-z0-9_]*)*")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def _fits(value: object, pattern: re.Pattern[str], length: int) -> bool:
    return isinstance(value, str) and len(value) <= length and pattern.fullmatch(value) is not None


def is_field_path(value: object) -> bool:
    return _fits(value, _PATH, 160)


def _is_reference(key: object, value: object) -> bool:
    if not (_fits(key, _TOKEN, 64) and isinstance(value, str)) or _CONTROL.search(value):
        return False
    return 0 < len(value.encode()) <= 256 and value == value.strip().strip("\ufeff")


def encode_details(details: Mapping[str, object]) -> str:
    """The normalized JSON of a details object. Raises ValueError when it breaks the protocol's bounds."""
    if not details:
        raise ValueError("details need at least one member")
    for name, value in details.items():
        if name == "fieldPaths":
            paths = value if isinstance(value, list) else []
            if not (
                1 <= len(paths) <= MAX_FIELD_PATHS and all(map(is_field_path, paths)) and len(set(paths)) == len(paths)
            ):
                raise ValueError("field paths must be 1 to 32 distinct dotted identifiers of at most 160 characters")
        elif name in ("reason", "requiredAction"):
            if not _fits(value, _TOKEN, 96):
                raise ValueError(f"{name} must be a lower-case token of at most 96 characters, such as 'too_long'")
        elif name == "references":
            pairs = value if isinstance(value, dict) else {}
            if not (1 <= len(pairs) <= 16 and all(_is_reference(*pair) for pair in pairs.items())):
                raise ValueError("references must map 1 to 16 lower-case tokens to trimmed text of at most 256 bytes")
        else:
            raise ValueError("details have an unknown member")
    encoded = msgspec.json.encode(details)
    if len(encoded) > MAX_DETAILS_BYTES:
        raise ValueError(f"details take more than {MAX_DETAILS_BYTES} bytes")
    return encoded.decode()
