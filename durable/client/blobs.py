"""The blobs that the replica holds: a cache, and the only copy of those not yet uploaded (§5.9.7)."""

import time
from collections.abc import Iterable, Mapping

from durable.client.bounds import UNUSED_ATTACHMENT_SECONDS
from durable.client.database import File
from durable.client.rows import Rows
from durable.protocol import jsontext


class Blobs:
    """Stores and evicts the replica's blobs."""

    def __init__(self, file: File, rows: Mapping[str, Rows], most_bytes: int) -> None:
        self._file = file
        self._rows = rows
        self._most_bytes = most_bytes

    def read(self, blob_id: str) -> bytes | None:
        data: bytes | None = self._file.one("SELECT data FROM _sync_blob_bytes WHERE id = ?", blob_id)
        return data

    def touch(self, blob_id: str) -> None:
        self._file.run("UPDATE _sync_blobs SET used_at = ? WHERE id = ?", time.time(), blob_id)

    def store(self, blob_id: str, data: bytes, *, attached: bool) -> None:
        """An `attached` blob is kept for the commit that is about to name it."""
        now = time.time()
        self._file.run("INSERT OR IGNORE INTO _sync_blob_bytes VALUES (?, ?)", blob_id, data)
        self._file.run(
            "INSERT INTO _sync_blobs VALUES (?, ?, ?, ?, 0) ON CONFLICT (id) DO UPDATE"
            " SET used_at = excluded.used_at, attached_at = coalesce(excluded.attached_at, attached_at)",
            blob_id,
            len(data),
            now,
            now if attached else None,
        )
        self._shrink_to(self._most_bytes)

    def pin(self, commit_id: str, blob_ids: Iterable[str]) -> None:
        """Keeps them until the commit is applied or resolved."""
        for blob_id in blob_ids:
            self._file.run("INSERT OR IGNORE INTO _sync_pins VALUES (?, ?)", commit_id, blob_id)
            self._file.run("UPDATE _sync_blobs SET attached_at = NULL WHERE id = ?", blob_id)

    def purge(self) -> None:
        """After a revocation, any blob may be one that the actor has lost."""
        self._file.run("UPDATE _sync_blobs SET suspect = 1")
        self.sweep()

    def sweep(self) -> None:
        """Finishes a purge for the blobs that commits have let go of since."""
        if suspects := self._loose("suspect"):
            granted, drawn = self._in_rows(drawn=False), self._in_rows(drawn=True)
            for blob_id, _ in suspects:
                if blob_id in granted:
                    self._file.run("UPDATE _sync_blobs SET suspect = 0 WHERE id = ?", blob_id)
                elif blob_id not in drawn:
                    self._drop(blob_id)

    def _shrink_to(self, most_bytes: int) -> None:
        """Drops the least recently used of the blobs that nothing refers to."""
        total = self._file.one("SELECT coalesce(sum(size), 0) FROM _sync_blobs")
        if total > most_bytes and (loose := self._loose("1")):
            in_use = self._in_rows(drawn=False) | self._in_rows(drawn=True)
            for blob_id, size in loose:
                if total > most_bytes and blob_id not in in_use:
                    self._drop(blob_id)
                    total -= size

    def _loose(self, condition: str) -> list[tuple[str, int]]:
        return self._file.all(
            f"SELECT id, size FROM _sync_blobs WHERE {condition} AND coalesce(attached_at, 0) < ?"
            " AND id NOT IN (SELECT blob_id FROM _sync_pins) ORDER BY used_at",
            time.time() - UNUSED_ATTACHMENT_SECONDS,
        )

    def _in_rows(self, *, drawn: bool) -> set[str | None]:
        return {jsontext.blob_id(each) for rows in self._rows.values() for each in rows.blob_references(drawn=drawn)}

    def _drop(self, blob_id: str) -> None:
        self._file.run("DELETE FROM _sync_blobs WHERE id = ?", blob_id)
        self._file.run("DELETE FROM _sync_blob_bytes WHERE id = ?", blob_id)
