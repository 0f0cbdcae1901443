"""A new app's files: the example, less its search, and what makes it a project of its own."""

import ast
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
from durable.project.config import Project, ProjectError, read_text

_OWN_FILES = {
    "build.py": "build.py",
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "gitignore": ".gitignore",
    "test_rules.py": "tests/test_rules.py",
}
_SEARCH = ("class Words(", "class Titled(", "app.search(")


def create(folder: Path) -> Project:
    if folder.exists() and (
        not folder.is_dir() or any(entry.name not in (".git", ".venv") for entry in folder.iterdir())
    ):
        raise ProjectError(f"{folder} exists, and is no empty folder")
    for name, text in _files(worker_name(folder)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    project = Project(folder)
    first = migrations.compose(project.migrations, "initial", Plan(Inventory(), project.load_app().schema))
    project.migrations.mkdir()
    first.path.write_text(first.text, encoding="utf-8", newline="\n")
    project.ensure_secret()
    project.remember_python()
    return project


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


def _files(name: str) -> dict[str, str]:
    templates = KIT / "template"
    example = templates if (templates / "worker").is_dir() else KIT.parent  # A wheel, or else a checkout.
    files = {f"worker/{path.name}": read_text(path) for path in (example / "worker").glob("*.py")}
    # D1's export refuses a database with a search index.
    files["worker/schema.py"] = re.sub(r", search=\[.*?\]", "", files["worker/schema.py"])
    files["worker/app.py"] = _without(files["worker/app.py"], _SEARCH)
    entry = re.sub(r"\n    async def onboard.*?\n\n\n", "\n\n", files["worker/entry.py"], flags=re.DOTALL)
    files["worker/entry.py"] = _without(entry, ("from schema import",)).replace("import Put, runtime", "import runtime")
    config = read_text(example / "wrangler.toml").replace(f'"{DISTRIBUTION}"', f'"{name}"')
    files["wrangler.toml"] = config.replace("scripts/build", "python3 build.py").replace('", "durable"]', '"]')
    for source, target in _OWN_FILES.items():
        text = Template(read_text(templates / f"{source}.txt"))
        files[target] = text.substitute(name=name, kit=json.dumps(kit_requirement(), ensure_ascii=False))
    return files


def _without(source: str, starts: tuple[str, ...]) -> str:
    lines = source.splitlines(keepends=True)
    for node in reversed(ast.parse(source).body):
        if lines[node.lineno - 1].startswith(starts):
            del lines[node.lineno - 1 : node.end_lineno]
    return re.sub(r"\n{4,}", "\n\n\n", "".join(lines))
