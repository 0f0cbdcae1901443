"""An earlier commit's files, out of this repository's history."""

import os
import subprocess

from release import HERE, ROOT


def has(commit):
    return not subprocess.run(
        ["git", "cat-file", "-e", f"{commit}^{{commit}}"], cwd=ROOT, capture_output=True
    ).returncode


def unpack(commit, folder):
    folder.mkdir(exist_ok=True)
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
    return folder


def environment(commit, folder):
    """The arguments with which `subprocess` runs a Python that has that commit's kit."""
    path = os.pathsep.join(map(str, [unpack(commit, folder), HERE.parent]))
    return {"cwd": folder, "env": {**os.environ, "PYTHONPATH": path}}
