"""The wrangler that the kit ships: questions to its library, and runs of its command line."""

import atexit
import json
import os
import subprocess
import threading
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import click

from durable.project import toolchain
from durable.project.errors import ProjectError

_SCRIPTS = Path(__file__).with_name("node")
_asking = threading.Lock()


@cache
def _library() -> subprocess.Popen[str]:
    """Loading wrangler takes a second, so one process answers all questions. It ends when its input closes."""
    process = subprocess.Popen(
        [toolchain.node(), "--no-warnings", _SCRIPTS / "answers.mjs", toolchain.node_modules()],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=toolchain.environment(),
        encoding="utf-8",
    )
    atexit.register(_close, process, os.getpid())
    return process


def _close(process: subprocess.Popen[str], owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.communicate()


def ask(question: str, **arguments: object) -> Any:
    """What the function of that name in node/answers.mjs returns."""
    message = json.dumps({"question": question, "processEnv": toolchain.environment(), **arguments})
    with _asking:
        if _library().poll() is not None:
            _library.cache_clear()
        process = _library()
        assert process.stdin and process.stdout
        try:
            print(message, file=process.stdin, flush=True)
            line = process.stdout.readline()
        except BaseException:
            process.kill()  # Or the next question would get this one's answer.
            process.wait()
            raise
    answer = json.loads(line or '{"error": "wrangler stopped; its output is above"}')
    if "error" in answer:
        raise ProjectError(answer["error"])
    return answer.get("value")


class Command(NamedTuple):
    """A run of wrangler's command line."""

    words: Sequence[str]
    cwd: Path
    variables: Mapping[str, str] = {}

    def run(self, *, seconds: float | None = None, offline: bool = False) -> subprocess.CompletedProcess[str]:
        """The words go through standard input, since Windows allows a command line only 32,767 characters."""
        return subprocess.run(
            [toolchain.node(), "--no-warnings", _SCRIPTS / "command.cjs", toolchain.node_modules()],
            input=json.dumps({"words": self.words, "offline": offline}),
            cwd=self.cwd,
            env={**toolchain.environment(), **self.variables},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
        )

    def check(self, what: str, *, offline: bool = False) -> str:
        """Its output, where it must succeed."""
        done = self.run(offline=offline)
        if done.returncode:
            raise ProjectError(f"could not {what}:\n{click.unstyle(done.stderr or done.stdout).strip()[-3000:]}")
        return done.stdout
