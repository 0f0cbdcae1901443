"""Reading the text files of an app's folder."""

import tomllib
from pathlib import Path
from typing import Any

from durable.project.errors import ProjectError


def read_text(path: Path) -> str:
    """UTF-8, as wrangler wants of the same files, with or without a byte order mark and with any line ending."""
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise ProjectError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise ProjectError(f"{path} is not UTF-8 (byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise ProjectError(f"{path} has a NUL character in it; save it as UTF-8")
    return text


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise ProjectError(f"{path} is not valid TOML: {error}") from None
