"""How a commit is refused."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from durable.errors import DurableError
from durable.protocol.details import encode_details
from durable.protocol.errors import RESERVED_PREFIXES

MAX_CODE_LENGTH = 128
MAX_MESSAGE_LENGTH = 1000


class _HasIndex(Protocol):
    """An operation, as far as blaming it goes."""

    @property
    def index(self) -> int: ...


class Reject(DurableError):
    """Raise from a validator to refuse the commit for good. The client sees everything given here.

    `at` is the operation to blame, or its index. `fields`, `reason`, `action` and `references` are the
    protocol's recovery hints. A code or hint that breaks the protocol's rules raises ValueError.
    """

    def __init__(
        self,
        code: str,
        message: str | None = None,
        *,
        at: _HasIndex | int | None = None,
        fields: Sequence[str] = (),
        reason: str | None = None,
        action: str | None = None,
        references: Mapping[str, str] | None = None,
    ) -> None:
        if not (isinstance(code, str) and 0 < len(code) <= MAX_CODE_LENGTH and code.isprintable()):
            raise ValueError(f"a rejection code must be 1 to {MAX_CODE_LENGTH} printable characters")
        if code.startswith(RESERVED_PREFIXES):
            raise ValueError(f"a rejection code cannot start with one of {', '.join(RESERVED_PREFIXES)}")
        super().__init__(code)
        self.code = code
        self.message = str(message or code)[:MAX_MESSAGE_LENGTH].encode(errors="replace").decode()
        self.op_index = at if at is None or isinstance(at, int) else at.index
        hints = {
            "fieldPaths": [fields] if isinstance(fields, str) else list(fields),
            "reason": reason,
            "requiredAction": action,
            "references": dict(references or {}),
        }
        given = {name: value for name, value in hints.items() if value not in (None, [], {})}
        self.details = encode_details(given) if given else None
