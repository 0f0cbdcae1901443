"""An app on real workerd, for tests."""

import asyncio
import base64
import json
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from string import Template
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx

from durable import rpc
from durable.auth import tokens
from durable.auth.trial_scopes import trial_scopes
from durable.devserver.inspector import live_bytes
from durable.devserver.workerd import Workerd
from durable.devserver.workers import script_worker
from durable.identity import Identity
from durable.migrate import applying
from durable.migrate.targets import Local
from durable.project.config import Configuration, Project
from durable.project.errors import ProjectError
from durable.protocol.errors import SyncError
from durable.protocol.scopes import Granted
from durable.server_access import Page, PartitionAccess, run_in_each
from durable.storage import inspection
from durable.testing.credentials import SECRET
from durable.testing.device import Device
from durable.testing.faults import CONNECTION_LOST, FaultMode, FaultPoint, text_to_match

T = TypeVar("T")

WAIT_SECONDS = 30


def _use_once_if_large(request: httpx.Request) -> None:
    """workerd drops a connection a moment after it has refused a long body unread, perhaps under the next request."""
    if int(request.headers.get("content-length", 0)) > 32_000 or "transfer-encoding" in request.headers:
        request.headers["connection"] = "close"


def _bare_entry(project: Project, folder: Path) -> Path:
    path, template = (
        folder / "_bare_entry.py",
        Template(Path(__file__).with_name("bare_entry.py.txt").read_text("utf-8")),
    )
    bindings = ", ".join(f"{binding!r}: own.{name}" for binding, name in project.objects.items())
    path.write_text(template.substitute(entry=repr(project.main.stem), bindings=bindings), "utf-8")
    return path


class Server:
    """Starts the app in `folder` with its migrations applied. Use it as a context manager.

    Its data lasts as long as it does, unless `state` names a folder. `.dev.vars` is not read.
    With `bare`, the kit's routes and HS256 sign-in stand in for the app's own Worker. `env` is wrangler's environment.
    `workers` are the folders of JavaScript Workers to run beside it, for service bindings in either direction.
    In place of a folder, its configuration file will do.
    """

    def __init__(
        self,
        folder: str | Path = ".",
        *,
        state: str | Path | None = None,
        variables: Mapping[str, str] | None = None,
        d1_latency_ms: float = 0,
        migrate: bool = True,
        bare: bool = False,
        inspector: bool = False,
        env: str | None = None,
        workers: Sequence[str | Path] = (),
    ) -> None:
        self._project = Project(Configuration.in_folder(Path(folder), env))
        self.app = self._project.load_app()
        self._scratch = tempfile.TemporaryDirectory(prefix="durable-")
        self._state = Path(state or self._scratch.name)
        self._log = Path(self._scratch.name) / "log"
        self._latency_ms = d1_latency_ms
        self._inspector = inspector
        self._ahead_ms = 0
        self._entry = _bare_entry(self._project, Path(self._scratch.name)) if bare else None
        secret = {tokens.SECRET_VARIABLE: SECRET}
        self._variables = {**self._project.wrangler.get("vars", {}), **secret, **(variables or {})}
        built = Path(self._scratch.name)
        self._others = [script_worker(Configuration.in_folder(Path(other), env), built) for other in workers]
        self._start(port=0)
        self.url = self._workerd.url
        self.http = httpx.Client(
            base_url=self.url,
            timeout=120,
            trust_env=False,
            limits=httpx.Limits(keepalive_expiry=2),
            event_hooks={"request": [_use_once_if_large]},
        )
        if migrate:
            try:
                if failures := self.migrate():
                    raise ProjectError("\n".join(failures))
            except BaseException:
                self.close()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.http.close()
        self._workerd.stop()
        self._scratch.cleanup()

    def migrate(self, *bindings: str) -> list[str]:
        """Applies pending migrations under the running app. Returns a report on each index that failed.

        It migrates the databases that hold partitions, unless others are named.
        """
        target, databases = Local(self._workerd), [*map(self._project.database, bindings)] or self._project.databases
        return [failure for database in databases for failure in applying.apply(target, database)]

    def url_of(self, worker: str) -> str:
        """Where one of `workers` is served, by the name in its configuration."""
        return self._workerd.other_urls[worker]

    def scheduled(self, cron: str = "") -> None:
        """Runs the Worker's `scheduled` handler as that cron trigger would, at the app's time. Raises if it fails."""
        fired = self.http.get("/cdn-cgi/local/scheduled", params={"cron": cron, "time": round(self.now() * 1000)})
        if fired.is_error:
            raise RuntimeError(f"the scheduled handler ended with {fired.text!r}:\n{self.log()[-2000:]}")

    def token(
        self,
        actor: str,
        partition: str,
        scopes: Granted,
        *,
        seconds: float = 3600,
        **claims: object,
    ) -> str:
        given = {"sub": actor, "partition": partition, "scopes": scopes, "exp": self.now() + seconds}
        # A Worker with no secret refuses every token, and a test of that still needs one to send.
        return tokens.sign({**given, **claims}, self._variables[tokens.SECRET_VARIABLE] or SECRET)

    def device(
        self,
        partition: str,
        actor: str = "alice",
        scopes: Granted | None = None,
        *,
        client_id: str | None = None,
        twin: bool = False,
        role: str | None = None,
    ) -> Device:
        """A client, with every scope and role unless given some. A `twin` reaches a second instance of the object."""
        allowed = trial_scopes(self.app, scopes, [role] if role else [])
        headers = {"authorization": f"Bearer {self.token(actor, partition, allowed)}"}
        if twin:
            headers["x-dev-twin"] = self._workerd.key
        return Device(self.http, self.app.schema, headers, client_id=client_id)

    def sql(self, sql: str, *params: object, database: str | None = None) -> list[dict[str, Any]]:
        """Runs a statement on D1 directly, past the counters and faults."""
        return self._workerd.batch(database or self._project.databases[0].binding, [(sql, params)])[0]

    def run(self, work: Awaitable[T]) -> T:
        """Runs what takes a `PartitionAccess`."""

        async def awaited() -> T:
            return await work

        with ThreadPoolExecutor(1) as thread:  # A browser's driver may have an event loop running in this one.
            return thread.submit(asyncio.run, awaited()).result()

    def access(self, name: str, *, actor: str = "server") -> PartitionAccess:
        """As `Edge.partition`."""
        return PartitionAccess(self.app, Identity(actor, name), self._send)

    async def each_partition(
        self,
        work: Callable[[PartitionAccess], Awaitable[T]],
        *,
        after: str | None = None,
        limit: int = 50,
        actor: str = "server",
    ) -> Page[T]:
        """As `Edge.each_partition`."""

        async def names(after: str, limit: int) -> list[str]:
            sql, bindings = inspection.names(limit).sql, [each.binding for each in self._project.databases]
            found = (row["_sync_partition"] for each in bindings for row in self.sql(sql, after, limit, database=each))
            return sorted(set(found))[:limit]

        return await run_in_each(self.app, self._send, names, work, after, limit, actor)

    async def _send(self, identity: Identity, body: bytes) -> bytes:
        headers = {rpc.CALL_HEADER: rpc.ACCESS.call(identity, (), length=len(body)).encode()}
        to = {"binding": self._kit_object()[0], "partition": identity.partition}
        reply = self._workerd.control("call", {**to, "headers": headers, "body": base64.b64encode(body).decode()})
        answer = base64.b64decode(reply["body"])
        if not reply["ok"]:
            error = json.loads(answer)
            raise SyncError(error["code"], error["message"])
        return answer

    def r2_objects(self, partition: str) -> dict[str, str]:
        """The partition's first 1,000 keys in R2, each with a version that changes when it is written."""
        asked = {
            "binding": self._workerd.partition_classes[self._kit_object()[1]],
            "prefix": f"{quote(partition, safe='')}/",
        }
        objects: dict[str, str] = self._workerd.control("objects", asked)
        return objects

    def d1_totals(self) -> dict[str, int]:
        """Calls, statements, rows read and rows written so far. Alarm work is left out."""
        totals: dict[str, int] = self._workerd.control("d1")
        return totals

    def object_rows(self) -> int:
        """The rows that all objects have written to their own storage so far. Setting an alarm counts as one."""
        return int(self._workerd.control("objectRows"))

    def inject(
        self,
        mode: FaultMode,
        *,
        at: FaultPoint | None = None,
        match: str = "",
        skip: int = 0,
        times: int = 1,
        message: str = CONNECTION_LOST,
    ) -> None:
        """Disturbs the D1 calls `at` a named point, or with a statement containing `match`, once `skip` have passed.

        "before" fails a call without running it, and "after" once it has run. "late" fails it, and runs it
        on `release`. "hold" delays it until `release`, and "hold-reply" runs it and delays its answer.
        """
        self._workerd.control(
            "inject",
            {"mode": mode, "match": text_to_match(match, at), "skip": skip, "times": times, "message": message},
        )

    def wait_until_held(self, calls: int = 1) -> None:
        deadline = time.monotonic() + WAIT_SECONDS
        while self._workerd.control("waiting") < calls:
            if time.monotonic() > deadline:
                raise TimeoutError("no D1 call met the injected fault")
            time.sleep(0.01)

    def release(self) -> list[str | None]:
        """Lets held calls go on, and drops unused faults. Returns each late batch's error, or None if it landed."""
        return [outcome.get("error") for outcome in self._workerd.control("release")]

    def now(self) -> float:
        """The app's time, in seconds since 1970."""
        return time.time() + self._ahead_ms / 1000

    def advance_clock(self, seconds: float, *partitions: str) -> None:
        """Moves the app's clock and timers on, or back. Returns once these partitions' alarms have run what is due."""
        ms = round(seconds * 1000)
        self._ahead_ms += ms
        binding = self._kit_object()[0] if partitions else None
        self._workerd.control("clock", {"ms": ms, "binding": binding, "partitions": partitions})

    def evict(self, partition: str) -> None:
        """Discards the object's memory as hibernation does. Its sockets stay open."""
        self._workerd.command({"className": self._kit_object()[1], "name": partition, "webSockets": "hibernate"})

    def crash(self) -> None:
        """Kills workerd with SIGKILL, and starts it again on the same data and port."""
        self._workerd.kill()
        self._start(port=httpx.URL(self.url).port or 0)
        self._workerd.control("clock", {"ms": self._ahead_ms, "partitions": []})

    def heap_bytes(self) -> int:
        """The size of Python's WebAssembly memory, which only ever grows."""
        return int(self._workerd.control("heap"))

    def javascript_bytes(self) -> int:
        """What JavaScript holds in the isolate beside Python's heap, after a collection. It needs `inspector`."""
        if self._workerd.inspector_url is None:
            raise RuntimeError("start the Server with inspector=True")
        return live_bytes(self._workerd.inspector_url, self.heap_bytes)

    def log(self) -> str:
        return self._log.read_text(encoding="utf-8", errors="replace")

    def _kit_object(self) -> tuple[str, str]:
        """The binding and class of the partitions, among the Worker's objects."""
        bound = list(self._project.objects.items())
        return next((each for each in bound if each[1] in self._workerd.partition_classes), bound[0])

    def _start(self, port: int) -> None:
        with self._log.open("ab") as output:
            try:
                self._workerd = Workerd(
                    self._project,
                    self._state,
                    variables=self._variables,
                    port=port,
                    latency_ms=self._latency_ms,
                    output=output,
                    for_tests=True,
                    entry=self._entry,
                    inspector=self._inspector,
                    others=self._others,
                )
                output.writelines(f"Note: {note}.\n".encode() for note in self._workerd.notes)
            except Exception as error:
                error.add_note(self.log())
                raise
