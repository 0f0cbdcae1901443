"""The local loader's bytecode is used, but never in place of a changed source."""

import json
from pathlib import Path

from durable.devserver import bytecode
from durable.project import upload
from durable.project.config import Project
from durable.testing import Server
from support import ROOT

EDGE = "python_modules/durable/runtime/edge.py"


def test_an_edited_module_runs_as_edited(tmp_path, monkeypatch):
    files = {name: str(path) for name, path in upload.files(Project(ROOT)).items()}
    folder = bytecode.prepared(files)
    cached = json.loads((folder / "modules.json").read_text())
    assert any(name.startswith("python_modules/durable/runtime/__pycache__/edge.") for name in cached)
    edited = tmp_path / "edge.py"
    edited.write_text(Path(files[EDGE]).read_text().replace("there is no such route", "there is no SUCH route"))
    files[EDGE] = str(edited)
    assert bytecode.prepared(files) == folder
    monkeypatch.setattr(upload, "files", lambda _: files)
    with Server(ROOT) as server:
        assert "no SUCH route" in server.http.get("/nowhere").text
