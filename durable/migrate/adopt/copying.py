"""Copying a plain table's rows into partitions, through the commit path of a running server."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from durable.app.writes import commit_size
from durable.client.errors import TRANSPORT_FAILED, ClientError
from durable.client.raw import Reply, Send, exchange
from durable.client.retry import retrying
from durable.limits import Limits
from durable.migrate.adopt.source_table import Unfit, identifying, natural, partition_of, value_of
from durable.migrate.inventory import DatabaseObject
from durable.project.errors import ProjectError
from durable.protocol.errors import RETRY_LATER
from durable.protocol.requests import PullHeader, PushCommit, PushOperation, ReqHeader
from durable.protocol.responses import Conflict, Failed, PushResult
from durable.protocol.rows import Value
from durable.schema.columns import render_key
from durable.schema.table import Table, with_implicit

REQUEST_BYTES = 4_000_000
ATTEMPTS = 6
FIRST_PAUSE_SECONDS = 0.2


class PartitionWriter:
    """Pushes commits to one partition, all in the epoch that its first request learns."""

    def __init__(self, url: str, send: Send, client_id: str, schema_version: int) -> None:
        self._url = url
        self._send = send
        self._header = ReqHeader(client_id, schema_version)

    def send(self, commits: list[PushCommit]) -> list[PushResult]:
        try:
            reply = retrying(ATTEMPTS - 1, lambda: self._attempt(commits), FIRST_PAUSE_SECONDS)
        except ClientError as error:
            if error.code == "sync.client_schema_unsupported":
                raise ProjectError("the server does not serve this schema version; migrate and deploy first") from None
            is_silent = error.code == TRANSPORT_FAILED
            cause = f"no sync server answers at {self._url}" if is_silent else f"the server answered {error.code}"
            raise ProjectError(f"{cause}: {error.message}. Run the same command again to resume.") from None
        if reply.reset:
            raise ProjectError("the partition was restored meanwhile; run this again with --restart")
        return [reply.results[commit.client_commit_id] for commit in commits]

    def _attempt(self, commits: list[PushCommit]) -> Reply:
        if self._header.log_epoch is None:
            self._header.log_epoch = exchange(self._send, self._header, [PullHeader()]).epoch
        reply = exchange(self._send, self._header, commits)
        if reply.error:
            raise reply.error
        return reply


class Adoption:
    """Each row is its own commit, inserted only if absent, under an id made from its key in the source.

    So a run can be cut off and repeated at any point: a row is never copied twice, never overwrites a
    later edit, and does not come back once a user has deleted it. The server stores rejections too, so
    each run gives a rejected row one further id. Ids are tried in order, up to the first that was accepted.
    """

    def __init__(
        self,
        table: Table[Any],
        limits: Limits,
        writer_for: Callable[[str], PartitionWriter],
        refuse: Callable[[str], None],
        *,
        partition: str | None,
        partition_column: str | None,
        constants: Mapping[str, Value],
        source: DatabaseObject,
        run: int,
    ) -> None:
        self.counts: Counter[str] = Counter()
        """Of rows copied, present already, and refused."""
        self._table = table
        self._limits = limits
        self._writer_for = writer_for
        self._report = refuse
        self._partition = partition
        self._partition_column = partition_column
        self._constants = constants
        self._source = source
        self._run = run

    def copy(self, rows: Sequence[Mapping[str, Any]]) -> None:
        by_partition: dict[str, list[PushCommit]] = {}
        for partition, commit in self.commits(rows):
            by_partition.setdefault(partition, []).append(commit)
        for partition, commits in by_partition.items():
            self.send(partition, commits)

    def commits(self, rows: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, PushCommit]]:
        """Each with its partition."""
        for row in rows:
            key = repr([self._source.name, *(row[name] for name in identifying(self._source))])
            try:
                commit = PushCommit(hashlib.sha256(key.encode()).hexdigest()[:32], [self._operation(row)])
                yield self._partition or partition_of(row, self._partition_column or ""), commit
            except Unfit as error:
                self.refuse(self._describe(row), str(error))

    def send(self, partition: str, commits: list[PushCommit]) -> None:
        writer = self._writer_for(partition)
        for batch in self._batches(commits):
            rejected = self._push(writer, batch)
            for _ in range(self._run):
                rejected = self._push(writer, [PushCommit(f"{c.client_commit_id}+", c.operations) for c, _ in rejected])
            for commit, record in rejected:
                for operation in commit.operations:
                    self.refuse(repr(operation.row_id), f"the server rejected it: {record.code}: {record.message}")

    def refuse(self, row: str, cause: str) -> None:
        self.counts["refused"] += 1
        self._report(f"row {row}: {cause}")

    def _describe(self, row: Mapping[str, Any]) -> str:
        try:
            names = [self._table.columns[at].name for at in self._table.key_parts] or [self._table.primary_key]
            return ", ".join(repr(natural(row.get(name))) for name in names)
        except Unfit:
            return "with an unreadable key"

    def _operation(self, row: Mapping[str, Any]) -> PushOperation:
        table, values = self._table, []
        types = {column.name: column.type for column in self._source.columns}
        for column in table.columns[: len(table.row.__struct_fields__)]:
            try:
                known = column.name in self._constants
                values.append(
                    self._constants[column.name]
                    if known
                    else value_of(column, row.get(column.name), types.get(column.name, ""))
                )
            except Unfit as error:
                raise Unfit(f"column {column.name}: {error}") from None
        values = list(with_implicit(table, tuple(values)))
        for scope in table.scopes:
            if not render_key(values[scope.position]):
                raise Unfit(f"column {scope.column}: it is empty, so the row would be in nobody's scope")
        payload = table.codec.encode(values)
        if len(payload) > self._limits.row_bytes:
            raise Unfit(f"it is larger than {self._limits.row_bytes} bytes")
        return PushOperation(table.name, render_key(values[table.key_position]), "upsert", 0, payload)

    def _batches(self, commits: list[PushCommit]) -> Iterator[list[PushCommit]]:
        batch: list[PushCommit] = []
        size, most = 0, min(REQUEST_BYTES, self._limits.request_bytes // 2)
        for commit in commits:
            if batch and (len(batch) == self._limits.request_operations or size + commit_size(commit) > most):
                yield batch
                batch, size = [], 0
            batch.append(commit)
            size += commit_size(commit)
        if batch:
            yield batch

    def _push(self, writer: PartitionWriter, commits: list[PushCommit]) -> list[tuple[PushCommit, Failed]]:
        """Counts what is settled, and returns the rejected commits."""
        rejected = []
        while commits:
            answered, commits = zip(commits, writer.send(commits), strict=True), []
            for commit, result in answered:
                operation, record = commit.operations[0], result.results[0]
                if isinstance(record, Failed) and record.code == RETRY_LATER:
                    commits.append(commit)
                elif isinstance(record, Failed):
                    rejected.append((commit, record))
                elif isinstance(record, Conflict) and record.server_row != operation.payload:
                    self.refuse(
                        repr(operation.row_id), "another row has that id in the partition, and was left as it is"
                    )
                else:
                    self.counts["copied" if result.status == "applied" else "present"] += len(commit.operations)
        return rejected
