"""Writes one release's records with whichever kit is installed. record.py runs it, in an empty folder."""

import shutil
import sys
from pathlib import Path

from release import answers, routes, scenario, surface
from release.deployment import copy_app, durable, serving
from release.sample import Sample, write_json


def record_new_app(kit, into):
    """The app as `durable init` writes it, less what its own .gitignore names. Also what `doctor` says of it."""
    app = Path("myapp").resolve()
    durable(".", "init", app)
    shutil.copytree(app, into / "myapp", ignore=shutil.ignore_patterns(".dev.vars", ".wrangler"))
    config = into / "myapp/pyproject.toml"
    config.write_text(config.read_text().replace(kit.as_uri(), "file:///path/to/durable-edge-sync"))
    durable(app, "migrate", "apply")
    (into / "doctor.txt").write_text(durable(app, "doctor"))


def record_samples(into):
    app = copy_app(Path("stations").resolve())
    durable(app, "migrate", "new", "initial")
    shutil.copytree(app / "migrations", into / "migrations")
    with serving(app) as deployment:
        scenario.in_use(deployment).save(into / "in_use")
        write_json(into / "answers.json", answers.collect(deployment, Sample.load(into / "in_use")))
        write_json(into / "routes.json", routes.served(deployment))
        scenario.half_imported(deployment).save(into / "half_imported")


if __name__ == "__main__":
    kit, into = (Path(argument).resolve() for argument in sys.argv[1:])
    into.mkdir()
    write_json(into / "surface.json", surface.describe(kit))
    record_new_app(kit, into)
    record_samples(into)
