"""The examples of docs/clients.md run as one script."""

import re
import subprocess
import sys

from support import ROOT
from support.servers import stored_ids


def test_the_examples_run(server, partition, tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/clients.md").read_text("utf-8"), re.DOTALL)
    token = server.token("alice", partition, {"project_id": ["p"]})
    setting = f"import sys; sys.path.append({str(ROOT / 'worker')!r}); url, token = {server.url!r}, {token!r}"
    script = "\n".join([setting, *examples])
    done = subprocess.run([sys.executable, "-B", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert stored_ids(server, partition, "tasks") == ["t1", "t2", "t3"]
