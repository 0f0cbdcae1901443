"""Checks on JSON text that is carried verbatim and never re-serialized."""

import re
from itertools import accumulate
from typing import Any

import msgspec

MAX_PARSE_DEPTH = 100
"""Deeper documents never reach a recursive parser: overflowing the stack kills a WebAssembly interpreter."""

_STRING = r'"(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_SCALAR = r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?|true|false|null"
_TOKEN = re.compile(rf"[ \t\n\r]*+(?:({_STRING})|({_SCALAR})|([][{{}}:,]))")
_NOT_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^][{}"]++', re.DOTALL)
_DEPTH_STEP = {"[": 1, "{": 1, "]": -1, "}": -1}
_BLOB_ID = re.compile(r"sha256:[0-9a-f]{64}")
_BLOB_REF_KEYS = ("blobId", "byteLength", "mediaType", "name")
_skim = msgspec.json.Decoder(msgspec.Raw).decode


def is_shallow(text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_PARSE_DEPTH:
        return True
    steps = map(_DEPTH_STEP.__getitem__, _NOT_BRACKETS.sub("", text))
    return max(accumulate(steps), default=0) <= MAX_PARSE_DEPTH


def parse(text: str) -> Any:
    """Parse untrusted JSON. Raises ValueError, also when it nests too deeply."""
    if not is_shallow(text):
        raise ValueError(f"JSON nests deeper than {MAX_PARSE_DEPTH} levels")
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None


def is_json(text: str) -> bool:
    """Whether `text` is an RFC 8259 document."""
    if is_shallow(text):
        try:
            _skim(text)
        except msgspec.DecodeError:
            pass  # msgspec also refuses an escaped lone surrogate, which the grammar allows.
        else:
            return True
    return _follows_grammar(text)


def _follows_grammar(text: str) -> bool:
    closers: list[str] = []
    expect, at, may_close = "value", 0, False
    while match := _TOKEN.match(text, at):
        at = match.end()
        string, _, mark = match.groups()
        opened = False
        if may_close and closers and mark == closers[-1]:
            closers.pop()
            expect = ","
        elif expect == "value" and mark in ("[", "{"):
            closers.append("]" if mark == "[" else "}")
            expect, opened = ("value" if mark == "[" else "key"), True
        elif expect == "value" and not mark:
            expect = ","
        elif expect == "key" and string:
            expect = ":"
        elif expect == mark == ":":
            expect = "value"
        elif expect == mark == "," and closers:
            expect = "value" if closers[-1] == "]" else "key"
        else:
            return False
        may_close = opened or expect == ","
    return expect == "," and not closers and not text[at:].strip(" \t\n\r")


def is_content_id(text: str) -> bool:
    """Whether `text` has the form of a blob id or a segment id."""
    return _BLOB_ID.fullmatch(text) is not None


def blob_id(reference: str) -> str | None:
    """The blob that a BlobRef names, or None when the text is not a canonical BlobRef (§5.9.1)."""
    try:
        fields = parse(reference)
    except ValueError:
        return None
    if not isinstance(fields, dict) or list(fields) != [key for key in _BLOB_REF_KEYS if key in fields]:
        return None
    found, size = fields.get("blobId"), fields.get("byteLength")
    if not (isinstance(found, str) and is_content_id(found) and type(size) is int and 0 <= size < 2**53):
        return None
    return found if all(isinstance(fields.get(key, ""), str) for key in _BLOB_REF_KEYS[2:]) else None
