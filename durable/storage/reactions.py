"""Reactions (§6.9). One time orders them all: when each is to be tried, taken from its lease, or deleted."""

from collections.abc import Iterable
from typing import NamedTuple

from durable.storage import sizes
from durable.storage.database import Statement, fields, for_each

_DUE = (
    "(seq, key) IN (SELECT seq, key FROM _sync_reactions INDEXED BY _sync_due_reactions "
    "WHERE _sync_partition = ?1 AND due_at <= ?2 ORDER BY due_at LIMIT ?3)"
)
_ONE = "_sync_partition = ?1 AND seq = ?2 AND key = ?3"


class Stored(NamedTuple):
    """A reaction as D1 holds it."""

    seq: int
    key: str
    client_id: str
    commit_id: str
    type: str
    version: int
    payload: str
    max_attempts: int
    attempts: int = 0


_COLUMNS = ", ".join(Stored._fields)


def enqueue(reactions: Iterable[tuple[Stored, int]], now: int) -> list[Statement]:
    """Takes each with the time before which it is not to be tried."""
    return for_each(
        f"INSERT INTO _sync_reactions (_sync_partition, {_COLUMNS}, due_at, status, changed_at) "
        f"SELECT ?1, {fields(len(Stored._fields) + 1)}, 'pending', ?3 FROM json_each(?2) j",
        ((*each, max(at, now)) for each, at in reactions),
        now,
    )


def forget(now: int, limit: int) -> list[Statement]:
    ended = f"_sync_reactions WHERE _sync_partition = ?1 AND {_DUE} AND status IN ('completed', 'dead-letter')"
    return [sizes.change(f"-({sizes.REACTION})", ended, now, limit), Statement(f"DELETE FROM {ended}", (now, limit))]


def claim(now: int, limit: int, lease: str, until: int) -> list[Statement]:
    """The second gives what the lease holds. Both may run again, as after a lost reply, and take no more."""
    held = "FROM _sync_reactions INDEXED BY _sync_due_reactions "
    held += "WHERE _sync_partition = ?1 AND due_at = ?{} AND lease = ?{}"
    return [
        Statement(
            "UPDATE _sync_reactions SET status = 'leased', lease = ?4, due_at = ?5, changed_at = ?2, "
            f"attempts = attempts + 1 WHERE _sync_partition = ?1 AND {_DUE} AND status IN ('pending', 'leased') "
            f"AND NOT EXISTS (SELECT 1 {held.format(5, 4)})",
            (now, limit, lease, until),
        ),
        Statement(f"SELECT {_COLUMNS} {held.format(2, 3)}", (until, lease)),
    ]


NEXT_DUE = Statement(
    "SELECT due_at FROM _sync_reactions INDEXED BY _sync_due_reactions "
    "WHERE _sync_partition = ?1 AND due_at >= 0 ORDER BY due_at LIMIT 1"
)


def finish(reaction: Stored, lease: str, status: str, failure: str | None, now: int, due_at: int) -> Statement:
    """Changes nothing if the lease has passed to another."""
    return Statement(
        "UPDATE _sync_reactions SET status = ?5, failure = ?6, changed_at = ?7, due_at = ?8, lease = NULL "
        f"WHERE {_ONE} AND lease = ?4",
        (reaction.seq, reaction.key, lease, status, failure, now, due_at),
    )


def retry(seq: int, key: str, now: int) -> Statement:
    return Statement(
        "UPDATE _sync_reactions SET status = 'pending', failure = NULL, attempts = 0, changed_at = ?4, due_at = ?4 "
        f"WHERE {_ONE} AND status = 'dead-letter' RETURNING seq",
        (seq, key, now),
    )
