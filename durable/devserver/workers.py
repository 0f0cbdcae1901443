"""A Worker as miniflare takes it, from wrangler's own options, and what of it cannot run on this machine."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from durable.devserver import bytecode
from durable.project import upload
from durable.project.config import Configuration, Project
from durable.project.errors import ProjectError

_SCRIPT_TYPES = ("ESModule", "CommonJS")


class LocalWorker:
    """`options` go to node/serve.mjs."""

    def __init__(self, config: Configuration, variables: Mapping[str, Any]) -> None:
        answer = config.ask("local")
        self.config = config
        self.registry: str = answer["registry"]
        """Where the dev servers of this machine find each other."""
        self.bindings: list[dict[str, Any]] = answer["bindings"]
        self.options: dict[str, Any] = answer["options"]
        self.name: str = self.options["name"]
        resources = {each["name"] for each in self.bindings} - config.settings["vars"].keys()
        self.options["bindings"] = {name: value for name, value in variables.items() if name not in resources}

    def calls(self) -> set[str]:
        """The names of the other Workers that it is bound to."""
        tails = [*self.options["tails"], *self.options["streamingTails"]]
        return {*(each["worker"] for each in self.bindings), *(each["name"] for each in tails)} - {None, self.name}

    def notes(self, present: Collection[str], served: Collection[str], *, finds_others: bool) -> Iterator[str]:
        """`present` are the bindings that the running Worker has, and `served` the Workers that run with it."""
        for each in self.bindings:
            what = f"{each['name']} ({each['kind']})"
            if not each["simulated"] or each["name"] not in present:
                yield f"{what} cannot run on this machine, and fails when it is used"
            elif each["worker"] not in (None, *served):
                how = "while its own dev server runs" if finds_others else "if Server gets its folder in `workers`"
                yield f"{what} reaches the Worker {each['worker']} only {how}"
            elif each["remote"]:
                yield f"{what} is marked remote, and uses local data here"
        for container in self.config.settings.get("containers") or ():
            yield f"the container {container.get('name') or container.get('class_name')} does not run here"


def python_code(project: Project, entry: Path | None) -> dict[str, Any]:
    """For the kit's loader. `entry` replaces the main module."""
    files = {name: str(path) for name, path in upload.files(project).items()}
    files |= {entry.name: str(entry)} if entry else {}
    own = (name for name in files if not name.startswith("python_modules/"))
    return {
        "entry": (entry or project.main).stem,
        "files": files,
        "scripts": {name: kind for name in own if (kind := upload.module_type(project, name)) in _SCRIPT_TYPES},
        "library": str(bytecode.library()),
        "bytecode": str(bytecode.prepared(files)),
    }


def script_worker(config: Configuration, folder: Path) -> LocalWorker:
    """A JavaScript or TypeScript Worker, built into `folder` as a deploy would build it. Its secrets are not read."""
    if str(config.settings.get("main")).endswith(".py"):
        raise ProjectError(f"{config.path} is a Python Worker's; only JavaScript Workers can run beside the app")
    worker = LocalWorker(config, config.settings["vars"])
    worker.options["bundle"] = str(folder / f"{worker.name}.bundle")
    command = config.command("deploy", "--dry-run", f"--outfile={worker.options['bundle']}", builds=True)
    command.check(f"build {worker.name}", offline=True)
    return worker
