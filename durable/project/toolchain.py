"""Node and the npm packages that the kit drives, installed on first use."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from functools import cache
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from durable.project.errors import ProjectError

NPM_FILES = Path(__file__).with_name("npm")
OLDEST_NODE = (22, 19)
_OFFLINE = {
    "WRANGLER_SEND_METRICS": "false",
    "WRANGLER_SEND_ERROR_REPORTS": "false",
    "WRANGLER_HIDE_BANNER": "true",  # The banner looks for a newer release.
    "CLOUDFLARE_CF_FETCH_ENABLED": "false",
    "npm_config_update_notifier": "false",
}


def tools_folder() -> Path:
    """Where DURABLE_TOOLS says, or inside the virtual environment, or else in the user's cache."""
    if chosen := os.environ.get("DURABLE_TOOLS"):
        return Path(chosen).resolve()
    if sys.prefix != sys.base_prefix and os.access(sys.prefix, os.W_OK):
        return Path(sys.prefix) / "durable-tools"
    return user_cache_path("durable-edge-sync", appauthor=False)


def run(what: str, command: Sequence[str | Path], cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Runs a command quietly. Its output is shown only if it fails."""
    try:
        done = subprocess.run(
            command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace"
        )
    except OSError as error:
        raise ProjectError(f"could not {what}: {error}") from None
    if done.returncode:
        raise ProjectError(f"could not {what}:\n{(done.stdout + done.stderr).strip()[-3000:]}")
    return done.stdout


def installed(kind: str, recipe: bytes, what: str, install: Callable[[Path], object]) -> Path:
    """The folder that `install` fills, once for each recipe. An interrupted install starts over."""
    folder = tools_folder() / f"{kind}-{hashlib.sha256(recipe).hexdigest()[:12]}"
    finished = folder.with_suffix(".done")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not (finished.exists() and folder.exists()):
            print(f"Installing {what} (once) ...", file=sys.stderr, flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            finished.touch()
    return folder


@cache
def node() -> Path:
    found = shutil.which("node")
    if found and tuple(map(int, re.findall(r"\d+", run("run Node", [found, "--version"]))[:2])) >= OLDEST_NODE:
        return Path(found)
    oldest = ".".join(map(str, OLDEST_NODE))

    def install(folder: Path) -> None:
        conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if conda is None:
            raise ProjectError(f"wrangler needs Node {oldest} or later: install it, or install micromamba to fetch it")
        channel = ["--override-channels", "-c", "conda-forge"]
        run("install Node", [conda, "create", "-y", "-q", "-p", folder, *channel, f"nodejs>={oldest}"])

    program = "node.exe" if sys.platform == "win32" else "bin/node"
    return installed("node", oldest.encode(), "Node from conda-forge", install) / program


def environment() -> dict[str, str]:
    """For child processes: the right Node first on PATH, and nothing that calls out unasked."""
    path = f"{node().parent}{os.pathsep}{os.environ.get('PATH', '')}"
    return {"NODE_COMPILE_CACHE": str(tools_folder() / "compiled"), **os.environ, **_OFFLINE, "PATH": path}


def npm(what: str, folder: Path, *arguments: str) -> None:
    env = environment()
    program = shutil.which("npm", path=env["PATH"]) or "npm"
    run(what, [program, *arguments, "--ignore-scripts", "--no-audit", "--no-fund"], folder, env)


@cache
def node_modules() -> Path:
    def install(folder: Path) -> None:
        folder.mkdir()
        for name in ("package.json", "package-lock.json"):
            shutil.copyfile(NPM_FILES / name, folder / name)
        npm("install the npm packages", folder, "ci")

    recipe = (NPM_FILES / "package-lock.json").read_bytes()
    return installed("npm", recipe, "miniflare, Pyodide and wrangler", install) / "node_modules"


def newest_date() -> date:
    """The latest compatibility date that the kit's workerd knows. Its release is named after it."""
    version = json.loads((NPM_FILES / "package.json").read_bytes())["dependencies"]["miniflare"]
    return date.fromisoformat(version.split(".")[1])


def wrangler() -> list[str]:
    return [str(node()), str(node_modules() / "wrangler" / "bin" / "wrangler.js")]
