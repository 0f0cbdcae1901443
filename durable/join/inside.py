"""The kit inside a Python Worker, beside its routes. The Worker's own code is not edited."""

import ast
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from durable.auth.tokens import SECRET_VARIABLE
from durable.doctor.settings import OLDEST_DATE
from durable.join import bindings, starter
from durable.join.bindings import Level
from durable.join.changes import Changes
from durable.join.edits import END, Setting
from durable.project import bundle, toolchain
from durable.project.config import Configuration
from durable.project.errors import ProjectError
from durable.project.files import read_text, read_toml
from durable.scaffold import kit_requirement

ENTRY, BUILD_SCRIPT, MIGRATIONS = "sync_entry.py", "sync_build.py", "sync_migrations"
BESIDE = "`durable join --beside` puts the kit in a second Worker, and only binds this one to it"


def plan(config: Configuration, package: str, database: str | None) -> Changes:
    changes, root, main = Changes(), config.root, Path(config.settings["main"])
    if main.name != ENTRY:
        _check(config, main, package)
        changes.create(main.with_name(ENTRY), starter.text_of("inside_entry.py", own=main.stem, package=package))
        changes.create(
            main.with_name(package) / "__init__.py", '"""The tables that clients sync, and their rules."""\n'
        )
        starter.add_app(changes, main.with_name(package), f"{package}.")
        changes.create(root / BUILD_SCRIPT, starter.text_of("build.py"))
        changes.create(
            root / "pyproject.toml", starter.text_of("pyproject.toml", name=bindings.resource_name(root.name))
        )
        changes.edit(
            root / "pyproject.toml", [*_dependency(root), Setting(("tool", "durable", "app"), f"{package}.app:app")]
        )
        changes.ignore(root / ".gitignore", starter.IGNORED)
        changes.notes.append(
            f"the kit answers its routes under {starter.PREFIX}/, and {main.name} every other as before"
        )
        changes.notes.append("each build makes python_modules/ anew, from the dependencies in pyproject.toml")
    settings = list(bindings.class_declarations(config.written))
    for level in bindings.levels(config.written):
        name = bindings.resource_name(bindings.worker_name(config), level.env)
        settings += [*_inherited(level, changes), *_workflow_flag(level, config)]
        settings += bindings.kit_bindings(
            level, name, MIGRATIONS, bindings.shared_database(config, level.env, database)
        )
        secrets = level.written.get("secrets")
        if main.name != ENTRY and secrets is not None and SECRET_VARIABLE not in secrets.get("required", ()):
            settings.append(level.setting("secrets", "required", END, value=SECRET_VARIABLE))
    changes.edit(config.path, settings)
    return changes


def _check(config: Configuration, main: Path, package: str) -> None:
    """Raises for a Worker that the kit cannot share."""
    mains = {
        os.path.normpath(level.written["main"]) for level in bindings.levels(config.written) if "main" in level.written
    }
    modules, newest = config.root / "python_modules", toolchain.newest_date().isoformat()
    is_made = any((modules / mark).exists() for mark in (".synced", "pyvenv.cfg", "durable"))
    causes = {
        "its environments have different modules as main": len(mains) > 1,
        f"{main.name} cannot be imported, since its name is no Python identifier": not main.stem.isidentifier(),
        f"{main.name} has no class Default, as in the older style with on_fetch": not _has_default(main),
        "its base_dir is not the folder of main": Path(config.settings.get("base_dir") or main.parent) != main.parent,
        "python_modules/ holds files that no tool has marked as its own, and a build would replace them": (
            modules.is_dir() and any(modules.iterdir()) and not is_made
        ),
        f"its compatibility_date is later than {newest}, the last that this kit's runtime knows": (
            config.settings.get("compatibility_date", "") > newest
        ),
        "it chooses a Python release or the older handlers by a compatibility flag": any(
            re.fullmatch(r"(no_)?python_workers_\d+|disable_python_(no_global_handlers|external_sdk)", flag)
            for flag in config.settings["compatibility_flags"]
        ),
    }
    if found := [cause for cause, holds in causes.items() if holds]:
        raise ProjectError(f"the kit cannot go inside this Worker: {'; '.join(found)}. {BESIDE}")
    if not package.isidentifier() or package in ("durable", "workers"):
        raise ProjectError(f"--into takes the name of a new Python package, which {package!r} cannot be")
    for path in (main.with_name(package), main.with_name(f"{package}.py")):
        starter.check_free(path, "--into")
    for path in (main.with_name(ENTRY), config.root / BUILD_SCRIPT, config.root / MIGRATIONS):
        starter.check_free(path)


def _has_default(main: Path) -> bool:
    try:
        nodes = list(ast.walk(ast.parse(read_text(main))))
    except SyntaxError:
        return True  # Starting the Worker shows whether its own, newer Python agrees.
    return any(getattr(node, field, None) in ("Default", "*") for node in nodes for field in ("name", "asname", "id"))


def _dependency(root: Path) -> Iterator[Setting]:
    if (root / "pyproject.toml").exists():
        project = read_toml(root / "pyproject.toml").get("project")
        if project is None or "dependencies" in project.get("dynamic", ()):
            raise ProjectError(f"pyproject.toml does not list its dependencies under [project]. {BESIDE}")
        if not any(bundle.DISTRIBUTION in line for line in project.get("dependencies", ())):
            yield Setting(("project", "dependencies", END), kit_requirement())


def _inherited(level: Level, changes: Changes) -> Iterator[Setting]:
    """The settings that an environment takes from the top, unless it has its own."""
    written = level.written
    if "main" in written and (main := PurePosixPath(written["main"].replace("\\", "/"))).name != ENTRY:
        yield level.setting("main", value=str(main.with_name(ENTRY)))
    if (date := written.get("compatibility_date")) and date < OLDEST_DATE.isoformat():
        yield level.setting("compatibility_date", value=OLDEST_DATE.isoformat())
        changes.notes.append(
            f"compatibility_date moves on from {date}, so all of the Worker runs on Python 3.14, and with every other "
            "change that Cloudflare has dated since. Test it, or use --beside"
        )
    build = written.get("build", {})
    if (build or not level.env) and BUILD_SCRIPT not in build.get("command", ""):
        ours = bindings.BUILD.format(Path(os.path.relpath(BUILD_SCRIPT, build.get("cwd", "."))).as_posix())
        yield level.setting(
            "build", "command", value=f"{build['command']} && ({ours})" if build.get("command") else ours
        )
    if "observability" in written and "redact_query_string" not in written["observability"]:
        yield level.setting("observability", "redact_query_string", value=True)
        changes.notes.append("the Worker's logs lose their query strings, since a socket's holds its token")
    first = written.get("assets", {}).get("run_worker_first")
    if isinstance(first, list) and not {"/*", "/api/*", f"{starter.PREFIX}/*"} & set(first):
        yield level.setting("assets", "run_worker_first", END, value=f"{starter.PREFIX}/*")


def _workflow_flag(level: Level, config: Configuration) -> Iterator[Setting]:
    """A later date would change how a workflow's steps name their dependencies, and `depends=` would fail."""
    written, every = level.written, bindings.levels(config.written)
    flag, flags = "python_workflows_implicit_dependencies", written.get("compatibility_flags")
    date = written.get("compatibility_date", config.written.get("compatibility_date", ""))
    has_workflows = any(each.written.get("workflows") for each in every)
    if has_workflows and flags and date < "2026-02-25" and not any(each.endswith(flag) for each in flags):
        yield level.setting("compatibility_flags", END, value=f"no_{flag}")
