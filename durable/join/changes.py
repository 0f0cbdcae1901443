"""The files that joining would write, which can be shown, made and undone."""

import difflib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from durable.join.edits import Setting, edited


class Changes:
    """Nothing is written before `make`."""

    def __init__(self) -> None:
        self.files: dict[Path, bytes] = {}
        self.notes: list[str] = []
        """What the owner should know before agreeing."""
        self._before: dict[Path, bytes | None] = {}
        self._kept_folders: dict[Path, Path | None] = {}
        """Each with its copy, or None if it is new."""

    def read(self, path: Path) -> bytes:
        return self.files.get(path) or (path.read_bytes() if path.exists() else b"")

    def create(self, path: Path, text: str) -> None:
        """A file that is there is the owner's, and stays."""
        if not path.exists():
            self.files[path] = text.encode()

    def edit(self, path: Path, settings: Sequence[Setting]) -> None:
        if settings:
            self.files[path] = edited(path, self.read(path), settings)

    def ignore(self, path: Path, patterns: Sequence[str]) -> None:
        """Adds to a .gitignore the patterns that it lacks."""
        before = self.read(path)
        known = {line.strip(b"/ ") for line in before.splitlines()}
        if missing := [each.encode() for each in patterns if each.strip("/").encode() not in known]:
            newline = b"\r\n" if b"\r\n" in before else b"\n"
            gap = newline if before[-1:] not in (b"", b"\n") else b""
            self.files[path] = before + gap + newline.join(missing) + newline

    def lines(self) -> Iterator[str]:
        """The new files by name, then each edit."""
        yield from (f"new file {os.path.relpath(path)}" for path in self.files if not path.exists())
        for path in filter(Path.exists, self.files):
            old, new = (
                data.decode("utf-8-sig", "replace").splitlines() for data in (path.read_bytes(), self.files[path])
            )
            yield from ("", f"{os.path.relpath(path)}:")
            yield from (each for each in list(difflib.unified_diff(old, new, n=1, lineterm=""))[2:] if each[0] != "@")

    def keep(self, path: Path) -> None:
        """Remembers a file that is about to be written, so that `undo` can put it back."""
        self._before.setdefault(path, path.read_bytes() if path.exists() else None)
        for folder in reversed([folder for folder in path.parents if not folder.exists()]):
            folder.mkdir()
            self._kept_folders[folder] = None

    def keep_folder(self, path: Path, copy: Path) -> None:
        """The same for a folder that a build will fill."""
        self._kept_folders[path] = shutil.copytree(path, copy, symlinks=True) if path.exists() else None

    def make(self) -> None:
        for path, data in self.files.items():
            self.keep(path)
            path.write_bytes(data)

    def undo(self) -> None:
        for path, data in self._before.items():
            if data is None:
                path.unlink(missing_ok=True)
            else:
                path.write_bytes(data)
        for folder, copy in self._kept_folders.items():
            shutil.rmtree(folder, ignore_errors=True)
            if copy is not None:
                shutil.copytree(copy, folder, symlinks=True, dirs_exist_ok=True)
