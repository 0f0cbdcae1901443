"""Settings of an app that are not limits."""

import msgspec

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS


class Retention(msgspec.Struct, frozen=True, kw_only=True):
    """How long things are kept. docs/retention.md explains each."""

    min_commits: int = 1000
    min_age_ms: int = DAY_MS
    active_ms: int = 14 * DAY_MS
    max_age_ms: int = 30 * DAY_MS
    segment_ms: int = DAY_MS
    blob_grace_ms: int = 31 * DAY_MS
    """Longer than D1's Time Travel reaches back, so that restored rows still have their blobs."""
    reaction_ms: int = 30 * DAY_MS
    dead_letter_ms: int = 90 * DAY_MS

    def __post_init__(self) -> None:
        for name, value in msgspec.structs.asdict(self).items():
            if type(value) is not int or value < 0:
                raise ValueError(f"Retention.{name} must be an integer of 0 or more")


class SignedUrls(msgspec.Struct, frozen=True, kw_only=True):
    """Which transfers go by a short-lived URL that needs no other credentials."""

    seconds: int = 900
    segments: bool = True
    uploads: bool = True
    downloads: bool = False

    def __post_init__(self) -> None:
        if type(self.seconds) is not int or self.seconds < 0:
            raise ValueError("SignedUrls.seconds must be an integer of 0 or more")
