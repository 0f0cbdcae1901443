"""What a partition's records count for in its size. Each kind is given in Python, for commits, and the same in SQL.

The size is kept in the partition's own row, which every commit writes anyway. docs/quotas.md says what it covers.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from durable.protocol.verdict import CommitKey, Verdict
from durable.schema.ddl import PARTITION
from durable.schema.sqltext import quote, sum_of
from durable.schema.system import VERSIONS
from durable.storage.commits import Logged
from durable.storage.database import Param, Statement
from durable.storage.rows import ENTRY_BYTES, RowSql, octets

LONG_BYTES = 1000
"""A client's subscriptions and a conflict's row count only if they are longer. Shorter ones would cost a write more."""
_COMMIT_BYTES = 100


def _texts(*columns: str) -> str:
    return sum_of([f"coalesce(octet_length({name}), 0)" for name in columns])


def _size_of(*texts: str | bytes | None) -> int:
    return sum(map(octets, filter(None, texts)))


def if_long(value: str) -> str:
    return f"iif(octet_length({value}) > {LONG_BYTES}, octet_length({value}), 0)"


def of_commit(entry: Logged) -> int:
    return _COMMIT_BYTES + len(entry.body) + sum([ENTRY_BYTES + _size_of(*key) for key in entry.scope_keys()])


def of_results(verdicts: Iterable[tuple[CommitKey, Verdict]]) -> int:
    return sum([ENTRY_BYTES + _size_of(*key, v.code, v.message, v.details, v.table, v.row_id) for key, v in verdicts])


def of_reaction(key: str, kind: str, payload: str) -> int:
    return _COMMIT_BYTES + _size_of(key, kind, payload)


def of_version(*parts: str | bytes | None) -> int:
    """Takes its table's name, its row id, and whatever else it has of `VERSION`'s."""
    return ENTRY_BYTES + _size_of(*parts)


VERSION = f"{ENTRY_BYTES} + {_texts('table_name', 'row_id', 'client_id', 'pushed', 'body')}"
REACTION = f"{_COMMIT_BYTES} + {_texts('key', 'type', 'payload')}"
_RESULT = _texts("client_id", "commit_id", "code", "message", "details", "table_name", "row_id")


def change(amount: str, source: str, *params: Param) -> Statement:
    """Adds an amount for each row of `source` to the size. It goes in the batch that makes the change, before that."""
    total = f"(SELECT total({amount}) FROM {source})"
    update = f"UPDATE _sync_partitions SET row_bytes = max(row_bytes + {total}, 0)"
    return Statement(f"{update} WHERE {PARTITION} = ?1 AND {total} != 0", params)


class Measured(NamedTuple):
    """A table, with the rest of its key after the partition, the least such key as JSON, and a row's size."""

    table: str
    key: tuple[str, ...]
    least: str
    size: str

    def page(self, start: str | None, rows: int) -> Statement:
        """Gives the count and the size of so many rows from `start` on, and the key of the next one, if any."""
        key, marks = ", ".join(self.key), ", ".join(f"?2->>{at}" for at in range(len(self.key)))
        source = f"FROM {self.table} t WHERE {PARTITION} = ?1 AND ({key}) >= ({marks}) ORDER BY {key}"
        return Statement(
            f"SELECT count(*) AS n, CAST(total(bytes) AS INTEGER) AS size, "
            f"(SELECT json_array({key}) {source} LIMIT 1 OFFSET ?3) AS following "
            f"FROM (SELECT {self.size} AS bytes {source} LIMIT ?3)",
            (start or self.least, rows),
        )


_KIT = (
    Measured("_sync_commits", ("seq", "part"), "[0,0]", f"iif(part, 0, {_COMMIT_BYTES} + size)"),
    Measured(
        "_sync_commit_scopes",
        ("table_name", "variable", "scope_value", "seq"),
        '["","","",0]',
        f"{ENTRY_BYTES} + {_texts('table_name', 'variable', 'scope_value')}",
    ),
    Measured(
        "_sync_results",
        ("client_id", "commit_id"),
        '["",""]',
        f"iif(client_id = '', 0, {ENTRY_BYTES} + {_RESULT}) "
        f"+ iif(seq > 0, coalesce(op_index, 0), {if_long('server_row')})",
    ),
    Measured("_sync_reactions", ("seq", "key"), '[0,""]', REACTION),
    Measured("_sync_clients", ("client_id",), '[""]', if_long("registration")),
)


_VERSIONS = Measured(VERSIONS, ("table_name", "row_id", "version"), '["","",0]', VERSION)


def measured(tables: Mapping[str, RowSql], *, merges: bool = False) -> dict[str, Measured]:
    """All that a partition's size covers, by the table's name."""
    own = {name: Measured(quote(name), (sql.key,), '[""]', sql.stored_bytes_sql) for name, sql in tables.items()}
    return own | {each.table: each for each in (*_KIT, *[_VERSIONS] * merges)}
