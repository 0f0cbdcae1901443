"""What a command gives back to its caller, and the form in which that is stored for replays."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar, get_args, get_origin

import msgspec

from durable.app.mutations import Mutation
from durable.app.views import View
from durable.protocol import operations
from durable.protocol.errors import SyncError
from durable.schema.annotations import reveal_types
from durable.schema.columns import Row, SchemaError, columns_of, unwrap
from durable.schema.conversion import convert_row

T = TypeVar("T")


class Returning(Generic[T]):
    """A command's result, with its mutations.

    In place of the result, a function may read it from a view of the partition with those mutations applied.
    """

    def __init__(self, result: T | Callable[[View], Awaitable[T] | T], mutations: Iterable[Mutation] = ()) -> None:
        self._result, self._mutations = result, list(mutations)


class Completed(NamedTuple, Generic[T]):
    """A `Receipt` with a result."""

    commit_seq: int | None
    replayed: bool
    result: T | None
    """None in a replay to a caller that has lost some of the rights that it had."""


class ResultType:
    """Making one raises SchemaError. Rows travel as a query's do, and all else as parameters do."""

    def __init__(self, annotation: Any) -> None:
        reveal_types(annotation)
        self.annotation = annotation
        bare, self.is_nullable, _ = unwrap(annotation)
        self.is_list = get_origin(bare) is list
        item = get_args(bare)[0] if self.is_list else bare
        self.row: Any = item if isinstance(item, type) and issubclass(item, Row) else None
        try:
            columns_of(self.row) if self.row else msgspec.json.schema(annotation)
        except TypeError as error:
            raise SchemaError(f"its result's type is not one that msgspec knows: {error}") from None

    def to_wire(self, value: Any) -> object:
        """Raises ValueError for a value of another type, or one that the protocol cannot carry."""
        if self.row is None:
            wire = _plain(self.to_python(_plain(value)))
        elif value is None and self.is_nullable:
            wire = None
        else:
            wire = list(map(self._row_to_wire, value)) if self.is_list else self._row_to_wire(value)
        try:
            operations.decode(operations.encode("command", result=wire))
        except SyncError:
            raise ValueError("the result has a number that is not finite") from None
        return wire

    def to_python(self, plain: Any) -> Any:
        if self.row is None or plain is None:
            return msgspec.convert(plain, self.annotation, str_keys=True)
        return [convert_row(each, self.row) for each in plain] if self.is_list else convert_row(plain, self.row)

    def _row_to_wire(self, value: Any) -> dict[str, object]:
        if not isinstance(value, self.row):
            raise ValueError(f"the result must be made of {self.row.__name__} rows")
        pairs = zip(columns_of(self.row), msgspec.structs.astuple(value), strict=True)
        return {column.name: column.stored(each) for column, each in pairs}


def _plain(value: object) -> Any:
    return operations.plain(msgspec.to_builtins(value, builtin_types=[bytes], str_keys=True))


class StoredResult(msgspec.Struct):
    """The `details` of an applied commit's verdict."""

    result: bytes
    """MessagePack."""
    rights: msgspec.Raw = msgspec.Raw(b"null")
    """The caller's, or their digest. Null for the server."""

    @classmethod
    def of(cls, details: str | None) -> "StoredResult | None":
        return None if details is None else msgspec.json.decode(details, type=cls)

    def details(self) -> str:
        return msgspec.json.encode(self).decode()


def parts_of(returned: Returning[Any]) -> tuple[Callable[[View], object], list[Mutation]]:
    result = returned._result
    return result if callable(result) else lambda view: result, returned._mutations
