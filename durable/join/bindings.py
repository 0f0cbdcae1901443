"""The settings that a Worker needs to hold the kit, in each of its environments."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from durable.doctor.settings import SQLITE_OBJECT, next_tag
from durable.join.edits import END, Setting
from durable.project.config import Configuration
from durable.project.errors import ProjectError
from durable.settings import DATABASES_VARIABLE

DATABASE, BUCKET, OBJECT, CLASS = "SYNC_DB", "SYNC_BUCKET", "SYNC_PARTITION", "SyncPartition"
OWN_RECORD = "sync_migrations"
BUILD = "python3 {0} || python {0}"
"""Windows has only the second."""


class Level(NamedTuple):
    """The top of a configuration file, or one environment, as it is written."""

    env: str
    written: dict[str, Any]

    def setting(self, *path: str | None, value: object) -> Setting:
        return Setting(("env", self.env, *path) if self.env else path, value)

    def find(self, *path: str, binding: str) -> dict[str, Any] | None:
        """The entry with this name in a list of bindings."""
        entries: Any = self.written
        for step in path:
            entries = entries.get(step, {})
        return next((each for each in entries if each.get("binding", each.get("name")) == binding), None)


def levels(written: dict[str, Any]) -> list[Level]:
    return [Level("", written), *(Level(name, each) for name, each in written.get("env", {}).items())]


def resource_name(worker: str, env: str = "") -> str:
    """One that Cloudflare takes for a Worker, a database and a bucket alike."""
    base, suffix = (re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-") for text in (worker, f"sync-{env}"[:24]))
    return f"{base[: 53 - len(suffix)].rstrip('-')}-{suffix}".lstrip("-")


def worker_name(config: Configuration) -> str:
    return str(config.written.get("name") or config.root.name)


def shared_database(config: Configuration, env: str, binding: str | None) -> dict[str, Any] | None:
    """What makes a second binding reach the database of `binding`, here and on Cloudflare."""
    found = {level.env: level.find("d1_databases", binding=binding or "") for level in levels(config.written)}
    if binding and not any(found.values()):
        raise ProjectError(f"{config.path.name} binds no D1 database as {binding}")
    if (entry := found[env]) is None:
        return None
    same = {key: value for key, value in entry.items() if key != "binding" and not key.startswith("migrations_")}
    if not same.keys() & {"database_name", "database_id"}:
        raise ProjectError(f"{binding} has no database_name or database_id by which to share it; give it one")
    # With no id, the local database goes by the name of its binding.
    return same if same.keys() & {"database_id", "preview_database_id"} else {**same, "preview_database_id": binding}


def kit_bindings(level: Level, name: str, migrations: str, shared: dict[str, Any] | None) -> Iterator[Setting]:
    """Those that the level lacks. An environment inherits none."""
    if DATABASES_VARIABLE not in level.written.get("vars", {}):
        yield level.setting("vars", DATABASES_VARIABLE, value=DATABASE)
        database = {**shared, "migrations_table": OWN_RECORD} if shared else {"database_name": name}
        if not level.find("d1_databases", binding=DATABASE):
            yield level.setting(
                "d1_databases", END, value={"binding": DATABASE, **database, "migrations_dir": migrations}
            )
    if not level.find("r2_buckets", binding=BUCKET):
        yield level.setting("r2_buckets", END, value={"binding": BUCKET, "bucket_name": name})
    if not level.find("durable_objects", "bindings", binding=OBJECT):
        if not level.written.get("durable_objects"):  # It would apply to the Worker's own objects too.
            yield level.setting("durable_objects", "code_update_strategy", value={"mode": "immediate"})
        yield level.setting("durable_objects", "bindings", END, value={"name": OBJECT, "class_name": CLASS})


def class_declarations(written: dict[str, Any]) -> Iterator[Setting]:
    """Wrangler takes `migrations` or `exports`, never both. An environment inherits either, or has its own."""
    every = levels(written)
    key = "migrations" if any(level.written.get("migrations") for level in every) else "exports"
    for level in (level for level in every if not level.env or key in level.written):
        steps = level.written.get("migrations", [])
        if key == "exports" or level.written.get("exports"):
            if CLASS not in level.written.get("exports", {}):
                yield level.setting("exports", CLASS, value=SQLITE_OBJECT)
        elif not any(CLASS in step.get("new_sqlite_classes", ()) for step in steps):
            yield level.setting("migrations", END, value={"tag": next_tag(steps), "new_sqlite_classes": [CLASS]})
