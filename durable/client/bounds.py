"""The clients' own bounds. docs/clients.md says what happens past each."""

from durable.limits import KIB, MIB

MAX_REPLY_BYTES = 64 * MIB
MAX_SEGMENT_BYTES = 256 * MIB
"""All that one subscription downloads in one round."""
MAX_ERROR_BYTES = 64 * KIB
BATCH_BYTES = 4 * MIB
"""Well under the server's cap, so that a lost request costs little on a slow link."""

MAX_OUTBOX_COMMITS = 100_000
"""Pending commits and unresolved rejections together."""
KEPT_OUTCOMES = 1000
BLOB_CACHE_BYTES = 256 * MIB
UNUSED_ATTACHMENT_SECONDS = 24 * 3600

MAX_PULL_ROUNDS = 1000
MAX_QUEUED_MESSAGES = 16

TIMEOUT_SECONDS = 60
FIRST_DELAY_SECONDS = 0.5
MAX_DELAY_SECONDS = 30
WAKE_JITTER_SECONDS = 0.25
