"""Every bound that an app may change. docs/limits.md says what happens past each."""

import msgspec

KIB = 1024
MIB = 1024 * KIB

MAX_ROW_BYTES = 950_000
"""A row travels to D1 as hex at worst, and one D1 value holds 2,000,000 bytes."""
MAX_KEY_BYTES = 1024
"""Row ids, scope values, actor ids, client ids and commit ids."""
MAX_PARTITION_BYTES = 256
MAX_PRESENCE_BYTES = 48 * KIB
"""All of one socket's documents must fit one value of the object's storage."""


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """The bounds, each with its default."""

    row_bytes: int = MAX_ROW_BYTES
    commit_bytes: int = 4_500_000
    request_bytes: int = 17_000_000
    request_operations: int = 500
    replaced_bytes: int = 4 * 4_500_000
    cascade_rows: int = 10_000
    cascade_reads: int = 200
    subscriptions: int = 1000
    subscription_bytes: int = 1_000_000
    reply_bytes: int = 4 * MIB
    crdt_bytes: int = 32 * MIB

    inline_bytes: int = 256 * KIB
    image_rows: int = 250_000
    image_bytes: int = 18 * MIB
    blob_bytes: int = 100_000_000
    database_warning_bytes: int = 8_000_000_000

    heap_bytes: int = 78 * MIB
    memory_wait_ms: int = 10_000
    stall_ms: int = 20_000

    queued_commits: int = 5000
    open_rounds: int = 2000
    group_operations: int = 1000
    group_bytes: int = 2 * MIB

    sockets: int = 4000
    sockets_per_client: int = 8
    socket_bytes: int = 32 * MIB
    delta_bytes: int = 1 * MIB
    presence_bytes: int = 16 * KIB
    round_ms: int = 60_000

    operation_bytes: int = 1_000_000
    result_bytes: int = 64 * KIB
    query_bytes: int = 2 * MIB
    watch_sockets: int = 500
    watches_per_socket: int = 32
    running_reactions: int = 6
    reaction_ms: int = 30_000

    hook_ms: int = 5000
    hook_reads: int = 800
    scan_bytes: int = 16 * MIB
    aggregate_rows: int = 100_000

    def __post_init__(self) -> None:
        for name, value in msgspec.structs.asdict(self).items():
            if type(value) is not int or value < 1:
                raise ValueError(f"Limits.{name} must be a positive integer")
        if self.presence_bytes > MAX_PRESENCE_BYTES:
            raise ValueError(f"Limits.presence_bytes cannot pass {MAX_PRESENCE_BYTES}")
        if self.row_bytes > MAX_ROW_BYTES:
            raise ValueError(f"Limits.row_bytes cannot pass {MAX_ROW_BYTES}: D1 could not store such a row")
