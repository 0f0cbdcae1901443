"""The checks of wrangler's configuration. Each returns what it found, or raises ProjectError with the fix."""

import json
from collections.abc import Iterator
from datetime import date
from typing import Any

import tomlkit

from durable.project import toolchain
from durable.project.config import Project
from durable.project.errors import ProjectError
from durable.project.files import read_text

OLDEST_DATE = date(2026, 9, 8)
"""The first that gives Python 3.14."""
SQLITE_OBJECT = {"type": "durable-object", "storage": "sqlite"}


def _add(project: Project, setting: dict[str, Any]) -> str:
    """Advice in the words of the project's own file."""
    config = project.config
    if config.path.suffix != ".toml":
        return f"add {json.dumps(setting)[1:-1]} to {config.place}"
    lines = tomlkit.dumps({"env": {config.env: setting}} if config.env else setting).split("\n")
    return f"add {' '.join(filter(None, lines))} to {config.path.name}"


def next_tag(steps: list[dict[str, Any]]) -> str:
    tags = {step.get("tag") for step in steps}
    return next(tag for number in range(len(steps) + 1, 2 * len(steps) + 2) if (tag := f"v{number}") not in tags)


def _declaring(project: Project, name: str) -> str:
    """Wrangler takes `migrations` or `exports`, never both."""
    if steps := project.wrangler["migrations"]:
        return _add(project, {"migrations": [{"tag": next_tag(steps), "new_sqlite_classes": [name]}]}) + ", as its last"
    return _add(project, {"exports": {name: SQLITE_OBJECT}})


def bindings(project: Project) -> str:
    if not project.buckets:
        raise ProjectError(f"there is no R2 bucket; {_add(project, {'r2_buckets': [{'binding': 'BUCKET'}]})}")
    if not project.objects:
        wanted = {"durable_objects": {"bindings": [{"name": "PARTITION", "class_name": "Partition"}]}}
        raise ProjectError(f"there is no Durable Object; {_add(project, wanted)}")
    source = read_text(project.main)
    for default, bound in (("BUCKET", project.buckets), ("PARTITION", project.objects)):
        if default not in bound and not any(name in source for name in bound):
            raise ProjectError(f"nothing is bound as {default}; rename the binding, or name it in {project.main.name}")
    declared = project.config.ask("local")["options"]["durableObjects"]
    for binding, name in project.objects.items():
        if "useSQLite" not in declared[binding]:
            raise ProjectError(f"the class {name} is not declared; {_declaring(project, name)}")
    if not project.wrangler["build"].get("command"):
        raise ProjectError(f"the kit would not be uploaded; {_add(project, {'build': {'command': 'durable build'}})}")
    if len({database.migrations for database in project.databases}) > 1:
        raise ProjectError(
            f"the databases have different migrations; give them one migrations_dir in {project.config.place}"
        )
    if len({each.remote_id or each.name or each.binding for each in project.databases}) < len(project.databases):
        raise ProjectError("two of SYNC_DATABASES are one database; give each its own database_id")
    found = ", ".join([*(database.binding for database in project.databases), *project.buckets, *project.objects])
    return "; ".join([found, *project.unreached()])


def compatibility(project: Project) -> str:
    chosen = project.wrangler.get("compatibility_date")
    oldest, newest = OLDEST_DATE.isoformat(), toolchain.newest_date().isoformat()
    if not (chosen and oldest <= chosen <= newest):
        raise ProjectError(f"set compatibility_date in {project.config.place} to a date from {oldest} to {newest}")
    return str(chosen)


def _advice(project: Project) -> Iterator[str]:
    settings = project.wrangler
    if not settings["durable_objects"].get("code_update_strategy"):
        strategy = {"durable_objects": {"code_update_strategy": {"mode": "immediate"}}}
        yield f"busy objects keep their old code for 5 minutes after a deploy, so {_add(project, strategy)}"
    observed = settings.get("observability") or {}
    logs, traces = (observed.get(name) or {} for name in ("logs", "traces"))
    has_logs = logs.get("enabled", observed.get("enabled"))
    if (has_logs or traces.get("enabled")) and not observed.get("redact_query_string"):
        yield "logs keep the tokens in URLs, so set redact_query_string to true in observability"
    if has_logs and logs.get("invocation_logs", True):
        yield "each socket message is billed as a log, so set logs.invocation_logs to false in observability"
    if settings["build"].get("command") == "python3 build.py":
        yield "on Windows the build command needs to be `python3 build.py || python build.py`"


def advice(project: Project) -> str:
    """An app serves without these, so they fail no check."""
    return "; ".join(_advice(project)) or "none"
