"""What `scripts/test -m quick` promises."""

import subprocess
import sys

import pytest

from durable.project import toolchain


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
