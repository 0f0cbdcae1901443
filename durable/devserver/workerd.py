"""The miniflare process, and the /__dev/ routes of the instruments inside it."""

import json
import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import httpx

from durable.devserver.workers import LocalWorker, python_code
from durable.project import toolchain
from durable.project.config import Project
from durable.project.errors import ProjectError, SqlError

STOP_SECONDS = 10


def start_node(output: IO[bytes] | None = None, *, for_tests: bool = False) -> subprocess.Popen[str]:
    """It loads miniflare, and then waits for a `Workerd` to take it, or for its input to close."""
    return subprocess.Popen(
        [toolchain.node(), Path(__file__).with_name("node") / "serve.mjs", toolchain.node_modules()],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=output,
        env=toolchain.environment(),
        encoding="utf-8",
        start_new_session=for_tests,
    )


class Workerd:
    """With `variables`, runs the project's Worker. Without, only its databases.

    `entry` replaces its main module, and `others` run beside it. With `finds_others`, it and the other dev servers of
    this machine can call each other. `node` is a process that was started ahead.
    """

    def __init__(
        self,
        project: Project,
        state: Path,
        *,
        variables: Mapping[str, Any] | None = None,
        port: int = 0,
        latency_ms: float = 0,
        output: IO[bytes] | None = None,
        for_tests: bool = False,
        entry: Path | None = None,
        inspector: bool = False,
        others: Sequence[LocalWorker] = (),
        finds_others: bool = False,
        serves_assets: bool = True,
        node: subprocess.Popen[str] | None = None,
    ) -> None:
        self.key = secrets.token_urlsafe(16)
        config: dict[str, Any] = {
            "port": port,
            "inspector": inspector,
            "state": str(state.resolve() / "v3"),  # Where wrangler's --persist-to puts it.
            "worker": {
                "name": "databases",
                "compatibilityDate": toolchain.newest_date().isoformat(),
                "d1Databases": {database.binding: database.local_id for database in project.bound_databases},
            },
            "others": [other.options for other in others],
            "instruments": {"key": self.key, "latencyMs": latency_ms, "record": for_tests},
        }
        worker = None if variables is None else LocalWorker(project.config, variables)
        served = [worker, *others] if worker else []
        names = {each.name for each in served}
        if worker:
            if not serves_assets:
                worker.options.pop("assets", None)
            config |= {"worker": worker.options, "python": python_code(project, entry)}
            # Miniflare starts without a Worker that another is bound to only if it has somewhere to look for it.
            if finds_others or any(each.calls() - names for each in served):
                config["registry"] = worker.registry if finds_others else str(state.resolve() / "registry")
        self._process = node or start_node(output, for_tests=for_tests)
        try:
            started = self.command(config)
        except BaseException:
            self.stop()
            raise
        self.url: str = started["url"]
        self.inspector_url: str | None = started["inspector"]
        # workerd may drop a kept connection as a request arrives, and these requests cannot all be repeated.
        headers = {"x-dev-key": self.key, "connection": "close"}
        self._http = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)
        self.other_urls: dict[str, str] = started["others"]
        self.notes: list[str] = []
        """On each binding that does not work here as it does on Cloudflare."""
        if worker:
            loaded = started["loaded"]
            if problem := loaded["error"]:
                self.stop()
                folder = str(project.main.parent)
                raise ProjectError(f"the Worker does not start: {problem.replace('/session/metadata', folder)}")
            self.partition_classes: dict[str, str] = loaded["partitions"]
            """The kit's among the object classes, each with the binding of its bucket."""
            self.notes += worker.notes(loaded["bindings"], names, finds_others=finds_others)

    def command(self, message: object) -> dict[str, Any]:
        process = self._process
        assert process.stdin and process.stdout
        print(json.dumps(message), file=process.stdin, flush=True)
        for line in process.stdout:
            if line.startswith("{"):
                answer: dict[str, Any] = json.loads(line)
                if "error" in answer:
                    raise ProjectError(f"workerd: {answer['error']}")
                return answer
        raise ProjectError("workerd stopped; its output is above")

    def control(self, name: str, body: object = None) -> Any:
        return self._http.post(f"/__dev/{name}", content=json.dumps(body)).raise_for_status().json()

    def batch(self, binding: str, statements: Sequence[tuple[str, Sequence[object]]]) -> list[list[dict[str, Any]]]:
        answer = self.control("sql", {"binding": binding, "statements": statements})
        if "error" in answer:
            raise SqlError(answer["error"])
        return [result["results"] for result in answer["results"]]

    def exit_code(self) -> int | None:
        return self._process.poll()

    def kill(self) -> None:
        """SIGKILL for Node and workerd at once. Only for a process started `for_tests`, which has its own group."""
        if sys.platform == "win32":
            toolchain.run("end workerd", ["taskkill", "/F", "/T", "/PID", str(self._process.pid)])
        else:
            os.killpg(self._process.pid, signal.SIGKILL)
        self.stop()

    def stop(self) -> None:
        if http := getattr(self, "_http", None):
            http.close()
        try:
            self._process.communicate(timeout=STOP_SECONDS)
        except ValueError:
            pass  # Already stopped.
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
