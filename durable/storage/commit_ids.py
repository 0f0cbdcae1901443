"""Reading the ids of a client's stored results, to tell a new commit from a replay without asking again."""

from collections.abc import Iterable
from typing import NamedTuple

from durable.storage.database import Record, Statement, to_json

LONGEST_ID = 64
"""Longer ids are left out, as are those that are not ASCII. So a list's size is known from its length."""
MOST_IDS = 25_000
"""In one list, which is one D1 value."""

_IS_LISTED = f"octet_length(commit_id) <= {LONGEST_ID} AND length(commit_id) = octet_length(commit_id)"


class IdList(NamedTuple):
    """What one of the statements here has found."""

    rows_passed: int
    ids: list[bytes]


def is_listed(commit_id: str) -> bool:
    """Whether a list would have the id, if it were stored."""
    return len(commit_id) <= LONGEST_ID and commit_id.isascii() and commit_id.isprintable()


def _list_of(condition: str, source: str) -> str:
    ids = f"group_concat(iif({condition}, commit_id, NULL), char(10))"
    return f"(SELECT count(*) || char(10) || coalesce({ids}, '') FROM ({source} LIMIT ?3)) AS ids"


def of_clients(client_ids: Iterable[str], limit: int) -> Statement:
    """A record for each client, in order."""
    source = "SELECT commit_id FROM _sync_results WHERE _sync_partition = ?1 AND client_id = j.value"
    return Statement(f"SELECT {_list_of(_IS_LISTED, source)} FROM json_each(?2) j", (to_json(list(client_ids)), limit))


def since(client_id: str, limit: int, seq: int, time: int) -> Statement:
    """A client's ids among all the commits after `seq`, and all the rejections from `time` on."""
    source = (
        "SELECT client_id, commit_id FROM _sync_commits WHERE _sync_partition = ?1 AND seq > ?4 AND part = 0 UNION ALL "
        'SELECT client_id, commit_id FROM _sync_results INDEXED BY "_sync_rejections" '
        "WHERE _sync_partition = ?1 AND seq IS NULL AND created_at >= ?5"
    )
    return Statement(f"SELECT {_list_of(f'client_id = ?2 AND {_IS_LISTED}', source)}", (client_id, limit, seq, time))


def parse(record: Record) -> IdList:
    passed, *ids = record[0].encode().split(b"\n")
    return IdList(int(passed), ids)
