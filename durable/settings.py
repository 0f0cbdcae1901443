"""Settings of an app that are not limits."""

from collections.abc import Callable
from typing import Literal

import msgspec

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS

ADMIN_VARIABLE = "SYNC_ADMIN_SECRET"
READ_ONLY_VARIABLE = "SYNC_ADMIN_READ_SECRET"
DATABASES_VARIABLE = "SYNC_DATABASES"
OPEN_DATABASES_VARIABLE = "SYNC_OPEN_DATABASES"
JWKS_VARIABLES = ("SYNC_JWKS_URL", "SYNC_JWT_ISSUER", "SYNC_JWT_AUDIENCE")
LOCATION_VARIABLE = "SYNC_LOCATION_HINT"
JURISDICTION_VARIABLE = "SYNC_JURISDICTION"


def database_names(variable: Callable[[str], str]) -> tuple[list[str], list[str]]:
    """The bindings that hold partitions, and those of them that take new ones. Raises ValueError."""
    listed, taking = (
        list(dict.fromkeys(variable(name).replace(",", " ").split()))
        for name in (DATABASES_VARIABLE, OPEN_DATABASES_VARIABLE)
    )
    listed = listed or ["DB"]
    if unknown := [name for name in taking if name not in listed]:
        raise ValueError(f"{OPEN_DATABASES_VARIABLE} names {unknown[0]}, which {DATABASES_VARIABLE} does not list")
    return listed, taking or listed


class Retention(msgspec.Struct, frozen=True, kw_only=True):
    """How long things are kept. docs/retention.md explains each."""

    min_commits: int = 1000
    min_age_ms: int = DAY_MS
    active_ms: int = 14 * DAY_MS
    max_age_ms: int = 30 * DAY_MS
    merge_ms: int = 30 * DAY_MS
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


class RateCap(msgspec.Struct, frozen=True, kw_only=True):
    """What one actor may ask of a partition. A request counts as its pushed operations, and at least as one."""

    per_second: float
    burst: int = 500

    def __post_init__(self) -> None:
        if type(self.per_second) not in (int, float) or not 0 < self.per_second < 1e9:
            raise ValueError("RateCap.per_second must be a positive number")
        if type(self.burst) is not int or self.burst < 1:
            raise ValueError("RateCap.burst must be a positive integer")


class Quota(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What one tenant may store. None is no cap. docs/quotas.md explains each."""

    row_bytes: int | None = None
    blob_bytes: int | None = None
    clients: int | None = None
    when_full: Literal["wait", "reject"] = "wait"

    def __post_init__(self) -> None:
        for name in ("row_bytes", "blob_bytes", "clients"):
            if (value := getattr(self, name)) is not None and (type(value) is not int or not 0 <= value < 2**53):
                raise ValueError(f"Quota.{name} must be an integer from 0 to 2**53 - 1, or None")
        if self.when_full not in ("wait", "reject"):
            raise ValueError("Quota.when_full must be 'wait' or 'reject'")


DEFAULT_MIGRATIONS_TABLE = "d1_migrations"
