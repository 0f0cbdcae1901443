"""The pieces of SQL text."""

import re
from collections.abc import Sequence

TOKEN = re.compile(
    r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?(?:\*/|\Z)|[:@$#]?\w[\w$]*|.""", re.DOTALL
)


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def unquote(token: str) -> str:
    """A name, in any of SQLite's quotes or none."""
    return token[1:-1].replace(token[0] * 2, token[0]) if token[0] in '"`[' else token


def upsert_target(table: str) -> str:
    """Without an alias, a table called excluded would hide the row that is being inserted."""
    return f"{quote(table)} AS t" if table.lower() == "excluded" else quote(table)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def constant(value: str | bytes | float | None) -> str:
    """For a migration. D1's remote parser ends a statement at any semicolon."""
    if isinstance(value, str):
        is_plain = ";" not in value and value.isprintable()
        return literal(value) if is_plain else f"(CAST({constant(value.encode())} AS TEXT))"
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    return "NULL" if value is None else repr(value + 0).replace("inf", "9e999")


def sum_of(terms: Sequence[str], plus: str = " + ") -> str:
    """In groups, since one long sum would pass D1's limit on the depth of an expression."""
    return plus.join(f"({plus.join(terms[at : at + 10])})" for at in range(0, len(terms), 10))


def tokens(sql: str) -> list[str]:
    """Strings, names and parameters come whole, a comment as a space, and all else by the character."""
    return [" " if token.startswith(("--", "/*")) else token for token in TOKEN.findall(sql)]
