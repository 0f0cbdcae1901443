"""Finding the statements whose cost grows with a partition."""

import re

from durable.storage import query_planner

_RECOUNT_PAGE = re.compile(r"LIMIT 1 OFFSET \?3\) AS following .* LIMIT \?3\)$|blob_id > \?3 AND blob_id <= \?4")
"""A recount walks a partition in bounded steps. An alarm of an earlier test's partition can start one at any time."""


def query_plans(server, checked=None):
    """The plan, on workerd's D1, of each statement that the kit has sent. `checked` is left out, and added to."""
    checked = set() if checked is None else checked
    new = [(sql, count) for sql, count in server._workerd.control("statements") if sql not in checked]
    checked.update(sql for sql, _ in new)
    return {
        sql: [step["detail"] for step in server.sql(f"EXPLAIN QUERY PLAN {sql}", *[1] * count)] for sql, count in new
    }


def scanning_queries(server, checked=None):
    """Those that walk a stored table, or a whole partition of one."""

    def scans(sql, step):
        if "_sync_result AS" in sql:
            return bool(query_planner.scans([step])) and "unindexed" not in sql
        named_here = re.findall(r"(\w+)(?:\(.*?\))? AS (?:MATERIALIZED )?\(", sql)
        aliases = [alias for name in named_here for alias in re.findall(rf"FROM {name} (\w+)", sql)]
        if step.startswith("SCAN"):
            passing = ("VIRTUAL TABLE", "CONSTANT ROW", "(subquery-")
            return step.split()[1] not in named_here + aliases and not any(word in step for word in passing)
        if not step.startswith("SEARCH") or step.split()[1] in ("p", "_sync_partitions"):
            return False
        if "PRIMARY KEY (_sync_partition=? AND" in step and _RECOUNT_PAGE.search(sql):
            return False
        return "AUTOMATIC" in step or not re.search(
            r"\(rowid=\?|\(_sync_partition=\? AND ((seq|client_id|\w+_since|\w+_at)[<>]|[^<>]+=\?|<expr>=\?)", step
        )

    return [(sql, step) for sql, steps in query_plans(server, checked).items() for step in steps if scans(sql, step)]
