"""The pieces of SQL text."""

import re
from collections.abc import Sequence

_TOKEN = re.compile(
    r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?(?:\*/|\Z)|[:@$#]?\w[\w$]*|.""", re.DOTALL
)


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def upsert_target(table: str) -> str:
    """Without an alias, a table called excluded would hide the row that is being inserted."""
    return f"{quote(table)} AS t" if table.lower() == "excluded" else quote(table)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def sum_of(terms: Sequence[str]) -> str:
    """In groups, since one long sum would pass D1's limit on the depth of an expression."""
    return " + ".join(f"({' + '.join(terms[at : at + 10])})" for at in range(0, len(terms), 10))


def tokens(sql: str) -> list[str]:
    """Strings, names and parameters come whole, a comment as a space, and all else by the character."""
    return [" " if token.startswith(("--", "/*")) else token for token in _TOKEN.findall(sql)]
