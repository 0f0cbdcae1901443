"""Keeping a struct's annotations readable, also as text or with a field that is named as its type."""

import types
from contextlib import suppress
from typing import Any, get_args

import msgspec


def reveal_types(annotation: Any, seen: set[type] | None = None) -> None:
    """Call it before the annotations of a struct, or of one within it, are first read.

    From Python 3.14 they are evaluated only then, in the class's scope, where `date: date` has come to name a slot.
    One that is text is resolved for good, since the commands unload an app's modules before they read it.
    """
    seen = set() if seen is None else seen
    for inner in get_args(annotation):
        reveal_types(inner, seen)
    if not (isinstance(annotation, type) and issubclass(annotation, msgspec.Struct)) or annotation in seen:
        return
    seen.add(annotation)
    for base in annotation.__mro__:
        evaluate = vars(base).get("__annotate_func__") or vars(base).get("__annotate__")
        if evaluate and "__classdict__" in (names := evaluate.__code__.co_freevars):
            scope = {
                name: each for name, each in vars(base).items() if not isinstance(each, types.MemberDescriptorType)
            }
            evaluate.__closure__[names.index("__classdict__")].cell_contents = scope
    with suppress(NameError):  # A type that is defined further on.
        own = vars(annotation).get("__annotations__", {})
        for field in msgspec.structs.fields(annotation):
            if field.name in own:
                own[field.name] = field.type
            reveal_types(field.type, seen)
        for base in annotation.__bases__:
            reveal_types(base, seen)
