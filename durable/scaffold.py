"""A new app's files: those in `template/`, its first migration and a local secret."""

import importlib.metadata
import json
import re
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

from durable.migrate import migrations
from durable.migrate.inventory import Inventory
from durable.migrate.plan import Plan
from durable.project.bundle import DISTRIBUTION, KIT
from durable.project.config import add_secret
from durable.project.errors import ProjectError
from durable.project.files import read_text
from durable.project.source import Source

TEMPLATE = KIT / "template"


def create(folder: Path) -> None:
    if folder.exists() and (
        not folder.is_dir() or any(entry.name not in (".git", ".venv") for entry in folder.iterdir())
    ):
        raise ProjectError(f"{folder} exists, and is no empty folder")
    for name, text in _files(worker_name(folder)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    source = Source.read(folder / "wrangler.toml", "")
    migrations.compose(source.migrations, "initial", Plan(Inventory(), source.load_app().schema)).write()
    add_secret(folder / ".dev.vars")
    source.remember_python()


def worker_name(folder: Path) -> str:
    """One that Cloudflare takes for a Worker, a database and a bucket alike."""
    name = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower())[:54].strip("-")
    return name if len(name) >= 3 else f"{name}-sync".lstrip("-")


def kit_requirement() -> str:
    """The kit is on no index, so an app names the file, folder or commit that it was installed from."""
    distribution = importlib.metadata.distribution(DISTRIBUTION)
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    if "url" not in origin:
        raise ProjectError("the kit's installer did not record its source; install it by a wheel's path or a git URL")
    url = origin["url"]
    if (parts := urlsplit(url)).password:
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    if commit := origin.get("vcs_info"):
        url = url.replace("file:///", "file://localhost/", 1)  # An older pip takes no such URL without a host.
        url = f"{commit['vcs']}+{url}@{commit['commit_id']}"
    if "subdirectory" in origin:
        url += f"#subdirectory={origin['subdirectory']}"
    return f"{DISTRIBUTION} @ {url} ; sys_platform != 'emscripten'"


def _files(name: str) -> dict[Path, str]:
    values = {"name": name, "kit": json.dumps(kit_requirement(), ensure_ascii=False)}
    return {
        path.relative_to(TEMPLATE).with_suffix(""): Template(read_text(path)).substitute(values)
        for path in TEMPLATE.rglob("*.txt")
    }
