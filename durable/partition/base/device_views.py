"""What a client's rows were loaded under. It is kept with its subscriptions, as their member "views"."""

import hashlib
from collections.abc import Mapping

import msgspec

from durable.protocol.scopes import ScopeLists, canonical_json

Shown = Mapping[str, Mapping[str, ScopeLists]]
"""By table and hidden column, the scope values under which a client has had that column."""


def subscription_key(name: str, table: str, requested: ScopeLists) -> str:
    """An id that comes again with other scopes is another subscription."""
    return hashlib.sha256(msgspec.json.encode([name, table]) + canonical_json(requested)).hexdigest()[:16]


class DeviceView(msgspec.Struct, frozen=True, omit_defaults=True):
    """For one subscription."""

    digest: str
    """Of the scopes, rows and columns that its last bootstrap had. Empty if it must start over in any case."""
    held: ScopeLists | None = None
    """The values of which the client may have rows. None for those that it requests."""
    pin: int | None = None
    """Set until the client shows a cursor from that bootstrap. A lower one is from an earlier bootstrap."""
    was_cleared: bool = False
    """Whether another subscription's echo has since taken rows of it away."""

    @property
    def is_settled(self) -> bool:
        return self.pin is None and not self.was_cleared


class DeviceViews(msgspec.Struct, frozen=True, omit_defaults=True):
    """For one client. Subscriptions that can only be served whole or revoked have none."""

    revision: int = 0
    """A write names the one that it replaces, so that a late one does nothing."""
    by_key: dict[str, DeviceView] = {}
    shown: dict[str, dict[str, ScopeLists]] = {}
    """As `Shown`, for tables that it has had with nulls: the least since its outbox was last empty."""
    has_changed: bool = False
    """Whether its outbox may hold commits from before its access changed."""
    is_kept: bool = False
    """Whether it outlasts the client's subscriptions when those are retired, since no request could replace it."""

    def agree_with(self, digests: Mapping[str, str]) -> bool:
        """Whether the client is known to have its rows under exactly these views."""
        return digests == {key: view.is_settled and view.digest for key, view in self.by_key.items()}
