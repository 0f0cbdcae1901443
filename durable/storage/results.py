"""The stored verdict on each commit, which makes a replay return the first answer (§2.3)."""

from collections.abc import Iterable

import msgspec

from durable.storage.database import Record, Statement, fields, for_each

CommitKey = tuple[str, str]
"""A client id and that client's commit id."""

_COLUMNS = "seq, operations, op_index, code, message, details, table_name, schema_version, row_version, row_id"


class Verdict(msgspec.Struct, frozen=True, array_like=True):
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
    """None for a conflict when the read left a long row in D1."""


def read(keys: Iterable[CommitKey], longest_row: int) -> list[Statement]:
    return for_each(
        f"SELECT client_id, commit_id, {_COLUMNS}, iif(length(server_row) <= ?3, hex(server_row), NULL) AS server_row "
        "FROM json_each(?2) j CROSS JOIN _sync_results "
        "ON _sync_partition = ?1 AND client_id = j.value->>0 AND commit_id = j.value->>1",
        keys,
        longest_row,
    )


def parse(record: Record) -> tuple[CommitKey, Verdict | None]:
    """None for a record that makes no sense, as after an edit by hand."""
    client_id, commit_id, *columns, row = record
    try:
        verdict = msgspec.convert([*columns, None if row is None else bytes.fromhex(row)], Verdict)
    except msgspec.ValidationError:
        return (client_id, commit_id), None
    return (client_id, commit_id), verdict if verdict.seq is not None or verdict.code else None


def write(verdicts: Iterable[tuple[CommitKey, Verdict]], now: int) -> list[Statement]:
    return for_each(
        f"INSERT INTO _sync_results (_sync_partition, created_at, client_id, commit_id, {_COLUMNS}, server_row) "
        f"SELECT ?1, ?3, {fields(12)}, unhex(j.value->>12) FROM json_each(?2) j",
        (
            (*key, *msgspec.structs.astuple(verdict)[:-1], None if verdict.row is None else verdict.row.hex())
            for key, verdict in verdicts
        ),
        now,
    )
