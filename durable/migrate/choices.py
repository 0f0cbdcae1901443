"""What the user has said about changes that could lose data."""

from collections.abc import Iterable, Mapping

from durable.schema.columns import SchemaError


class Choices:
    """A target is `table` or `table.column`, under the names of the new schema where it has them."""

    def __init__(
        self,
        renames: Mapping[str, str] | None = None,
        preserve: Iterable[str] = (),
        drop: Iterable[str] = (),
        replace: Mapping[str, str | None] | None = None,
    ) -> None:
        self._given: dict[str, dict[str, str | None]] = {
            "rename": dict(renames or {}),
            "preserve": dict.fromkeys(preserve),
            "drop": dict.fromkeys(drop),
            "replace": dict(replace or {}),
        }
        self._used: set[tuple[str, str]] = set()
        for target in self._given["drop"]:
            if target in self._given["preserve"] or target in self._given["replace"]:
                raise SchemaError(f"--drop {target} contradicts another choice for it")

    def has(self, kind: str, target: str) -> bool:
        self._used.add((kind, target))
        return target in self._given[kind]

    def value(self, kind: str, target: str) -> str | None:
        return self._given[kind][target] if self.has(kind, target) else None

    def unused(self) -> list[str]:
        given = ((kind, target) for kind, targets in self._given.items() for target in targets)
        return [f"--{kind} {target} matches no change" for kind, target in given if (kind, target) not in self._used]
