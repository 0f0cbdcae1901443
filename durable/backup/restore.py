"""Loading a verified file into a partition, and deleting one."""

import secrets
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import msgspec

from durable.backup import archive
from durable.backup.api import AdminApi, AdminError
from durable.backup.export import Progress
from durable.backup.verify import Verified, as_now
from durable.project.errors import ProjectError

STEP_LINES = 1000
STEP_BYTES = 1_000_000
"""These decide where each step begins, so they are part of what an import resumes by."""


def restore(
    api: AdminApi,
    partition: str,
    path: Path,
    file: IO[bytes],
    verified: Verified,
    database: str | None,
    progress: Progress,
    *,
    renamed: bool = False,
) -> None:
    """With `renamed`, the devices of the partition that was exported are this one's from now on."""
    name = f"{verified.sha256}/{STEP_LINES}/{STEP_BYTES}"
    while (begun := api.post("import/begin", partition, id=name, database=database))["step"] < 0:
        progress("Clearing an earlier import away", 1)
    lock, steps = begun["lock"], 0
    try:
        with tempfile.TemporaryFile() as scratch:
            for step, lines in enumerate(_steps(archive.read(path, file), scratch, verified.sha256)):
                if step >= begun["step"]:
                    _load(api, partition, {"lock": lock, "step": step}, lines, scratch, verified)
                steps += 1
                progress("Staging", len(lines))
    except ProjectError as error:
        raise ProjectError(f"{error}. Nothing was replaced; run this again to resume") from None
    closing = {"lock": lock, "step": steps, "seq": verified.header.seq, "epoch": secrets.token_urlsafe(16)}
    closing |= {"former_name": verified.header.partition} if renamed else {}
    try:
        while api.post("import/finish", partition, **closing)["next"] is not None:
            progress("Replacing", 1)
    except AdminError:
        raise
    except ProjectError as error:
        outcome = "The partition will have either its old data or all of the file's"
        raise ProjectError(f"{error}. {outcome}; run this again to resume") from None


def _steps(lines: Iterator[archive.Line], scratch: IO[bytes], sha256: str) -> Iterator[list[archive.Line]]:
    """A blob is a step of its own, and its bytes are in `scratch` meanwhile."""
    step: list[archive.Line] = []
    size = 0
    for line in lines:
        if isinstance(line, archive.Chunk):
            scratch.write(line.data)
            continue
        alone = isinstance(line, archive.Blob | archive.End) or (step and isinstance(step[0], archive.Blob))
        if step and (alone or len(step) >= STEP_LINES or size >= STEP_BYTES):
            yield step
            step, size = [], 0
            scratch.seek(0)
            scratch.truncate()
        if isinstance(line, archive.End) and line.sha256 != sha256:
            raise ProjectError("the file changed while it was read")
        if isinstance(line, archive.Row | archive.Record | archive.Blob):
            step.append(line)
            size += len(msgspec.json.encode(line))


def _load(
    api: AdminApi,
    partition: str,
    position: dict[str, Any],
    lines: list[archive.Line],
    scratch: IO[bytes],
    verified: Verified,
) -> None:
    def blob_bytes() -> Iterator[bytes]:
        scratch.seek(0)
        return iter(partial(scratch.read, archive.BLOB_CHUNK_BYTES), b"")

    rows, records = [], dict[str, list[object]]()
    for line in lines:
        if isinstance(line, archive.Blob):
            api.upload(partition, line.id, line.size, blob_bytes)
        elif isinstance(line, archive.Row):
            values = as_now(verified.tables[line.table], verified.header.schema_version, archive.from_json(line.values))
            rows.append((line.table, line.version, values))
        elif isinstance(line, archive.Record):
            records.setdefault(line.of, []).append(archive.from_json(line.values))
    api.post("import/load", partition, **position, rows=rows, records=records)


def delete(api: AdminApi, partition: str, progress: Progress) -> list[str]:
    """Returns the app's own tables that still have rows under the partition's name."""
    while not (answer := api.post("delete", partition))["done"]:
        progress("Erasing", 1)
    return list(answer.get("left", ()))
