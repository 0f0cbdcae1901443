"""Pins a release: installs the commit into an environment of its own, and has that code write its records.

Usage: .venv/bin/python tests/release/record.py COMMIT
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

sys.path[0] = str(Path(__file__).resolve().parent.parent)

from release import HERE, RECORDS, ROOT, history  # noqa: E402


def main(commit):
    name = subprocess.check_output(["git", "rev-parse", "--short=7", commit], cwd=ROOT, text=True).strip()
    if (RECORDS / name).exists():
        sys.exit(f"{RECORDS / name} exists. A release is recorded once.")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary).resolve()
        kit, python = history.unpack(name, scratch / "kit"), scratch / "env/bin/python"
        subprocess.run([find_uv_bin(), "venv", "--quiet", "--python", sys.executable, scratch / "env"], check=True)
        wanted = ["--constraint", kit / "constraints.txt", kit, "pytest", "pyjwt"]
        subprocess.run([find_uv_bin(), "pip", "install", "--quiet", "--python", python, *wanted], check=True)
        environment = {**os.environ, "PYTHONPATH": str(HERE.parent)}
        subprocess.run([python, "-m", "release.recorder", kit, "record"], cwd=scratch, env=environment, check=True)
        shutil.copytree(scratch / "record", RECORDS / name)
    print(f"Wrote {RECORDS / name}")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
