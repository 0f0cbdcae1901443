"""A bare SSP2 client that keeps its rows in memory. It sends exactly what it is told to, and retries nothing."""

import json
import sqlite3
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any, Literal, NotRequired, TypedDict, cast

import httpx

from durable.app.mutations import Mutation, changes_of, pushed
from durable.protocol import operations
from durable.protocol import responses as r
from durable.protocol.envelope import CONTENT_TYPE, encode_message
from durable.protocol.errors import CATALOG, SyncError
from durable.protocol.frame import Frame
from durable.protocol.jsontext import content_id
from durable.protocol.requests import PullHeader, PushCommit, PushOperation, ReqHeader, Subscription
from durable.protocol.rows import Values
from durable.protocol.scopes import as_sets, matches
from durable.protocol.sections import Section
from durable.protocol.segments import decode_segment
from durable.schema.columns import render_key, sqlite_reader
from durable.schema.keys import Key, id_of, or_everyone
from durable.schema.schema import Schema
from durable.schema.sqltext import quote
from durable.schema.table import R, Table
from durable.testing.connection import Connection
from durable.testing.reply import MAX_ROUNDS, Reply


def upsert(table: Table[R], row: R, base_version: int | None = None) -> PushOperation:
    return PushOperation(
        table.name, table.row_id(row), "upsert", base_version, table.codec.encode(table.to_values(row))
    )


def delete(table: Table[Any], row_id: Key) -> PushOperation:
    return PushOperation(table.name, id_of(table, row_id), "delete")


def _commit(operations: Iterable[PushOperation | Mutation], commit_id: str | None = None) -> PushCommit:
    found = list(operations)
    if not all(isinstance(each, PushOperation | Mutation) for each in found):
        raise TypeError("a device commits a Put, a Delete, or what durable.testing's upsert and delete return")
    sent = [each if isinstance(each, PushOperation) else pushed(*changes_of([each])) for each in found]
    return PushCommit(commit_id or str(uuid.uuid4()), sent)


def _plain(params: Mapping[str, object]) -> dict[str, object]:
    """What the protocol can say goes as it is, so that a test can send any number."""
    is_plain = str | int | float | bytes | None
    return {name: value if isinstance(value, is_plain) else operations.plain(value) for name, value in params.items()}


class CommandReply(TypedDict):
    """What the server answers to a command (REMOTE.md §5). A rejection's one result has its `code`."""

    status: Literal["applied", "cached", "rejected"]
    results: list[dict[str, Any]]
    commitSeq: NotRequired[int]
    result: NotRequired[Any]
    kind: str
    revision: int
    operationId: str
    requestId: str


class Device:
    """One client of one actor, for tests."""

    def __init__(
        self, http: httpx.Client, schema: Schema, headers: Mapping[str, str], *, client_id: str | None = None
    ) -> None:
        self.http = http
        self.schema = schema
        self.headers = dict(headers)
        self.client_id = client_id or f"device-{uuid.uuid4()}"
        self.epoch: str | None = None
        self.wire = 2
        self.pull = PullHeader()
        self.subscriptions: dict[str, Subscription] = {}
        self._rows: dict[str, dict[str, tuple[int, Values]]] = {name: {} for name in schema.tables}
        self._effective: dict[str, dict[str, list[str]]] = {}

    def subscribe(self, table: Table[Any], name: str | None = None, /, **scopes: Sequence[str]) -> None:
        wanted = {
            variable: [values] if isinstance(values, str) else list(values)
            for variable, values in or_everyone(table, scopes).items()
        }
        self.subscriptions[name or table.name] = Subscription(name or table.name, table.name, wanted)

    def rows(self, table: Table[R]) -> dict[str, R]:
        return {row_id: table.to_row(values) for row_id, (_, values) in sorted(self._rows[table.name].items())}

    def versions(self, table: Table[Any]) -> dict[str, int]:
        return {row_id: version for row_id, (version, _) in sorted(self._rows[table.name].items())}

    def commit(self, *operations: PushOperation | Mutation, commit_id: str | None = None) -> str:
        """Pushes one commit. Returns "applied", "cached", or the code of its rejection."""
        return self.send([_commit(operations, commit_id)]).outcomes[0]

    def push(self, *commits: Iterable[PushOperation | Mutation]) -> Reply:
        """Pushes several commits in one request."""
        return self.send([_commit(operations) for operations in commits])

    def sync_once(self) -> Reply:
        reply = self.send([self.pull, *self.subscriptions.values()])
        self.apply(reply)
        return reply

    def sync(self) -> None:
        """Pulls until there is nothing more."""
        for _ in range(MAX_ROUNDS):
            reply = self.sync_once()
            if reply.is_idle:
                return
        raise RuntimeError(f"the server still had more after {MAX_ROUNDS} rounds")

    def send(self, frames: Sequence[Frame]) -> Reply:
        """One request. Raises SyncError when the server refuses it as a whole."""
        return self._reply(self.post(self.encode(frames)))

    def encode(self, frames: Sequence[Frame]) -> bytes:
        """A request's body. The first one asks the server for the log epoch."""
        if self.epoch is None and self.wire > 1:
            self.epoch = self._reply(self.post(self._encode([PullHeader()]))).header.log_epoch
        return self._encode(frames)

    def post(self, body: bytes | Iterable[bytes], headers: Mapping[str, str] | None = None) -> httpx.Response:
        return self.http.post(
            "/sync", content=body, headers={"content-type": CONTENT_TYPE, **self.headers, **(headers or {})}
        )

    def query(self, name: str, /, **params: object) -> list[dict[str, Any]]:
        """A registered query's rows. Raises SyncError."""
        return list(self._operate("query", name, params=_plain(params))["rows"])

    def command(self, name: str, request_id: str | None = None, /, **params: object) -> CommandReply:
        """Runs a registered command. Raises SyncError."""
        reply = self._operate("command", name, requestId=request_id or str(uuid.uuid4()), params=_plain(params))
        return cast(CommandReply, reply)

    def _operate(self, kind: str, name: str, **fields: object) -> dict[str, Any]:
        body = operations.encode(kind, clientId=self.client_id, operationId=name, **fields)
        headers = {"content-type": operations.CONTENT_TYPE, **self.headers}
        response = checked(self.http.post("/operations", content=body, headers=headers))
        reply: dict[str, Any] = operations.decode(response.content)
        if reply["kind"] == "error":
            raise SyncError(reply["code"], reply["message"])
        return reply

    def connect(self) -> Connection:
        """Opens the realtime channel, and reads its hello. Raises SyncError when the server refuses."""
        if self.http.base_url.scheme not in ("http", "https"):
            raise RuntimeError("a socket needs workerd; use the workerd_partition fixture")
        return Connection(self)

    def apply(self, reply: Reply) -> None:
        """Applies a reply or a delta to the rows and cursors."""
        if reply.header.reset_required:
            self.epoch = reply.header.log_epoch
            for rows in self._rows.values():
                rows.clear()
            for subscription in self.subscriptions.values():
                subscription.cursor, subscription.bootstrap_state = -1, None
        for name, section in reply.sections.items():
            if name in self.subscriptions:
                self._apply_section(self.subscriptions[name], section)

    def _apply_section(self, subscription: Subscription, section: Section) -> None:
        table, status = self.schema.tables[subscription.table], section.start.status
        rows = self._rows[table.name]
        if status == "reset":
            subscription.cursor, subscription.bootstrap_state = -1, None
            return
        if status == "active":
            self._effective[subscription.id] = section.start.effective_scopes
        fresh = section.start.bootstrap and subscription.cursor < 0 and subscription.bootstrap_state is None
        if (fresh or status == "revoked") and (effective := as_sets(self._effective.get(subscription.id, {}))):
            for row_id in [key for key, (_, values) in rows.items() if matches(effective, table.scopes_of(values))]:
                del rows[row_id]
        for frame in section.body:
            if isinstance(frame, r.CommitFrame):
                for change in frame.changes:
                    if change.row is None:
                        rows.pop(change.row_id, None)
                    else:
                        rows[change.row_id] = change.row_version or 0, table.codec.decode(change.row)
            else:
                for version, values in self._segment_rows(subscription, frame):
                    rows[render_key(values[table.key_position])] = version, values
        subscription.cursor, subscription.bootstrap_state = section.end.next_cursor, section.end.bootstrap_state

    def download(self, subscription: Subscription, reference: r.SegmentRef) -> bytes:
        """A segment's bytes, checked against its id."""
        headers = {**self.headers, "x-syncular-scopes": json.dumps(subscription.scopes)}
        response = (
            self.http.get(reference.url)
            if reference.url
            else self.http.get(f"/segments/{reference.segment_id}", headers=headers)
        )
        if content_id(checked(response).content) != reference.segment_id:
            raise ValueError("the segment does not have the hash that names it")
        return response.content

    def upload(self, data: bytes) -> str:
        """Uploads a blob, and returns the BlobRef for a row."""
        checked(self.http.put(f"/blobs/{content_id(data)}", content=data, headers=self.headers))
        return json.dumps({"blobId": content_id(data), "byteLength": len(data)}, separators=(",", ":"))

    def _segment_rows(self, subscription: Subscription, frame: Frame) -> list[tuple[int, Values]]:
        assert isinstance(frame, r.SegmentInline | r.SegmentRef)
        data = frame.payload if isinstance(frame, r.SegmentInline) else self.download(subscription, frame)
        if isinstance(frame, r.SegmentInline) or frame.media_type == "rows":
            return [row for block in decode_segment(data).blocks for row in block]
        typed = sqlite_reader(self.schema.tables[frame.table].columns)
        with closing(sqlite3.connect(":memory:")) as image:
            image.deserialize(data)
            records = image.execute(f"SELECT * FROM {quote(frame.table)}")
            return [(version, typed(values)) for *values, version in records]

    def _encode(self, frames: Sequence[Frame]) -> bytes:
        return encode_message(
            self.wire, "request", [ReqHeader(self.client_id, self.schema.version, self.epoch), *frames]
        )

    def _reply(self, response: httpx.Response) -> Reply:
        return Reply(checked(response).content)


def checked(response: httpx.Response) -> httpx.Response:
    if response.is_error and response.headers.get("content-type") == "application/json":
        error = response.json()
        if isinstance(error, dict) and error.get("code") in CATALOG:
            raise SyncError(error["code"], error["message"], status=response.status_code)
    return response.raise_for_status()
