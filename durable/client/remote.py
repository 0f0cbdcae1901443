"""A client with no replica (§6.10, REMOTE.md)."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from itertools import count
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, overload

import msgspec

from durable.app.mutations import Mutation, Receipt
from durable.app.results import Completed, ResultType
from durable.client.endpoint import Endpoint, Token
from durable.client.errors import ClientError, Rejection, bad_reply, decoding, refusal
from durable.client.raw import exchange
from durable.client.retry import retrying
from durable.client.writes import blob_named, blob_reference, check_key, commit_of
from durable.limits import Limits
from durable.protocol import operations
from durable.protocol.requests import PullHeader, PushCommit, ReqHeader
from durable.schema.conversion import convert_row
from durable.schema.schema import Schema

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")
Params = Mapping[str, Any] | msgspec.Struct | None

_EPOCH_ATTEMPTS = 3


class _Error(msgspec.Struct, tag_field="kind", tag="error"):
    """The reply to an operation that was refused."""

    code: str
    message: str
    retryable: bool = False


class _Rows(msgspec.Struct, tag_field="kind", tag="query"):
    """The reply to a query."""

    rows: list[dict[str, Any]]


class _Record(msgspec.Struct, rename="camel"):
    """The result of one of a command's writes."""

    op_index: int = 0
    code: str | None = None
    message: str = ""
    retryable: bool = False
    details: dict[str, Any] | None = None
    server_version: int | None = None


class _Commanded(msgspec.Struct, tag_field="kind", tag="command", rename="camel"):
    """The reply to a command."""

    status: Literal["applied", "cached", "rejected"]
    results: list[_Record]
    commit_seq: int | None = None
    result: Any = None


class RemoteClient:
    """Commits, commands, queries and blobs, each answered by the server before the call returns.

    `token` is a bearer token, or a function that is called for each request, and so should cache.
    `on_unauthorized` is given each token that got a 401. Only `commit` needs the schema. A passing fault is tried again
    `retries` times, under the same key. Threads may share one client.
    """

    def __init__(
        self,
        url: str,
        schema: Schema | None = None,
        *,
        token: Token = None,
        client_id: str | None = None,
        limits: Limits | None = None,
        retries: int = 2,
        http: "httpx.Client | None" = None,
        on_unauthorized: Callable[[str], object] | None = None,
    ) -> None:
        if client_id is not None:
            check_key("the client id", client_id)
        self._schema = schema
        self._is_named = client_id is not None
        self._client_id = client_id or str(uuid.uuid4())
        self._limits = limits or Limits()
        self._retries = retries
        self._epoch: str | None = None
        self._endpoint = Endpoint(url, token, http, on_unauthorized)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._endpoint.close()

    def commit(self, mutations: Iterable[Mutation], *, key: str | None = None) -> Receipt:
        """Applies all the mutations or none, once for each key. Raises Rejection."""
        schema = self._schema
        if schema is None:
            raise ValueError("a client needs the schema to commit")
        commit = commit_of(self._key(key), mutations, schema, self._limits)
        failures = count()
        return retrying(self._retries, lambda: self._push(commit, schema, is_repeat=next(failures) > 0))

    @overload
    def command(self, name: str, params: Params = None, *, key: str | None = None) -> Receipt: ...

    @overload
    def command(self, name: str, params: Params = None, *, key: str | None = None, result: type[T]) -> Completed[T]: ...

    def command(
        self, name: str, params: Params = None, *, key: str | None = None, result: type[Any] | None = None
    ) -> Receipt | Completed[Any]:
        """Runs a registered command, once for each key. `result` is the type of its result. Raises Rejection."""
        body = self._encode("command", name, params, requestId=self._key(key))

        def run() -> Receipt | Completed[Any]:
            reply = self._operate(body, _Commanded)
            if reply.status != "rejected" and result is not None:
                value = None if reply.result is None else ResultType(result).to_python(reply.result)
                return Completed(reply.commit_seq, reply.status == "cached", value)
            if reply.status != "rejected":
                return Receipt(reply.commit_seq, reply.status == "cached")
            record = next((each for each in reply.results if each.code), None)
            if record is None or record.code is None:
                raise bad_reply("a rejection has no code")
            if record.retryable:
                raise refusal(record.code, record.message, True)
            raise Rejection(record.code, record.message, record.op_index, record.details, record.server_version)

        return retrying(self._retries, run)

    @overload
    def query(self, name: str, params: Params = None) -> list[dict[str, Any]]: ...

    @overload
    def query(self, name: str, params: Params = None, *, row: type[T]) -> list[T]: ...

    def query(self, name: str, params: Params = None, *, row: type[Any] | None = None) -> list[Any]:
        """A registered query's rows, as dicts or as instances of `row`."""
        body = self._encode("query", name, params)
        rows = retrying(self._retries, lambda: self._operate(body, _Rows)).rows
        return rows if row is None else [convert_row(each, row) for each in rows]

    def put_blob(self, data: bytes, *, media_type: str | None = None, name: str | None = None) -> str:
        """Uploads the bytes, and returns the value for a BlobRef column."""
        blob_id, reference = blob_reference(data, media_type, name, self._limits)
        retrying(self._retries, lambda: self._endpoint.upload(blob_id, data))
        return reference

    def get_blob(self, reference: str) -> bytes:
        """The bytes that a BlobRef value names, checked against their hash."""
        blob_id = blob_named(reference)
        return retrying(self._retries, lambda: self._endpoint.download(blob_id, self._limits.blob_bytes))

    def _key(self, key: str | None) -> str:
        if key is None:
            return str(uuid.uuid4())
        if not self._is_named:
            raise ValueError("a key holds for one client id, so give the client a client_id that stays the same")
        check_key("the key", key)
        return key

    def _push(self, commit: PushCommit, schema: Schema, *, is_repeat: bool) -> Receipt:
        for attempt in range(_EPOCH_ATTEMPTS):
            header = ReqHeader(self._client_id, schema.version, self._epoch)
            try:
                reply = exchange(self._endpoint.sync, header, [commit if header.log_epoch else PullHeader()])
            except ClientError as error:
                if error.code != "sync.forbidden" or header.log_epoch is None or attempt or is_repeat:
                    raise
                self._epoch = None  # It is an earlier call's, and the token may since be another partition's.
                continue
            self._epoch = reply.epoch
            if header.log_epoch and not reply.reset:
                verdict = reply.verdict(commit, schema)
                if isinstance(verdict, ClientError | Rejection):
                    raise verdict
                return Receipt(verdict.commit_seq, verdict.status == "cached")
        raise bad_reply("the server's log epoch keeps changing")

    def _encode(self, kind: str, name: str, params: Params, **fields: str) -> bytes:
        given = params if isinstance(params, msgspec.Struct) else dict(params or {})
        plain = operations.plain(given)
        return operations.encode(kind, clientId=self._client_id, operationId=name, params=plain, **fields)

    def _operate(self, body: bytes, kind: type[T]) -> T:
        with decoding():
            reply = operations.decode(self._endpoint.operate(body), _Error | _Rows | _Commanded)
        if isinstance(reply, _Error):
            raise refusal(reply.code, reply.message, reply.retryable)
        if not isinstance(reply, kind):
            raise bad_reply("the reply is to another kind of operation")
        return reply
