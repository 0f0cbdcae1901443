"""Using the kit as someone would who has no checkout of it on their path."""

import os
import shutil

from durable.project import toolchain
from support import ROOT


def environment():
    """Shares only the downloaded tools with the checkout."""
    path = os.pathsep.join(
        part for part in toolchain.environment()["PATH"].split(os.pathsep) if not shutil.which("durable", path=part)
    )
    return {**toolchain.environment(), "DURABLE_TOOLS": str(toolchain.tools_folder()), "PATH": path, "PYTHONPATH": ""}


def run(folder, *command):
    return toolchain.run(f"run {command}", command, folder, environment())


def copy_kit(folder):
    """A repository with the working tree's files."""
    shutil.copytree(ROOT / "durable", folder / "durable", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for arguments in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "kit"],
    ):
        run(folder, "git", *arguments)
    return folder
