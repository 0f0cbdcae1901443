"""Which files of a folder are a database's migrations, and their order, by wrangler's rules."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wcmatch import glob

from durable.project.errors import ProjectError

_AS_MINIMATCH = glob.GLOBSTAR | glob.BRACE | glob.EXTGLOB | glob.CASE | glob.FORCEUNIX


def _normal(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))


def _number(segment: str) -> int | None:
    digits = re.match(r"\s*[+-]?[0-9]+", segment)
    return int(digits[0]) if digits else None


def _order(name: str) -> list[tuple[bool, int, bytes]]:
    """By number, then as JavaScript compares text."""
    return [(_number(part) is None, _number(part) or 0, part.encode("utf-16-be")) for part in name.split("/")]


@dataclass(frozen=True)
class MigrationFolder:
    """A `migrations_dir`. A file's name, which the database records, is its path from there."""

    path: Path
    pattern: str = "*.sql"

    @classmethod
    def of(cls, root: Path, entry: Mapping[str, Any]) -> "MigrationFolder":
        """For an entry of `d1_databases`."""
        for name in ("migrations_dir", "migrations_pattern", "migrations_table"):
            if not isinstance(entry.get(name, ""), str):
                raise ProjectError(f"the {name} of {entry['binding']} must be text")
        folder = _normal(entry.get("migrations_dir", "migrations"))
        if "migrations_pattern" not in entry:
            return cls(root / folder)
        pattern, start = _normal(entry["migrations_pattern"]), "" if folder == "." else f"{folder}/"
        if "migrations_dir" not in entry or not pattern.startswith(start):
            raise ProjectError(f"the migrations_pattern of {entry['binding']} must start with its migrations_dir")
        return cls(root / folder, pattern.removeprefix(start))

    def names(self) -> list[str]:
        found = glob.glob(self.pattern, flags=_AS_MINIMATCH | glob.NODIR, root_dir=self.path)
        real = self.path.resolve()
        unlinked = (Path(name).as_posix() for name in found if (real / name).resolve() == real / name)
        return sorted(unlinked, key=_order)

    def next_name(self, title: str) -> str:
        """One that the pattern selects, after all that are numbered."""
        stem = f"{1 + max((_number(name) or 0 for name in self.names()), default=0):04}_{title}"
        for name in (f"{stem}.sql", f"{stem}/migration.sql", self.pattern.replace("*", stem, 1)):
            if name.startswith(stem) and not glob.is_magic(name, flags=_AS_MINIMATCH) and self._selects(name):
                return name
        raise ProjectError(f"the migrations_pattern would select neither {stem}.sql nor {stem}/migration.sql")

    def _selects(self, name: str) -> bool:
        return glob.globmatch(name, self.pattern, flags=_AS_MINIMATCH)
