"""Additions to a TOML or JSON file that keep its comments, its layout and its line endings."""

import codecs
import copy
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError

from durable.project import wrangler
from durable.project.errors import ProjectError

END = None
"""As the last step of a path, the end of a list."""


class Setting(NamedTuple):
    """A value, and the keys that lead to its place."""

    path: tuple[str | None, ...]
    value: Any

    def nested(self) -> Any:
        value = self.value
        for step in reversed(self.path):
            value = [value] if step is END else {step: value}
        return value

    def put_in(self, tree: Any) -> None:
        first, *rest = self.path
        if first is END:
            tree.append(self.value)
        elif rest and first in tree:
            Setting(tuple(rest), self.value).put_in(tree[first])
        else:
            tree[first] = Setting(tuple(rest), self.value).nested()


def edited(path: Path, before: bytes, settings: Sequence[Setting]) -> bytes:
    """The file's bytes with these settings."""
    # Wrangler takes a comment in another encoding, so its bytes are kept.
    text = before.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")
    if path.suffix == ".toml":
        for setting in settings:
            text = _toml_with(path, text, setting)
    else:
        text = wrangler.ask("edit", text=text, settings=settings)
    mark = codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b""
    return mark + (text.replace("\n", "\r\n") if b"\r\n" in before else text).encode("utf-8", "surrogateescape")


def _toml_with(path: Path, text: str, setting: Setting) -> str:
    """A new table goes at the end, where it parts no comment from its subject. Other changes are made in place."""
    wanted = tomllib.loads(text)
    copy.deepcopy(setting).put_in(wanted)

    def appended() -> str:
        return f"{text.rstrip()}\n\n{tomlkit.dumps(setting.nested()).strip()}\n".lstrip()

    def in_place() -> str:
        document = tomlkit.parse(text)
        setting.put_in(document)
        return tomlkit.dumps(document)

    for attempt in (appended, in_place):
        with suppress(tomllib.TOMLDecodeError, TOMLKitError, ValueError):
            if tomllib.loads(result := attempt()) == wanted:
                return result
    lines = " ".join(tomlkit.dumps(setting.nested()).split("\n"))
    raise ProjectError(f"the layout of {path} leaves no place for this; add it yourself, and join again: {lines}")
