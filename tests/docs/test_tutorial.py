"""docs/tutorial.md, followed from an empty folder.

A Python block is saved under the name in its first line. A shell block is run. A text block is what the shell block
before it must have printed. Only the server's port is changed.
"""

import re
import socket
import subprocess
from contextlib import ExitStack

import pytest

from support import ROOT
from support.installing import environment
from support.servers import eventually

LASTING = ("cd ", "source ", "export ")
"""The commands that later ones depend on."""


class Reader:
    def __init__(self, folder, kit, stack):
        self.folder, self.stack, self.history = folder, stack, []
        self.variables = {**environment(), "KIT": str(kit), "PIP_CONSTRAINT": str(ROOT / "constraints.txt")}
        self.printed = ""

    def script(self, text):
        return ["bash", "-euc", "\n".join([*self.history, text])]

    def run(self, text):
        done = subprocess.run(self.script(text), cwd=self.folder, env=self.variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        self.history += [line for line in text.splitlines() if line.startswith(LASTING)]
        return done.stdout

    def serve(self, command):
        log = self.folder / "log"
        output = self.stack.enter_context(log.open("w"))
        server = self.stack.enter_context(
            subprocess.Popen(
                self.script(f"exec {command}"), cwd=self.folder, env=self.variables, stdout=output, stderr=output
            )
        )
        self.stack.callback(server.terminate)
        eventually(lambda: "Ready on" in log.read_text() or server.poll() is not None, 180)
        return log.read_text()

    def follow(self, language, text):
        if language == "python":
            name = text.partition("\n")[0].removeprefix("# ")
            (self.folder / self.run("pwd").strip() / name).write_text(text)
        elif language == "sh":
            self.printed = self.serve(text) if text.startswith("durable dev") else self.run(text)
        else:
            assert text.strip() in self.printed


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


@pytest.mark.install
def test_each_step_does_what_it_says(kit_source, tmp_path):
    port = free_port()
    page = (
        (ROOT / "docs/tutorial.md")
        .read_text()
        .replace("8787", port)
        .replace("durable dev\n", f"durable dev --port {port}\n")
    )
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert {language for language, _ in blocks} == {"python", "sh", "text"}
    with ExitStack() as stack:
        reader = Reader(tmp_path, kit_source, stack)
        for block in blocks:
            reader.follow(*block)
        assert "FIX" not in reader.run("durable doctor")
