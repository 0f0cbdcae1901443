"""The pieces of SQL text."""

import re

from durable.protocol.rows import ColumnType

SQL_TYPES: dict[ColumnType, str] = {
    "string": "TEXT",
    "integer": "INTEGER",
    "float": "REAL",
    "boolean": "INTEGER",
    "json": "TEXT",
    "bytes": "BLOB",
    "blob_ref": "TEXT",
    "crdt": "BLOB",
}
_TOKEN = re.compile(
    r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?(?:\*/|\Z)|[:@$#]?\w[\w$]*|.""", re.DOTALL
)


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def tokens(sql: str) -> list[str]:
    """Strings, names and parameters come whole, a comment as a space, and all else by the character."""
    return [" " if token.startswith(("--", "/*")) else token for token in _TOKEN.findall(sql)]
