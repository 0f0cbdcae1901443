"""Usage: run.py SYNCULAR_CHECKOUT [PART_OF_A_SCENARIO_NAME]"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from durable.testing import Server

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent


def main(checkout="", *only):
    bun = shutil.which("bun")
    if not (Path(checkout) / "packages/conformance/node_modules").is_dir() or not bun:
        sys.exit("Give the path of a Syncular checkout in which `bun install` has run, and put bun on PATH.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        shutil.copytree(ROOT / "worker", folder / "worker")  # Its schema has a CRDT column, so Yjs is bundled.
        shutil.copy(ROOT / "wrangler.toml", folder)
        shutil.copy(HERE / "entry.py", folder / "worker")
        with Server(folder, migrate=False) as server:
            status = subprocess.call([bun, HERE / "driver.ts", Path(checkout).resolve(), server.url, *only])
            if status:
                print(server.log()[-5000:], file=sys.stderr)
    sys.exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
