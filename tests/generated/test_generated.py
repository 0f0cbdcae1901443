"""GENERATED_APPS sets how many apps are tried in this process."""

import logging
import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings

from durable.partition.admin import swap
from durable.schema.columns import Column
from durable.schema.shape import TableShape
from durable.testing import Server
from durable.testing.in_process import InProcessServer
from generated import builder
from generated.journey import Journey, migrations
from generated.strategies import REFERENCES, VALUES, Case, cases
from support.admin import ADMIN_SECRET, events
from support.projects import make_project

TABLE_FEATURES = ("payload_only", "checks", "search", "key_parts", "tenant_wide")
APPS = int(os.environ.get("GENERATED_APPS", 60))


class Errors(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.lines = []

    def emit(self, record):
        self.lines.append(record.getMessage())


def one_table(name, columns, *updates, **more):
    """An app that has failed, with the values that its one row takes in turn."""
    shape = TableShape(name, "id", (Column("id", "string", False), *columns), {"s:{org}": "id"}, **more)
    return Case([shape], [(0, ("a", *values), False) for values in updates])


@settings(max_examples=APPS, suppress_health_check=list(HealthCheck), phases=[Phase.explicit, Phase.generate])
@given(cases())
@example(one_table("excluded", [Column("n", "integer", False)], (1,), (2,)))
@example(one_table("t", [Column("größe", "integer", False)], (100,), (2,), checks={"check.1": "length(größe) != 3"}))
@example(one_table("t", [Column("photo", "blob_ref", False)], (REFERENCES[1],), (REFERENCES[2],)))
def test_in_process(case):
    errors, logger = Errors(), logging.getLogger("durable")
    logger.addHandler(errors)
    local = InProcessServer(builder.build(case.declarations), [file.text for file in migrations(case)])
    try:
        with closing(local), tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
            patch.setattr(swap, "ONE_BATCH_ROWS", 1000 * (len(case.writes) % 2))
            Journey(case, local, Path(folder)).run()
    finally:
        logger.removeHandler(errors)
        assert errors.lines == []


def features(case):
    for shape in case.shapes:
        yield from (("column", column.type_name) for column in shape.columns)
        yield "key", next(column.type_name for column in shape.columns if column.name == shape.primary_key)
        yield "several scopes", len(shape.scopes) > 1
        yield "unique", any(index.unique for index in shape.indexes)
        yield from ((name, bool(getattr(shape, name))) for name in TABLE_FEATURES)
    yield from ((on_delete, True) for _, _, on_delete in case.links)
    yield "sequence", bool(case.sequences)


def covering_cases():
    """A few apps that have every feature between them."""
    drawn = []
    settings(max_examples=200, phases=[Phase.generate], suppress_health_check=list(HealthCheck))(
        given(cases())(lambda case: drawn.append(case))
    )()
    missing = {("column", kind) for kind in VALUES}
    missing |= {("key", kind) for kind in ("string", "integer", "boolean", "int64")}
    missing |= {(name, True) for name in ("several scopes", "unique", "cascade", "sequence", *TABLE_FEATURES)}
    while missing:
        best = max(drawn, key=lambda case: (len(missing.intersection(features(case))), len(case.writes)))
        assert missing.intersection(features(best)), f"no app has {missing}"
        missing.difference_update(features(best))
        yield best


def test_on_workerd(tmp_path):
    kinds = set()
    for number, case in enumerate(covering_cases()):
        folder = tmp_path / str(number)
        (folder / "worker").mkdir(parents=True)
        shutil.copy(builder.__file__, folder / "worker")
        make_project(folder, f"from builder import build\napp = build({case.declarations!r})")
        (folder / "migrations/0001_schema.sql").unlink()
        for file in migrations(case):
            (folder / "migrations" / file.name).write_text(file.text)
        with Server(folder, variables={"SYNC_ADMIN_SECRET": ADMIN_SECRET}) as server:
            journey = Journey(case, server, folder)
            journey.run()
            assert [event for event in events(server) if "cause" in event or "error" in event] == []
            kinds |= journey.kinds
    assert kinds == {"rows", "sqlite"}
