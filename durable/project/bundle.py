"""python_modules/, with the kit and the Worker's dependencies."""

import importlib.metadata
import json
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from durable.app import hooks_of
from durable.project import toolchain
from durable.project.errors import ProjectError
from durable.project.source import Source

DISTRIBUTION = "durable-edge-sync"
KIT = Path(__file__).parent.parent
DEPLOYED = (
    *(
        "__init__.py",
        "errors.py",
        "events.py",
        "identity.py",
        "limits.py",
        "server_access.py",
        "rpc.py",
        "settings.py",
    ),
    *("app", "auth", "partition", "permissions", "protocol", "runtime", "schema", "storage"),
)
"""The parts of the kit that go into the Worker."""
LIBRARIES = ("cachetools", "cronsim", "msgspec", "pyjwt", "workers-runtime-sdk")
"""Those of the kit's dependencies that they need."""
YJS_BUNDLE = "workers/durable_yjs.mjs"

_TARGET = ["--python-version", "3.14", "--python-platform", "wasm32-pyemscripten_2026_0", "--only-binary", ":all:"]
_MARKERS = {
    "sys_platform": "emscripten",
    "platform_system": "Emscripten",
    "platform_machine": "wasm32",
    "python_version": "3.14",
    "python_full_version": "3.14.2",
    "extra": "",
}


def _requirements(project: Source) -> list[str]:
    """The kit's and the app's dependencies inside the Worker. The kit itself is copied from where it is installed."""
    own = map(Requirement, importlib.metadata.requires(DISTRIBUTION) or ())
    wanted = [requirement for requirement in own if canonicalize_name(requirement.name) in LIBRARIES]
    try:
        wanted += map(Requirement, project.pyproject().get("project", {}).get("dependencies", ()))
    except InvalidRequirement as error:
        raise ProjectError(f"pyproject.toml has a malformed dependency: {error}") from None
    return sorted(
        {
            str(requirement)
            for requirement in wanted
            if canonicalize_name(requirement.name) != DISTRIBUTION
            and (requirement.marker is None or requirement.marker.evaluate(_MARKERS))
        }
    )


def files_in(folder: Path, skipped: Collection[str] = ()) -> Iterator[tuple[str, Path]]:
    """By their names from there. Hidden files, bytecode and folders with a skipped name are left out."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in ("__pycache__", *skipped))
        for path in (Path(parent, name) for name in sorted(names) if name[0] != "."):
            if path.is_file():
                yield path.relative_to(folder).as_posix(), path


def _bundle_yjs() -> Path:
    source, modules = Path(__file__).with_name("yjs.mjs"), toolchain.node_modules()

    def run_esbuild(folder: Path) -> None:
        folder.mkdir()
        options = {
            "entryPoints": [str(source)],
            "outfile": str(folder / "yjs.mjs"),
            "nodePaths": [str(modules)],
            "alias": {"yjs-internals": str(modules / "yjs/src/internals.js")},  # It can read one struct at a time.
            "bundle": True,
            "minify": True,
            "format": "esm",
            "banner": {"js": f"/*! Bundles Yjs and lib0.\n{(modules / 'yjs/LICENSE').read_text('utf-8')}*/"},
        }
        script = f"require({json.dumps(str(modules / 'esbuild'))}).buildSync({json.dumps(options)})"
        toolchain.run("bundle Yjs", [toolchain.node(), "-e", script], env=toolchain.environment())

    return (
        toolchain.installed("yjs", source.read_bytes() + modules.parent.name.encode(), "Yjs", run_esbuild) / "yjs.mjs"
    )


def modules(project: Source) -> dict[str, Path]:
    requirements = _requirements(project)
    wheels = toolchain.installed(
        "wheels",
        "\n".join(requirements).encode(),
        "the Worker's Python dependencies",
        lambda folder: toolchain.run(
            "install the Worker's dependencies",
            [find_uv_bin(), "pip", "install", *_TARGET, "--target", folder, *requirements],
        ),
    )
    wanted = dict(files_in(wheels))
    wanted |= {f"durable/{name}": path for name, path in files_in(KIT) if name.split("/")[0] in DEPLOYED}
    if hooks_of(project.load_app()).needs_yjs:
        wanted[YJS_BUNDLE] = _bundle_yjs()
    return wanted


def build(project: Source) -> None:
    """Makes python_modules/ hold exactly what the Worker needs, whatever was there before."""
    wanted = modules(project)
    for path in sorted(project.modules.rglob("*"), reverse=True):
        if path.is_dir() and not path.is_symlink():
            if not any(path.iterdir()):
                path.rmdir()
        elif path.relative_to(project.modules).as_posix() not in wanted:
            path.unlink()
    for name, source in wanted.items():
        target = project.modules / name
        if not target.exists() or target.read_bytes() != source.read_bytes():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)  # It may be a hard link into another tool's cache.
            shutil.copyfile(source, target)
