"""The SQL of a listing that can be searched, filtered, ordered and paged."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from durable.schema.sqltext import literal
from durable.storage.database import Record, Statement, to_json

SEARCHED_ROWS = 20_000
"""How many records one request with a search or a filter goes through. Its `next` goes on from there."""
ORDERED_ROWS = 100_000
"""A listing in another order than its own is of so many of its first records."""
MARKED = "(SELECT value FROM json_each(?2, '$[3]'))"
_FOLDED_LETTERS = 30


class Wanted(NamedTuple):
    """One page of a listing."""

    limit: int
    after: Sequence[object] | None = None
    """The last record's values in `Listing.sorted_by`."""
    search: str = ""
    filters: Mapping[str, str] = {}
    order: str = ""
    """A column, with a minus sign before it to descend."""
    marked: Sequence[str] = ()
    """For a column's SQL, which has them as `MARKED`."""


class Listing(NamedTuple):
    """A query whose records are given as dicts."""

    columns: dict[str, str]
    """Each name with its SQL, or with nothing if that is the name."""
    source: str
    """It ends in a WHERE clause."""
    key: tuple[str, ...]
    """The columns of its own order, which an index serves."""
    descends: bool = False
    searched: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()
    orders: tuple[str, ...] = ()

    def sorted_by(self, wanted: Wanted) -> tuple[str, ...]:
        return (wanted.order.removeprefix("-"), *self.key) if wanted.order else self.key

    def position(self, wanted: Wanted, item: Mapping[str, Any]) -> list[Any]:
        return [-1 if item[name] is None else item[name] for name in self.sorted_by(wanted)]

    def statements(self, wanted: Wanted) -> list[Statement]:
        """The page. A second statement gives the key at which the search stopped, if it did."""
        params = (to_json([wanted.after, wanted.search.lower(), list(wanted.filters.values()), wanted.marked]),)
        terms = ["?2 IS NOT NULL", *(f""""{name}" = ?2->>'$[2][{at}]'""" for at, name in enumerate(wanted.filters))]
        if wanted.search:
            found = (f"instr({_lower(name, wanted.search)}, ?2->>1)" for name in self.searched)
            terms.append(f"({' OR '.join(found)})")
        key, is_narrowed = [self.columns[name] or name for name in self.key], len(terms) > 1
        beyond, order = _ordering(key, self.descends, None if wanted.order else wanted.after)
        source, last_order = f"FROM {self.source} AND {beyond} ORDER BY {order}", ""
        if wanted.order:
            names = [f'coalesce("{name}", -1)' for name in self.sorted_by(wanted)]
            beyond, order = _ordering(names, wanted.order.startswith("-"), wanted.after)
            terms, last_order = [*terms, beyond], f" ORDER BY {order}"
        select = ", ".join(f'{sql or name} AS "{name}"' for name, sql in self.columns.items())
        most = ORDERED_ROWS if wanted.order else SEARCHED_ROWS if is_narrowed else wanted.limit
        page = f"SELECT * FROM (SELECT {select} {source} LIMIT {most}) WHERE {' AND '.join(terms)}{last_order}"
        end = f"SELECT {', '.join(key)} {source} LIMIT 1 OFFSET {most - 1}"
        return [
            Statement(f"{page} LIMIT {wanted.limit}", params),
            *[Statement(end, params)] * (is_narrowed and not wanted.order),
        ]

    def parse(self, wanted: Wanted, results: Sequence[list[Record]]) -> tuple[list[dict[str, Any]], list[Any] | None]:
        """The items, and the `after` of the next page if there may be one."""
        items = [dict(zip(self.columns, record, strict=True)) for record in results[0]]
        if len(items) == wanted.limit:
            return items, self.position(wanted, items[-1])
        return items, list(results[1][0]) if results[1:] and results[1] else None

    def only(self, condition: str) -> "Listing":
        return self._replace(source=f"{self.source} AND {condition}")


def _ordering(terms: Sequence[str], descends: bool, after: Sequence[object] | None) -> tuple[str, str]:
    marks = ", ".join(f"?2->>'$[0][{at}]'" for at in range(len(terms)))
    beyond = "?2 IS NOT NULL" if after is None else f"({', '.join(terms)}) {'><'[descends]} ({marks})"
    return beyond, ", ".join(f"{term}{' DESC' * descends}" for term in terms)


def _lower(name: str, search: str) -> str:
    """SQLite lowers only ASCII. Of the other letters, those in the search are enough."""
    sql = f'lower("{name}")'
    for letter in [each for each in dict.fromkeys(search.lower()) if not each.isascii() and each.upper() != each][
        :_FOLDED_LETTERS
    ]:
        sql = f"replace({sql}, {literal(letter.upper())}, {literal(letter)})"
    return sql
