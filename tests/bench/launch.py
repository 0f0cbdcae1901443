"""Starting a server from its command."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from bench.errors import BenchError
from bench.trial import Target
from durable.auth.tokens import SECRET_VARIABLE

READY = re.compile(r"Ready on (http\S+)\s")
START_SECONDS = 600
"""A first start may have Node to install."""
STOP_SECONDS = 15
POLL_SECONDS = 0.01


def example_command(folder: Path) -> tuple[str, ...]:
    options = "--port", "0", "--state", "{state}", "--d1-latency", "{latency}", "--var", f"{SECRET_VARIABLE}={{secret}}"
    return sys.executable, "-m", "durable", "--folder", str(folder), "dev", *options


def with_value(command: tuple[str, ...], name: str, value: str) -> tuple[str, ...]:
    return tuple(part.replace(f"{{{name}}}", value) for part in command)


@contextmanager
def launch(target: Target) -> Iterator[Target]:
    """Runs the target's command, and gives the target at the URL of the `Ready on URL` line that it prints."""
    with tempfile.TemporaryDirectory(prefix="durable-bench-", ignore_cleanup_errors=True) as scratch:
        command = with_value(with_value(target.command, "state", f"{scratch}/state"), "secret", target.secret)
        log = Path(scratch) / "log"
        try:
            with log.open("wb") as output:
                process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
                )
        except OSError as error:
            raise BenchError(f"could not run {command[0]}: {error.strerror}") from None
        try:
            yield replace(target, url=_await_url(target.name, process, log))
        finally:
            _stop(process)


def _await_url(name: str, process: subprocess.Popen[bytes], log: Path) -> str:
    deadline = time.monotonic() + START_SECONDS
    while True:
        given_up = process.poll() is not None or time.monotonic() > deadline
        output = log.read_text(encoding="utf-8", errors="replace")
        if ready := READY.search(output):
            return ready[1].rstrip("/")
        if given_up:
            last_line = output.strip().rpartition("\n")[2]
            raise BenchError(f"{name} printed no `Ready on URL` line; its last line was {last_line!r}")
        time.sleep(POLL_SECONDS)


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
