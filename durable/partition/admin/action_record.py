"""The record of what operators have changed. An object of its own keeps it, so it outlasts a delete and a restore."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from durable.limits import MAX_PARTITION_BYTES
from durable.partition.admin.pages import Page, Seq
from durable.partition.base.host import Host

RECORDER = "admin actions".ljust(MAX_PARTITION_BYTES + 1, ".")
"""Its name is too long to be a partition's."""
KEPT_ACTIONS = 10_000
LISTED_SUSPENDED = 1000
SAME_RUN_MS = 60_000
"""A step that comes so soon after one like it is counted in that one's entry."""
PARAMETER_CHARACTERS, OUTCOME_CHARACTERS = 2000, 300
_PAGE = 50
_OF_ONE_STEP = ("id", "lock", "step", "after", "epoch")
_TAKING_TURNS = ("import/load", "blob")
_COUNT, _SUSPENDED = "count", "suspended"


class Entry(msgspec.Struct):
    """One action, or one run of its steps."""

    partition: str
    action: str
    parameters: str
    address: str
    agent: str
    in_steps: bool = False
    number: int = 0
    first_at: int = 0
    last_at: int = 0
    calls: int = 1
    outcome: str | None = None
    """Of the last call: "ok" or the error. None if no answer was seen."""


class OfActions(Page):
    """Names one page of the record."""

    partition: str | None = None
    search: str = ""


def parameters_of(given: Any) -> str:
    """As JSON, without what only says how far a run has got."""
    kept = {name: value for name, value in given.items() if name not in _OF_ONE_STEP} if isinstance(given, dict) else {}
    return msgspec.json.encode(kept).decode()[:PARAMETER_CHARACTERS]


class ActionRecord:
    """An entry is made before its action runs, so none is missing."""

    def __init__(self, host: Host) -> None:
        self._host = host

    def begin(self, entry: Entry) -> int:
        now, same = self._host.now(), msgspec.structs.astuple(entry)[:6]
        recent = islice(self._newest_first(self._count() + 1), _PAGE if entry.in_steps else 0)
        own = [each for each in recent if each.partition == entry.partition]
        for earlier in own[:2] if entry.action in _TAKING_TURNS else own[:1]:
            if (
                msgspec.structs.astuple(earlier)[:6] == same
                and now - earlier.last_at <= SAME_RUN_MS
                and earlier.outcome == "ok"
            ):
                return self._put(msgspec.structs.replace(earlier, last_at=now, calls=earlier.calls + 1, outcome=None))
        number = self._count() + 1
        self._host.store(_COUNT, str(number).encode())
        self._host.store(_key(number - KEPT_ACTIONS - _PAGE), None)
        return self._put(msgspec.structs.replace(entry, number=number, first_at=now, last_at=now))

    def end(self, number: int, outcome: str) -> None:
        if entry := self._load(number).get(number):
            self._put(msgspec.structs.replace(entry, last_at=self._host.now(), outcome=outcome[:OUTCOME_CHARACTERS]))
            is_of_all = entry.parameters in ("{}", '{"actor":null}')
            if outcome == "ok" and is_of_all and entry.action in ("suspend", "resume", "delete"):
                names = [name for name in self.suspended() if name != entry.partition]
                names += [entry.partition] * (entry.action == "suspend")
                self._host.store(_SUSPENDED, msgspec.json.encode(names[-LISTED_SUSPENDED:]))

    def suspended(self) -> list[str]:
        """For the list of partitions, which cannot ask each one's object. Only that object's own word counts."""
        return msgspec.json.decode(self._host.load(_SUSPENDED) or b"[]", type=list[str])

    def listing(self, asked: OfActions) -> object:
        search = asked.search.strip().lower()
        found = (
            each
            for each in self._newest_first(min(asked.position(self._count() + 1, Seq), self._count() + 1))
            if asked.partition in (None, each.partition)
            if search in f"{each.partition}\n{each.action}\n{each.parameters}\n{each.address}\n{each.outcome}".lower()
        )
        items = list(islice(found, asked.limit))
        return {"items": items, "next": str(items[-1].number) if len(items) == asked.limit else None}

    def _count(self) -> int:
        return int(self._host.load(_COUNT) or 0)

    def _newest_first(self, before: int) -> Iterator[Entry]:
        while before > 1 and (page := self._load(before - 1)):
            yield from (page[number] for number in sorted(page, reverse=True) if number < before)
            before = min(page)

    def _load(self, number: int) -> dict[int, Entry]:
        return msgspec.json.decode(self._host.load(_key(number)) or b"{}", type=dict[int, Entry])

    def _put(self, entry: Entry) -> int:
        self._host.store(_key(entry.number), msgspec.json.encode({**self._load(entry.number), entry.number: entry}))
        return entry.number


def _key(number: int) -> str:
    return f"actions:{number // _PAGE}"
