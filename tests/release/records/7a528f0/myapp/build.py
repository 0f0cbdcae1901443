"""Wrangler runs this before it deploys. It finds the kit, or installs it, and has it fill python_modules/."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

root = Path(__file__).resolve().parent
own = root / ".venv" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
last_used = root / ".wrangler" / "python"


def has_kit(python):
    return shutil.which(python) and not subprocess.run([python, "-c", "import durable.cli"], capture_output=True).returncode


known = [last_used.read_text("utf-8")] if last_used.exists() else []
python = next(filter(has_kit, [*known, str(own), sys.executable]), None)
if python is None:
    import tomllib

    dependencies = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    if not own.exists():
        venv.create(root / ".venv", with_pip=True)
    python = str(own)
    if subprocess.call([python, "-m", "pip", "install", "--quiet", *dependencies]):
        sys.exit("The kit could not be installed from where pyproject.toml says that it is.")
sys.exit(subprocess.call([python, "-m", "durable", "--folder", root, "build"]))
