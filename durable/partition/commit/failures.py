"""The commits that keep getting a retryable answer. Each holds up its client, and D1 has no trace of it."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

import msgspec

from durable.limits import MAX_KEY_BYTES
from durable.partition.base.host import Host
from durable.protocol.verdict import CommitKey

MAX_FAILURES = 100
"""Past this, the one that failed longest ago is forgotten."""

MAX_CAUSE_LENGTH = 1000
_LONGEST_CHAIN = 5
_KEY = "failures"


class Failure(msgspec.Struct):
    """One commit that keeps being put off, and why."""

    client_id: str
    commit_id: str
    actor: str
    attempts: int
    first_at: int
    last_at: int
    cause: str


class Failures:
    """They are kept in the object's storage, since D1 may be what fails."""

    def __init__(self, host: Host, keep_ms: int) -> None:
        self._host = host
        self._keep_ms = keep_ms

    @property
    def cached_bytes(self) -> int:
        return 2 * MAX_CAUSE_LENGTH * len(vars(self).get("_known", ()))

    def listing(self) -> list[Failure]:
        """The latest first. One whose client has given up stays for `keep_ms`."""
        oldest = self._host.now() - self._keep_ms
        return [failure for failure in reversed(self._known.values()) if failure.last_at >= oldest]

    def has_any(self, client_id: str) -> bool:
        return any(failure.client_id == client_id for failure in self.listing())

    def note(self, commits: Iterable[tuple[CommitKey, str]], error: BaseException) -> None:
        """Takes each commit with its actor."""
        now, cause = self._host.now(), _cause(error)
        for key, actor in islice(commits, MAX_FAILURES):
            key = _short(key)
            earlier = self._known.pop(key, None)
            attempts, first_at = (earlier.attempts + 1, earlier.first_at) if earlier else (1, now)
            self._known[key] = Failure(*key, actor, attempts, first_at, now, cause)
        for key in list(self._known)[:-MAX_FAILURES]:
            del self._known[key]
        self._save()

    def clear(self, decided: Iterable[CommitKey]) -> None:
        if self._known and [key for key in decided if self._known.pop(_short(key), None)]:
            self._save()

    def clear_client(self, client_id: str) -> None:
        """For one whose request has been answered in full. A second copy of an earlier one may have failed."""
        self.clear([key for key in self._known if key[0] == client_id])

    @cached_property
    def _known(self) -> dict[CommitKey, Failure]:
        stored = msgspec.json.decode(self._host.load(_KEY) or b"[]", type=list[Failure])
        return {(failure.client_id, failure.commit_id): failure for failure in stored}

    def _save(self) -> None:
        self._host.store(_KEY, msgspec.json.encode(list(self._known.values())) if self._known else None)


def _short(key: CommitKey) -> CommitKey:
    return key[0][:MAX_KEY_BYTES], key[1][:MAX_KEY_BYTES]


def _cause(error: BaseException) -> str:
    """The kit's own account, and the error at the root of it."""
    first, *rest = islice(_chain(error), _LONGEST_CHAIN)
    root = [f"{type(each).__name__}: {each}" for each in rest[-1:] if str(each) not in str(first) or not str(each)]
    return ": ".join([str(first) or type(first).__name__, *root])[:MAX_CAUSE_LENGTH].encode(errors="replace").decode()


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
