"""Bytecode for the local loader, which would otherwise compile all that the Worker imports at each start.

None of it is deployed: Cloudflare starts a Worker from a snapshot.
"""

import json
from collections.abc import Mapping
from pathlib import Path

from durable.project import toolchain

_SCRIPTS = Path(__file__).with_name("node")


def _compiled(what: str, modules: Mapping[str, str] | None) -> Path:
    node_modules = toolchain.node_modules()

    def compile_into(folder: Path) -> None:
        folder.mkdir()
        (folder / "sources.json").write_text(json.dumps(modules), "utf-8")
        command = [toolchain.node(), _SCRIPTS / "compile.mjs", node_modules, folder]
        toolchain.run(f"compile {what}", command, env=toolchain.environment())

    scripts = [(_SCRIPTS / name).read_text("utf-8") for name in ("compile.mjs", "compile.py")]
    recipe = json.dumps([node_modules.parent.name, scripts, modules and sorted(modules)])
    return toolchain.installed("bytecode", recipe.encode(), f"bytecode of {what}, for a quicker start", compile_into)


def library() -> Path:
    """Python's own, as an archive."""
    return _compiled("Python's library", None) / "python_stdlib.zip"


def prepared(files: Mapping[str, str]) -> Path:
    """A folder with modules.json for the Worker's dependencies, the kit among them.

    It is made once for each list of names. Python checks a module's bytecode against its source, so an edited one is
    compiled as usual.
    """
    modules = {
        name: path for name, path in files.items() if name.startswith("python_modules/") and name.endswith(".py")
    }
    return _compiled("the Worker's dependencies", modules)
