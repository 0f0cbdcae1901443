"""Statements that stop a batch if a guess about D1 is wrong. Each takes a query that finds what would refute it."""

from durable.storage.database import Statement

REFUTED = "NOT NULL constraint failed: _sync_partitions.seq"
"""In the error of a guard. One that holds writes nothing."""


def against(query: Statement) -> Statement:
    sql = f"UPDATE _sync_partitions SET seq = NULL WHERE _sync_partition = ?1 AND EXISTS ({query.sql})"
    return Statement(sql, query.params)
