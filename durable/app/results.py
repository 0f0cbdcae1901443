"""What a command gives back to its caller, and the form in which that is stored for replays."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from durable.app.mutations import Mutation
from durable.app.views import View
from durable.protocol import operations
from durable.schema.annotations import reveal_types
from durable.schema.columns import Row, SchemaError, columns_of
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
    """Making one raises SchemaError. A result travels as parameters do, and a Row as a query's row does."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        reveal_types(annotation)
        self.is_row = isinstance(annotation, type) and issubclass(annotation, Row)
        try:
            columns_of(annotation) if self.is_row else msgspec.json.schema(annotation)
        except TypeError as error:
            raise SchemaError(f"its result's type is not one that msgspec knows: {error}") from None

    def to_wire(self, value: Any) -> object:
        """Raises ValueError for a value of another type."""
        if not self.is_row:
            return operations.plain(self.to_python(operations.plain(value)))
        if not isinstance(value, self.annotation):
            raise ValueError(f"the result must be a {self.annotation.__name__}")
        pairs = zip(columns_of(self.annotation), msgspec.structs.astuple(value), strict=True)
        return {column.name: column.stored(each) for column, each in pairs}

    def to_python(self, plain: Any) -> Any:
        return convert_row(plain, self.annotation) if self.is_row else msgspec.convert(plain, self.annotation)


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
