"""The kit in a Worker of its own, which the project's Worker reaches through a service binding."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import json5

from durable.doctor.settings import OLDEST_DATE
from durable.join import bindings, starter
from durable.join.bindings import Level
from durable.join.changes import Changes
from durable.join.edits import END, Setting
from durable.project.config import Configuration
from durable.project.errors import ProjectError
from durable.project.source import config_in

SERVICE = "SYNC"


def config_path(folder: Path) -> Path:
    """Wrangler prefers a wrangler.json in any folder above to a wrangler.jsonc here, and that to a wrangler.toml."""
    is_below_json = any((parent / "wrangler.json").is_file() for parent in folder.parents)
    return config_in(folder) or folder / ("wrangler.json" if is_below_json else "wrangler.jsonc")


def is_sync_worker(folder: Path) -> bool:
    return (path := config_in(folder)) is not None and bindings.OBJECT.encode() in path.read_bytes()


def plan(config: Configuration, folder: Path, database: str | None) -> Changes:
    changes, path = Changes(), config_path(folder)
    if is_sync_worker(folder):
        written = Configuration(path, "").written
        name = written["name"]
    else:
        name = bindings.resource_name(bindings.worker_name(config))
        _check(config, folder)
        _add_files(changes, folder, path, name)
        written = json5.loads(changes.read(path).decode())
        changes.notes.append(f"the new Worker, {name}, is deployed on its own, and before this one")
    own, theirs = list[Setting](), list[Setting]()
    for level in bindings.levels(config.written):
        mirror = Level(level.env, written.get("env", {}).get(level.env, {}) if level.env else written)
        own += _account(level, mirror)
        resources = bindings.resource_name(bindings.worker_name(config), level.env)
        own += bindings.kit_bindings(
            mirror, resources, "migrations", bindings.shared_database(config, level.env, database)
        )
        service = mirror.written.get("name", f"{name}-{level.env}")
        if (bound := level.find("services", binding=SERVICE)) is None:
            theirs.append(level.setting("services", END, value={"binding": SERVICE, "service": service}))
        elif not path.exists():
            raise ProjectError(f"{SERVICE} is bound to {bound.get('service')} already; give that binding another name")
    changes.edit(path, own)
    changes.edit(config.path, theirs)
    return changes


def _check(config: Configuration, folder: Path) -> None:
    starter.check_free(folder, "--into")
    for level in bindings.levels(config.written):
        served = [level.written.get("assets", {}).get("directory"), level.written.get("site", {}).get("bucket")]
        if any(folder.is_relative_to((config.root / each).resolve()) for each in served if each is not None):
            raise ProjectError(
                f"{folder} would be published as static assets, secrets and all; "
                "choose a folder outside those with --into, such as ../sync"
            )


def _add_files(changes: Changes, folder: Path, path: Path, name: str) -> None:
    settings: dict[str, Any] = {
        "name": name,
        "main": "worker/entry.py",
        "compatibility_date": OLDEST_DATE.isoformat(),
        "compatibility_flags": ["python_workers"],
        "build": {"command": bindings.BUILD.format("build.py"), "watch_dir": ["worker"]},
        "observability": {"enabled": True, "redact_query_string": True, "logs": {"invocation_logs": False}},
    }
    changes.create(path, json.dumps(settings, indent="\t") + "\n")
    changes.edit(path, list(bindings.class_declarations(settings)))
    changes.create(folder / "worker/entry.py", starter.text_of("beside_entry.py"))
    starter.add_app(changes, folder / "worker", "")
    for each in ("build.py", "pyproject.toml", "service.d.ts"):
        changes.create(folder / each, starter.text_of(each, name=name))
    changes.ignore(folder / ".gitignore", starter.IGNORED)


def _account(level: Level, mirror: Level) -> Iterator[Setting]:
    """A service binding reaches only a Worker of the same account."""
    for key in ("account_id", "compliance_region"):
        if key in level.written and key not in mirror.written:
            yield mirror.setting(key, value=level.written[key])
