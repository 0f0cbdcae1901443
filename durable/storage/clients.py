"""Each client id's actor, cursor and subscriptions (§1.5, §4.5, §8.1)."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from durable.storage import sizes
from durable.storage.database import Statement, fields, for_each
from durable.storage.head import IN_EPOCH

REFRESH_MS = 3_600_000
"""How stale a record's time may be before a pull that changes nothing rewrites it."""
COMMAND_PREFIX = '["remote-command",'
"""Starts the ids under which the results of commands and server writes are kept. No client may use it."""

_OWN = "_sync_clients WHERE _sync_partition = ?1 AND client_id = ?2"
_VIEWS = ',"views":'


class LaterCursor(NamedTuple):
    """A client's cursor at some time. `after` is the time of the record that it follows."""

    cursor: int
    seen_at: int
    after: int


def count(most: str) -> str:
    """The SQL for the partition's client ids. It counts no more than about twice `most`."""
    some = "(SELECT count(*) FROM (SELECT 1 FROM _sync_clients WHERE _sync_partition = ?1 AND client_id {} LIMIT {}))"
    before, after = f"< '{COMMAND_PREFIX}'", f">= '{COMMAND_PREFIX[:-1]}-'"
    return f"({some.format(before, most)} + {some.format(after, most)})"


def admit(client_id: str, actor: str, most: int, epoch: str, now: int) -> list[Statement]:
    """Binds the id if the partition has fewer than `most`. The first gives their count, or null if it has the id."""
    return [
        Statement(f"SELECT iif(EXISTS (SELECT 1 FROM {_OWN}), NULL, {count('?3')}) AS n", (client_id, most)),
        Statement(
            "INSERT INTO _sync_clients (_sync_partition, client_id, actor, seen_at) SELECT ?1, ?2, ?3, ?6 "
            f"WHERE {IN_EPOCH.format(5)} AND iif(EXISTS (SELECT 1 FROM {_OWN}), 0, {count('?4')} < ?4)",
            (client_id, actor, most, epoch, now),
        ),
    ]


def actors(client_ids: Iterable[str]) -> list[Statement]:
    return for_each(
        "SELECT client_id, actor FROM json_each(?2) j CROSS JOIN _sync_clients "
        "ON _sync_partition = ?1 AND client_id = j.value",
        client_ids,
    )


def registered(registrations: Iterable[tuple[str, str]], epoch: str, longest: int) -> list[Statement]:
    """The records of those of these clients that have this registration, and that are no longer than `longest`."""
    return for_each(
        "SELECT client_id, actor, iif(epoch = ?3, cursor, NULL) AS cursor, seen_at, registration->'$.views' AS views "
        "FROM json_each(?2) j CROSS JOIN _sync_clients ON _sync_partition = ?1 AND client_id = j.value->>0 "
        "WHERE CASE WHEN octet_length(registration) <= ?4 AND json_valid(registration) "
        "THEN json_remove(registration, '$.views') = j.value->>1 END",
        registrations,
        epoch,
        longest,
    )


def view_revisions(client_ids: Iterable[str]) -> list[Statement]:
    return for_each(
        "SELECT client_id, registration->>'$.views.revision' AS revision FROM json_each(?2) j CROSS JOIN _sync_clients "
        "ON _sync_partition = ?1 AND client_id = j.value",
        client_ids,
    )


def bind(pairs: Iterable[tuple[str, str]], now: int) -> list[Statement]:
    """Binds client ids inside a fenced batch. If another actor came first, the batch fails as superseded."""
    return for_each(
        "INSERT INTO _sync_clients (_sync_partition, client_id, actor, seen_at) "
        "SELECT ?1, j.value->>0, j.value->>1, ?3 FROM json_each(?2) j WHERE true "
        "ON CONFLICT DO UPDATE SET actor = NULL WHERE actor != excluded.actor",
        pairs,
        now,
    )


def register(
    client_id: str, actor: str, registration: bytes | None, views: tuple[bytes, int] | None, epoch: str, now: int
) -> list[Statement]:
    """Binds the id if it is free, stores the registration if one is given and new, and reads the record back.

    A new registration clears the cursor, which says nothing about a subscription that it did not cover. `views` go with
    a registration. They are stored in it if those there have the revision given, which is 0 for none.
    """
    text, revision = views or (None, 0)
    replaces = "(?6 IS NOT NULL AND coalesce(registration->>'$.views.revision', 0) = ?7)"
    kept = f"iif({replaces}, ?6, registration->'$.views')"
    is_new = "json_remove(registration, '$.views') IS NOT ?4"

    def joined(part: str) -> str:
        return f"coalesce(substr(?4, 1, length(?4) - 1) || '{_VIEWS}' || {part} || '}}', ?4)"

    def size(part: str) -> str:
        total = f"?4 + coalesce({len(_VIEWS)} + octet_length({part}), 0)"
        return f"iif({total} > {sizes.LONG_BYTES}, {total}, 0)"

    first = "iif(?7, NULL, ?6)"
    growth = (
        f"coalesce((SELECT iif(actor = ?3, {size(kept)} - {sizes.if_long('registration')}, 0) FROM {_OWN}), "
        f"{size(first)})"
    )
    source = "_sync_partitions WHERE _sync_partition = ?1 AND epoch = ?5"
    resize = sizes.change(growth, source, client_id, actor, len(registration or b""), epoch, text, revision)
    return [
        *([resize] if registration else []),
        Statement(
            "INSERT INTO _sync_clients (_sync_partition, client_id, actor, registration, seen_at) "
            f"SELECT ?1, ?2, ?3, {joined(first)}, ?8 WHERE {IN_EPOCH.format(5)} "
            f"ON CONFLICT DO UPDATE SET registration = {joined(kept)}, seen_at = ?8, "
            f"cursor = iif({is_new}, NULL, cursor) "
            f"WHERE actor = ?3 AND ?4 IS NOT NULL AND ({replaces} OR {is_new})",
            (client_id, actor, registration, epoch, text, revision, now),
        ),
        Statement(
            "SELECT actor, iif(epoch = ?3, cursor, NULL) AS cursor, seen_at, "
            "iif(?4, json_remove(registration, '$.views'), NULL) AS registration, registration->'$.views' AS views "
            "FROM _sync_clients WHERE _sync_partition = ?1 AND client_id = ?2",
            (client_id, epoch, int(registration is None)),
        ),
    ]


def save_cursors(cursors: Iterable[tuple[str, str, int | None]], epoch: str, now: int) -> list[Statement]:
    """Takes each client id with its actor and cursor."""
    return for_each(
        "INSERT INTO _sync_clients (_sync_partition, client_id, actor, cursor, epoch, seen_at) "
        f"SELECT ?1, {fields(3)}, ?3, ?4 FROM json_each(?2) j WHERE {IN_EPOCH.format(3)} "
        "ON CONFLICT DO UPDATE SET cursor = excluded.cursor, epoch = ?3, seen_at = ?4 WHERE actor = excluded.actor",
        cursors,
        epoch,
        now,
    )


def save_later_cursors(cursors: Mapping[str, LaterCursor], epoch: str) -> list[Statement]:
    """A record that has changed since is left alone."""
    return for_each(
        "INSERT INTO _sync_clients (_sync_partition, client_id, actor, cursor, seen_at) "
        f"SELECT ?1, c.client_id, c.actor, {fields(2, 1)} FROM json_each(?2) j CROSS JOIN _sync_clients c "
        "ON c._sync_partition = ?1 AND c.client_id = j.value->>0 "
        "WHERE c.seen_at = j.value->>3 AND c.epoch = ?3 AND c.cursor IS NOT NULL "
        "ON CONFLICT DO UPDATE SET cursor = excluded.cursor, seen_at = excluded.seen_at",
        ((client_id, *each) for client_id, each in cursors.items()),
        epoch,
    )


def page(after: str, limit: int, epoch: str) -> Statement:
    return Statement(
        "SELECT client_id, seen_at, iif(epoch = ?4, cursor, NULL) AS cursor, "
        "cursor IS NOT NULL OR json_array_length(registration, '$.subscriptions') AS has_state "
        "FROM _sync_clients WHERE _sync_partition = ?1 AND client_id > ?2 ORDER BY client_id LIMIT ?3",
        (after, limit, epoch),
    )


def retire(client_ids: Collection[str], seen_before: int) -> list[Statement]:
    """Drops idle clients' cursors and subscriptions. Their ids stay bound to their actors, and some views stay too."""
    idle = "WHERE _sync_partition = ?1 AND client_id IN (SELECT value FROM json_each(?2)) AND seen_at <= ?3"
    rest = "iif(registration->>'$.views.is_kept', json_replace(registration, '$.subscriptions', json_array()), NULL)"
    freed = sizes.change(f"{sizes.if_long(rest)} - {sizes.if_long('registration')}", f"_sync_clients {idle}")
    return [
        *for_each(freed.sql, client_ids, seen_before),
        *for_each(
            f"UPDATE _sync_clients SET cursor = NULL, epoch = NULL, registration = {rest} {idle}",
            client_ids,
            seen_before,
        ),
    ]
