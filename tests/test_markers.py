"""Which tests run: what `scripts/test -m quick` promises, and what CI may not skip."""

import os
import subprocess
import sys

import pytest

from durable.project import toolchain
from support import ROOT


def markers_of(request):
    return {marker.name for marker in request.node.iter_markers()}


def test_a_quick_test_cannot_reach_node(request):
    assert markers_of(request) == {"quick"}
    with pytest.raises(pytest.fail.Exception, match="give it the marker"):
        toolchain.wrangler()
    script = "from durable.project import toolchain; toolchain.node_modules()"
    assert "give it the marker" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr


def test_a_fixture_that_starts_a_server_marks_its_tests(request, labs):
    assert markers_of(request) == {"workerd"}


@pytest.mark.slow
@pytest.mark.parametrize(("ci", "status", "summary"), [("", 0, "1 skipped"), ("true", 1, "1 error")])
def test_ci_fails_without_the_golden_vectors(ci, status, summary):
    command = [sys.executable, "-m", "pytest", "tests/protocol/test_vectors.py::test_segments_round_trip"]
    variables = {**os.environ, "CI": ci, "SSP2_FIXTURES": ""}
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert (done.returncode, summary in done.stdout) == (status, True)
