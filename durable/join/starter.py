"""The files of the app that a project starts with: one table, one rule and a sign-in."""

import json
from pathlib import Path
from string import Template

from durable.join.changes import Changes
from durable.project.errors import ProjectError
from durable.project.files import read_text
from durable.scaffold import TEMPLATE, kit_requirement

PREFIX = "/api/sync"
IGNORED = ("__pycache__/", ".dev.vars*", ".env*.local", ".venv/", ".wrangler/", "python_modules/")


def text_of(template: str, **values: str) -> str:
    """One of this package's templates, or else a new app's."""
    places = (Path(__file__).with_name("template"), TEMPLATE, TEMPLATE / "worker")
    path = next(found for place in places if (found := place / f"{template}.txt").exists())
    kit = json.dumps(kit_requirement(), ensure_ascii=False)
    return Template(read_text(path)).substitute(values, kit=kit, prefix=PREFIX)


def add_app(changes: Changes, folder: Path, package: str) -> None:
    """`package` goes before each module's name in an import."""
    for name in ("schema.py", "app.py", "auth.py", "edge.py"):
        changes.create(folder / name, text_of(name, package=package))
    if " @ file:" in kit_requirement():
        changes.notes.append(
            "pyproject.toml names the kit by a path on this machine; give it a URL that your team can reach"
        )


def check_free(path: Path, option: str = "") -> None:
    if path.exists() and not (path.is_dir() and all(entry.name.startswith(".") for entry in path.iterdir())):
        raise ProjectError(f"{path} exists already; move it{f', or choose another with {option}' if option else ''}")
