"""The final answer to a commit."""

import msgspec

CommitKey = tuple[str, str]
"""A client id and that client's commit id."""


class Verdict(msgspec.Struct, frozen=True, array_like=True):
    """Applied if it has a `seq`, and else rejected. The order of its fields is a format."""

    seq: int | None
    """None for a rejection, and 0 for a commit of the server's that changed nothing."""
    operations: int
    op_index: int | None = None
    code: str | None = None
    message: str | None = None
    details: str | None = None
    table: str | None = None
    schema_version: int | None = None
    row_version: int | None = None
    """Set for a conflict, with the server's row and the schema version that encoded it."""
    row_id: str | None = None
    """With `table`, what the operation to blame was about."""
    row: bytes | None = None
    """None for a conflict whose row has been pruned, or may not be shown."""
