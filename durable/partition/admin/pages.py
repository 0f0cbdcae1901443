"""The parameters of the admin API's listings. Each answer has `items`, and `next` to pass as `after`."""

from typing import Annotated, Any

import msgspec

from durable.protocol.binary import MAX_SAFE_INTEGER
from durable.protocol.errors import invalid
from durable.storage.listing import Listing, Wanted

MAX_SEARCH_CHARACTERS = 1024
Seq = Annotated[int, msgspec.Meta(ge=0, le=MAX_SAFE_INTEGER)]
_Key = str | Annotated[int, msgspec.Meta(ge=-1, le=MAX_SAFE_INTEGER)]
_FILTERS = ("actor", "client_id", "code", "table", "status", "type", "state")
_NAMED = ("name", "client_id")
"""A listing with just this key takes it in `after` as it is."""


class Page(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Names one page of a listing."""

    after: str = ""
    limit: Annotated[int, msgspec.Meta(ge=1, le=500)] = 50

    def position(self, start: Any, kind: Any) -> Any:
        try:
            return msgspec.json.decode(self.after, type=kind) if self.after else start
        except msgspec.DecodeError:
            raise invalid("`after` must be the `next` of the page before") from None


class Narrowed(Page):
    """A page of those items that hold `search`, in any letter case, and have the values given."""

    search: Annotated[str, msgspec.Meta(max_length=MAX_SEARCH_CHARACTERS)] = ""
    order: str = ""
    actor: str | None = None
    client_id: str | None = None
    code: str | None = None
    table: str | None = None
    status: str | None = None
    type: str | None = None
    state: str | None = None

    def wanted(self, listing: Listing) -> Wanted:
        filters = {name: value for name in _FILTERS if (value := getattr(self, name)) is not None}
        if filters.keys() - set(listing.filters):
            raise invalid(f"this listing can be filtered by {', '.join(listing.filters) or 'nothing'}")
        if self.order and self.order.removeprefix("-") not in listing.orders:
            raise invalid(f"this listing can be ordered by {', '.join(listing.orders) or 'nothing else'}")
        wanted = Wanted(self.limit, None, self.search.strip(), filters, self.order)
        if not self.after:
            return wanted
        key = listing.sorted_by(wanted)
        if len(key) == 1:
            return wanted._replace(after=[self.after if key[0] in _NAMED else self.position(None, _Key)])
        return wanted._replace(
            after=self.position(None, Annotated[list[_Key], msgspec.Meta(min_length=len(key), max_length=len(key))])
        )


def next_of(listing: Listing, position: list[Any] | None) -> str | None:
    if position is None or (len(position) == 1 and listing.key[0] in _NAMED):
        return position[0] if position else None
    return msgspec.json.encode(position if len(position) > 1 else position[0]).decode()
