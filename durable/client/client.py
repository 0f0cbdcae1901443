"""The offline-first client."""

import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal, localcontext
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

from msgspec.structs import replace

from durable.app.mutations import Mutation, Put
from durable.client import bounds
from durable.client.endpoint import Endpoint, Token
from durable.client.errors import ClientError, Rejection
from durable.client.outbox import Outcome
from durable.client.predictions import predictions_in
from durable.client.replica import Replica
from durable.client.retry import retrying
from durable.client.rounds import Progress, Rounds
from durable.client.rows import Rows
from durable.client.sql_values import bound
from durable.client.subscriptions import ScopeValues, Subscription, feeds_of
from durable.client.writes import blob_named, blob_reference, commit_of, writes_of
from durable.limits import Limits
from durable.schema.decimals import EXACT
from durable.schema.keys import Key, id_of
from durable.schema.schema import Schema
from durable.schema.table import R, Table

if TYPE_CHECKING:
    import httpx

    from durable.client.live import Live


class Client:
    """A replica in the SQLite file at `path`, which is read and written without the network.

    `token` is a bearer token, or a function that is called for each request, and so should cache.
    `on_unauthorized` is given each token that got a 401. `limits` are the server's. Threads may share one client; a
    second client on the same file is refused.
    """

    def __init__(
        self,
        url: str,
        schema: Schema,
        path: str | os.PathLike[str],
        *,
        token: Token = None,
        limits: Limits | None = None,
        retries: int = 2,
        blob_cache_bytes: int = bounds.BLOB_CACHE_BYTES,
        http: "httpx.Client | None" = None,
        on_unauthorized: Callable[[str], object] | None = None,
    ) -> None:
        self._schema = schema
        self._limits = limits or Limits()
        self._retries = retries
        self._endpoint = Endpoint(url, token, http, on_unauthorized)
        try:
            self._replica = Replica(path, schema, blob_cache_bytes)
        except BaseException:
            self._endpoint.close()
            raise
        self._file = self._replica.file
        self._rounds = Rounds(self._replica, self._endpoint, self._limits)
        self._live: Live | None = None
        self._starting = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Pending commits stay in the file."""
        self.stop()
        with self._rounds.lock:
            self._file.close()
            self._endpoint.close()

    def subscribe(self, table: Table[Any], /, **scopes: ScopeValues) -> None:
        """Follows the table's rows that have these scope values. The file remembers it, and repeating it is free."""
        feeds = feeds_of(self._rows(table).table, scopes, self._limits)
        with self._file.writing():
            self._replica.subscriptions.add(feeds, self._limits)
            self._nudge()  # Before a round can see it, so that the round checks its token.

    def unsubscribe(self, table: Table[Any], /, **scopes: ScopeValues) -> None:
        """Stops following those rows, and drops them. Pending writes to them are still sent."""
        feeds = feeds_of(self._rows(table).table, scopes, self._limits)
        with self._file.writing():
            self._replica.evict([ended for feed in feeds if (ended := self._replica.subscriptions.remove(feed))])
        self._nudge()

    def subscriptions(self) -> list[Subscription]:
        with self._file.reading():
            return [feed.public() for feed in self._replica.subscriptions.all()]

    def get(self, table: Table[R], row_id: Key) -> R | None:
        with self._file.reading():
            held = self._rows(table).get(id_of(table, row_id))
        return table.to_row(held.values) if held else None

    def version(self, table: Table[Any], row_id: Key) -> int:
        """The `if_version` for a Put over the row as `get` shows it. 0 if there is none."""
        with self._file.reading():
            return self._replica.version(self._rows(table).table.name, id_of(table, row_id))

    def rows(self, table: Table[R]) -> list[R]:
        """In the order of their primary keys."""
        with self._file.reading():
            return [table.to_row(values) for values in self._rows(table).all()]

    def sql(self, statement: str, params: Sequence[Any] | Mapping[str, Any] = ()) -> list[dict[str, Any]]:
        """Runs a SELECT on the replica. Raises sqlite3.Error, also for a statement that would write."""
        stored = partial(bound, statement=statement, schema=self._schema)
        given = (
            {name: stored(each) for name, each in params.items()}
            if isinstance(params, Mapping)
            else list(map(stored, params))
        )
        with self._file.reading():
            return self._file.select(statement, given)

    def commit(self, mutations: Iterable[Mutation]) -> str:
        """Stores the commit durably, shows it at once, and returns its id. Raises Rejection past a server's limit."""
        mutations = list(mutations)
        commit = commit_of(str(uuid.uuid4()), mutations, self._schema, self._limits)
        with self._file.writing():
            self._replica.append(commit.client_commit_id, writes_of(commit, self._schema), predictions_in(mutations))
        self._nudge()
        return commit.client_commit_id

    def patch(self, table: Table[Any], row_id: Key, /, **values: object) -> str:
        """Commits the row as `get` shows it, with these fields changed. Raises KeyError if there is none."""
        with self._file.reading():
            row = replace(self._existing(table, row_id, values), **values)
            if table.row_id(row) != id_of(table, row_id):
                raise ValueError("a patch cannot change a row's primary key")
            return self.commit([Put(table, row)])

    def add(self, table: Table[Any], row_id: Key, /, **amounts: int | Decimal) -> str:
        """The same with these amounts added. Where a field is a counter, the server adds them to its own value."""
        with self._file.reading(), localcontext(EXACT):
            row = self._existing(table, row_id, amounts)
            for name, amount in amounts.items():
                kinds = (Decimal, int) if isinstance(held := getattr(row, name), Decimal) else (int,)
                if type(held) not in kinds or type(amount) not in kinds:
                    raise ValueError(f"{amount!r} cannot be added exactly to {name}, which is {held!r}")
            return self.patch(table, row_id, **{name: getattr(row, name) + amount for name, amount in amounts.items()})

    def cancel(self, commit_id: str) -> None:
        """Gives up a pending commit. One that has been sent stays pending until the server says if it was applied."""
        with self._file.writing():
            if self._replica.outbox.entry(commit_id) is None:
                raise ValueError(f"{commit_id!r} is not a pending commit")
            self._replica.outbox.withdraw(commit_id, Rejection("client.cancelled", "the app gave the commit up", 0))
        self._nudge()

    def pending(self) -> list[str]:
        """The ids of the commits that the server has yet to answer, oldest first."""
        with self._file.reading():
            return self._replica.outbox.ids()

    def outcome(self, commit_id: str) -> Outcome | None:
        """None if the commit is unknown, or was dealt with long ago."""
        with self._file.reading():
            return self._replica.outbox.outcome(commit_id)

    def rejected(self) -> list[Outcome]:
        """The conflicts and other rejections that have not been resolved, oldest first."""
        with self._file.reading():
            return self._replica.outbox.rejected()

    def resolve(
        self, commit_id: str, replacement: Iterable[Mutation] = (), *, keep: Literal["mine", "theirs"] | None = None
    ) -> str | None:
        """Gives up a rejected commit. A replacement is committed in the same step, and its id is returned.

        For a conflict, `keep` makes the replacement: the same commit, with that side of the columns that clashed.
        """
        if not isinstance(commit_id, str) or isinstance(replacement, str):
            raise ValueError('resolve takes an outcome\'s commit_id, and then mutations or keep="mine"')
        mutations = list(replacement)
        if keep is not None:
            if mutations or keep not in ("mine", "theirs"):
                raise ValueError('keep is "mine" or "theirs", and goes without a replacement')
            with self._file.writing():
                is_left = self._replica.keep_side(commit_id, new_id := str(uuid.uuid4()), mine=keep == "mine")
                self._replica.blobs.sweep()
            self._nudge()
            return new_id if is_left else None
        commit = commit_of(str(uuid.uuid4()), mutations, self._schema, self._limits) if mutations else None
        with self._file.writing():
            self._replica.outbox.resolve(commit_id)
            if commit:
                writes = writes_of(commit, self._schema)
                self._replica.append(commit.client_commit_id, writes, predictions_in(mutations))
            self._replica.blobs.sweep()
        self._nudge()
        return commit.client_commit_id if commit else None

    def put_blob(self, data: bytes, *, media_type: str | None = None, name: str | None = None) -> str:
        """Stores the bytes, and returns the value for a BlobRef column. They go up with the commit that has it."""
        blob_id, reference = blob_reference(data, media_type, name, self._limits)
        with self._file.writing():
            self._replica.blobs.store(blob_id, data, attached=True)
        return reference

    def get_blob(self, reference: str) -> bytes:
        """The bytes that a BlobRef value names: from the replica, or else downloaded into it."""
        blob_id, blobs = blob_named(reference), self._replica.blobs
        with self._file.reading():
            held = blobs.read(blob_id)
        download = partial(self._endpoint.download, blob_id, self._limits.blob_bytes)
        data = retrying(self._retries, download) if held is None else held
        with suppress(ClientError), self._file.writing():  # A full disk only keeps it from being cached.
            if held is None:
                blobs.store(blob_id, data, attached=False)
            else:
                blobs.touch(blob_id)
        return data

    @property
    def lease_expires_at_ms(self) -> int | None:
        """When the server's last auth lease ends, if it issues them."""
        with self._file.reading():
            expires_at: int | None = self._file.load("lease_expires_at_ms")
        return expires_at

    def sync(self) -> bool:
        """Pushes the outbox and pulls until nothing is left. False if others kept writing faster than it could pull.

        Raises ClientError, and then no commit is lost. A rejected commit raises nothing: see `rejected`.
        """
        followed = 0
        while followed < bounds.MAX_PULL_ROUNDS:
            progress = retrying(self._retries, self._round)
            if not progress.more:
                return True
            followed += progress.only_followed
        return False

    def start(
        self,
        *,
        on_change: Callable[[set[str]], object] | None = None,
        on_error: Callable[[Exception], object] | None = None,
    ) -> None:
        """Syncs in a thread, over a socket that reconnects, until `stop` or a ClientError that is not retryable.

        The callbacks run in that thread. `on_change` gets the names of the tables to read again.
        """
        if sys.platform == "emscripten":
            raise RuntimeError("a browser's Python has no threads; call sync() instead")
        from durable.client.live import Live

        with self._starting, self._file.reading():
            if self._live and self._live.is_running:
                raise RuntimeError("the client has been started already")
            self._live = Live(self._replica, self._rounds, self._endpoint, on_change, on_error)
            self._live.start()

    def stop(self) -> None:
        """Ends what `start` began, and waits for a request that is under way."""
        with self._starting:
            live, self._live = self._live, None
        if live:
            live.stop()

    def _existing(self, table: Table[R], row_id: Key, fields: Mapping[str, object]) -> R:
        if (row := self.get(table, row_id)) is None:
            raise KeyError(f"the replica has no row {row_id!r} of {table.name}")
        if unknown := fields.keys() - set(table.row.__struct_fields__):
            raise ValueError(f"{table.row.__name__} has no field {min(unknown)!r}")
        return row

    def _round(self) -> Progress:
        with self._rounds.lock:
            self._nudge()  # The socket's deltas may not follow on from the cursors that this round leaves.
            return self._rounds.run()

    def _nudge(self) -> None:
        if live := self._live:
            live.nudge()

    def _rows(self, table: Table[Any]) -> Rows:
        rows = self._replica.rows.get(table.name)
        if rows is None or rows.table.columns != table.columns:
            raise ValueError(f"{table!r} is not in the client's schema")
        return rows
