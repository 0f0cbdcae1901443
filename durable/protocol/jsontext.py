"""Checks on JSON text that is carried verbatim and never re-serialized."""

import hashlib
import json
import re
from itertools import accumulate
from typing import Any

import msgspec

# Overflowing the stack kills a WebAssembly interpreter, so depth is measured before a recursive parser runs.
MAX_PARSE_DEPTH = 100
MAX_VALUE_DEPTH = 500

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPE = re.compile(r"\\(?:(?i:ud[89ab]..\\ud[c-f]..)|(u(?i:d[89a-f][0-9a-f]{2}))|.)")
_NOT_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^][{}"]++', re.DOTALL)
_DEPTH_STEP = {"[": 1, "{": 1, "]": -1, "}": -1}
_BLOB_ID = re.compile(r"sha256:[0-9a-f]{64}")
_BLOB_REF_START = re.compile(r'\s*{\s*"blobId"')
_BLOB_REF_KEYS = ("blobId", "byteLength", "mediaType", "name")
_skim = msgspec.json.Decoder(msgspec.Raw).decode


def _is_within(text: str, depth: int) -> bool:
    if text.count("[") + text.count("{") <= depth:
        return True
    steps = map(_DEPTH_STEP.__getitem__, _NOT_BRACKETS.sub("", text))
    return max(accumulate(steps), default=0) <= depth


def _well_formed(escape: re.Match[str]) -> str:
    return r"\ufffd" if escape[1] else escape[0]


def parse(text: str) -> Any:
    """Parse untrusted JSON. Raises ValueError, also when it nests too deeply.

    Half a surrogate pair, which JavaScript writes for text that was cut inside an emoji, becomes U+FFFD, as in a row.
    """
    if not _is_within(text, MAX_PARSE_DEPTH):
        raise ValueError(f"JSON nests deeper than {MAX_PARSE_DEPTH} levels")
    try:
        return msgspec.json.decode(_ESCAPE.sub(_well_formed, text) if _SURROGATE.search(text) else text)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None


def is_json(text: str) -> bool:
    """Whether `text` is an RFC 8259 document of at most MAX_VALUE_DEPTH levels."""
    if not _is_within(text, MAX_VALUE_DEPTH):
        return False
    try:
        # msgspec refuses an escaped lone surrogate, which the grammar allows.
        _skim(_SURROGATE.sub(r"\\u00", text) if "\\u" in text else text)
    except msgspec.DecodeError:
        return False
    return True


def content_id(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def is_content_id(text: str) -> bool:
    """Whether `text` has the form of a blob id or a segment id."""
    return _BLOB_ID.fullmatch(text) is not None


def blob_id(reference: str) -> str | None:
    """The blob that a BlobRef names, or None when the text is not a canonical BlobRef (§5.9.1)."""
    try:
        pairs = json.loads(reference, object_pairs_hook=tuple) if _is_within(reference, 1) else None
    except ValueError:
        return None
    if not isinstance(pairs, tuple) or not _BLOB_REF_START.match(reference):
        return None
    fields = dict(pairs)
    if [key for key, _ in pairs] != [key for key in _BLOB_REF_KEYS if key in fields]:
        return None  # That covers a repeated key, of which SQLite would read the first and a client the last.
    found, size = fields.get("blobId"), fields.get("byteLength")
    if not (isinstance(found, str) and is_content_id(found) and type(size) is int and 0 <= size < 2**53):
        return None
    return found if all(isinstance(fields.get(key, ""), str) for key in _BLOB_REF_KEYS[2:]) else None
