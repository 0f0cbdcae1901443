"""How far in the log each client had got when it made the commits in its outbox. Only apps that merge keep it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from durable.schema.system import POSITIONS
from durable.storage.database import Statement, fields, for_each
from durable.storage.head import IN_EPOCH


class Position(NamedTuple):
    """Cursors, each None if unknown."""

    earliest: int | None = None
    """What it had when its outbox was last seen to be empty."""
    latest: int | None = None
    """What it was last sent."""
    behind: int | None = None
    """The furthest at which a reply has left it short of the log's end."""
    heard: int | None = None
    """The last delta that it has acknowledged since a round with no commits. It may have had a pending edit even so."""
    unsure: int | None = None
    """What it had when it was last told of a write that no version shows: rejected, echoed already, or undone.

    A mend may have brought it rows from past its cursor, and this is then the log's end at that time.
    """
    replayed: int | None = None
    """What it had when it last sent a write again."""

    def then(self, later: "Position") -> "Position":
        latest = self.latest if later.latest is None else later.latest
        return Position(*map(_furthest, self, later))._replace(latest=latest)


def _furthest(*cursors: int | None) -> int | None:
    return max((each for each in cursors if each is not None), default=None)


_CURSORS = ", ".join(Position._fields)
OF_CLIENT = f"{POSITIONS} p ON p._sync_partition = ?1 AND p.client_id = {{}} AND p.epoch = ?3"


def _then(name: str, stored: str, later: str) -> str:
    both = later if name == "latest" else f"max({later}, {stored})"
    return f"coalesce({both}, {later}, {stored})"


def read(client_ids: Iterable[str], epoch: str) -> list[Statement]:
    joined = OF_CLIENT.format("j.value")
    sql = f"SELECT p.client_id, {_CURSORS} FROM json_each(?2) j CROSS JOIN {joined}"
    return for_each(sql, client_ids, epoch)


def differing(assumed: Iterable[tuple[str, Position, Position]], epoch: str) -> list[Statement]:
    """Takes clients, each with a stored position and a later one. Finds a record unless D1's would come to the same."""
    count, terms = len(Position._fields), []
    for at, name in enumerate(Position._fields, 1):
        terms.append(f"{_then(name, f'p.{name}', f'j.value->>{at}')} IS NOT j.value->>{count + at}")
    return for_each(
        f"SELECT 1 FROM json_each(?2) j LEFT JOIN {OF_CLIENT.format('j.value->>0')} WHERE {' OR '.join(terms)}",
        ((client_id, *later, *stored.then(later)) for client_id, stored, later in assumed),
        epoch,
    )


def save(positions: Mapping[str, Position], epoch: str) -> list[Statement]:
    """Like `Position.then`, so that a save that lands late, or is another instance's, takes nothing back."""
    updates = (
        f"{name} = {_then(name, f'iif(epoch = ?3, {name}, NULL)', f'excluded.{name}')}" for name in Position._fields
    )
    return for_each(
        f"INSERT INTO {POSITIONS} (_sync_partition, client_id, {_CURSORS}, epoch) "
        f"SELECT ?1, {fields(1 + len(Position._fields))}, ?3 FROM json_each(?2) j WHERE {IN_EPOCH.format(3)} "
        f"ON CONFLICT DO UPDATE SET {', '.join(updates)}, epoch = ?3",
        ((client_id, *position) for client_id, position in positions.items()),
        epoch,
    )
