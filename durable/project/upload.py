"""The files that wrangler would upload for a Python Worker, by `base_dir`, `rules` and `python_modules.exclude`."""

from pathlib import Path
from typing import Any

from wcmatch import glob

from durable.project import bundle
from durable.project.config import Project
from durable.project.errors import ProjectError

_DEFAULT_RULES: list[dict[str, Any]] = [
    {"type": "Text", "globs": ["**/*.txt", "**/*.html", "**/*.sql"]},
    {"type": "Data", "globs": ["**/*.bin"]},
    {"type": "CompiledWasm", "globs": ["**/*.wasm"]},
]
NOT_SOURCE = ("python_modules", "node_modules")


def _matches(name: str, patterns: list[str]) -> bool:
    return glob.globmatch(name, patterns, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.CASE | glob.FORCEUNIX)


def module_root(project: Project) -> Path:
    return Path(project.wrangler.get("base_dir") or project.main.parent)


def module_type(project: Project, name: str) -> str | None:
    """What the Worker gets a file of its folder as, if it gets it. A rule ends its type, unless it falls through."""
    ended: set[str] = set()
    for rule in project.wrangler["rules"] + _DEFAULT_RULES:
        if rule["type"] not in ended and _matches(name, rule["globs"]):
            return str(rule["type"])
        if not rule.get("fallthrough"):
            ended.add(rule["type"])
    return None


def files(project: Project) -> dict[str, Path]:
    """After a build, by their names in the Worker."""
    if not project.main.is_file():
        raise ProjectError(f"{project.main} does not exist, though {project.config.place} names it as main")
    found = bundle.files_in(module_root(project), NOT_SOURCE)
    own = {name: path for name, path in found if path != project.main and module_type(project, name)}
    excluded = project.wrangler["python_modules"]["exclude"]
    vendored = {name: path for name, path in bundle.modules(project).items() if not _matches(name, excluded)}
    return {project.main.name: project.main, **own, **{f"python_modules/{n}": path for n, path in vendored.items()}}
