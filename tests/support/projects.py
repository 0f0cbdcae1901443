"""App folders, the command line, and the manual's examples."""

import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from click.testing import CliRunner

from durable.cli import main
from durable.migrate.inventory import Inventory
from durable.migrate.migrations import compose
from durable.migrate.plan import Plan
from durable.project import toolchain
from durable.project.migration_folder import MigrationFolder
from durable.project.source import Source
from support import ROOT


def first_migration(schema):
    return compose(MigrationFolder(Path("no such folder")), "", Plan(Inventory(), schema)).text


def make_project(folder, app_source):
    """An app's folder with the lab's Worker around another app."""
    (folder / "worker").mkdir(parents=True, exist_ok=True)
    (folder / "migrations").mkdir()
    shutil.copyfile(ROOT / "wrangler.toml", folder / "wrangler.toml")
    shutil.copyfile(ROOT / "tests/apps/lab_entry.py", folder / "worker/entry.py")
    (folder / "worker/app.py").write_text(app_source)
    (folder / "migrations/0001_schema.sql").write_text(
        first_migration(Source.read(folder / "wrangler.toml").load_app().schema)
    )
    return folder


def durable(folder, *arguments, input=None):
    """Runs the command line in this process."""
    return CliRunner().invoke(main, ["--folder", str(folder), *map(str, arguments)], input, catch_exceptions=False)


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


@contextmanager
def dev_server(command, folder):
    """Yields the URL of `durable dev` or of `wrangler dev`."""
    with subprocess.Popen(command, cwd=folder, env=toolchain.environment(), stdout=subprocess.PIPE, text=True) as dev:
        try:
            yield next(found[1] for line in dev.stdout if (found := re.search(r"Ready on (\S+)", line)))
        finally:
            dev.terminate()


def wrangler_dev(folder, *flags):
    return dev_server(
        [*toolchain.wrangler(), "dev", "--ip=127.0.0.1", "--port=0", "--inspector-port=0", *flags], folder
    )


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def contents(folder):
    """Each file's bytes, but for what tools make."""
    found = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in found.items() if not re.search(r"\.wrangler/|__pycache__", name)}
