"""One subscription's part of a reply, while it is built."""

from durable.partition.pull.feed import Feed, end
from durable.protocol.envelope import encode_frame
from durable.protocol.requests import Subscription
from durable.protocol.responses import SubStart, SubStatus
from durable.protocol.scopes import ScopeLists
from durable.storage.commits import Logged


class DraftSection:
    """The frames and the next cursor of one subscription."""

    def __init__(self, subscription: Subscription, feed: Feed | None) -> None:
        self.subscription = subscription
        self.feed = feed
        self.wider_echo: ScopeLists | None = None
        """For a fresh bootstrap that is also to clear the rows of scope values that the actor has lost."""
        self.parts: list[bytes] = []
        self.entries: list[Logged] = []
        """The commits that it holds a share of."""
        self.cursor: int | None = None
        """The next cursor, while the subscription is active."""
        self.complete = False
        """Whether the client now has everything up to that cursor."""
        self.is_cut_short = False
        """Whether its commits end before the log does."""
        self.is_mended = False
        """Whether it also has rows as they are now."""

    @property
    def has_data(self) -> bool:
        return len(self.parts) > 2

    @property
    def was_reset(self) -> bool:
        return self.feed is not None and self.cursor is None

    def close(self, status: SubStatus, reason: str) -> None:
        start = SubStart(self.subscription.id, status, reason, {}, False)
        self.parts = [encode_frame(start, 2), end(self.subscription.cursor)]
        self.cursor, self.complete = None, False
