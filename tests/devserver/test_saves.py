"""What makes `durable dev` reload."""

import shutil
from contextlib import closing

import pytest

from durable.devserver.saves import Saves
from durable.project.config import Project
from support import ROOT


@pytest.fixture
def saves(tmp_path):
    shutil.copy(ROOT / "wrangler.toml", tmp_path)
    for name in ("worker/deep", "worker/__pycache__", ".venv"):
        (tmp_path / name).mkdir(parents=True)
    with closing(Saves(Project(tmp_path))) as watching:
        yield watching


@pytest.mark.parametrize("name", ["worker/app.py", "worker/deep/rules.py", ".dev.vars", "migrations/0001_a.sql"])
def test_a_save_counts_also_when_an_editor_renames_a_new_file_into_place(saves, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / "draft").write_text("new")
    (tmp_path / "draft").replace(tmp_path / name)
    assert any(saves.happened() for _ in range(100))


def test_other_files_do_not_count(saves, tmp_path):
    for name in ("worker/__pycache__/app.pyc", "worker/.app.py.swp", ".venv/lib.py", "notes.txt"):
        (tmp_path / name).write_text("new")
    assert (tmp_path / "wrangler.toml").read_text()
    assert not saves.happened()
