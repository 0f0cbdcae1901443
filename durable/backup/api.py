"""The admin API, from the operator's machine."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any

import httpx
import msgspec

from durable.client.errors import ClientError, unreachable
from durable.client.retry import retrying
from durable.project.errors import ProjectError
from durable.rpc import MSGPACK
from durable.schema.shape import TableShape
from durable.settings import ADMIN_VARIABLE

ATTEMPTS = 6
FIRST_PAUSE_SECONDS = 0.2
NOT_FOUND = "sync.not_found"


class AdminError(ProjectError):
    """The admin API refused a call, or could not be reached."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Described(msgspec.Struct):
    """The schema that the server runs."""

    version: int
    tables: list[TableShape]
    floor: int
    unique_indexes: dict[str, list[str]]
    """Those that each database has really built."""


class AdminApi:
    """Every call may be repeated, so each is tried again after a passing fault."""

    def __init__(self, http: httpx.Client, secret: str) -> None:
        self._http = http
        self._headers = {b"authorization": f"Bearer {secret}".encode()}

    def get(self, action: str, **params: object) -> Any:
        return self._json(self._send("GET", action, params))

    def post(self, action: str, partition: str, **fields: object) -> Any:
        body = msgspec.msgpack.encode(fields)
        return msgspec.msgpack.decode(self._send("POST", action, {"partition": partition}, lambda: body).content)

    def pages(self, action: str, **params: object) -> Iterator[dict[str, Any]]:
        after = ""
        while after is not None:
            page = self.get(action, **params, **({"after": after} if after else {}))
            yield from page["partitions" if action == "partitions" else "items"]
            after = page["next"]

    def schema(self) -> Described:
        return msgspec.convert(self.get("schema"), Described)

    def status(self, partition: str) -> dict[str, Any]:
        return dict(self.get("status", partition=partition))

    def database_of(self, partition: str) -> str | None:
        try:
            return str(self.status(partition)["database"])
        except AdminError as error:
            if error.code != NOT_FOUND:
                raise
            return None

    def download(self, partition: str, blob_id: str, into: IO[bytes]) -> None:
        self._send("GET", "blob", {"partition": partition, "id": blob_id}, into=into)

    def upload(self, partition: str, blob_id: str, size: int, chunks: Callable[[], Iterable[bytes]]) -> None:
        self._send("PUT", "blob", {"partition": partition, "id": blob_id}, chunks, {"content-length": str(size)})

    def _json(self, response: httpx.Response) -> Any:
        try:
            return response.json()
        except ValueError:
            raise ProjectError(f"what answers at {self._http.base_url} is no sync server") from None

    def _send(
        self,
        method: str,
        action: str,
        params: Mapping[str, Any],
        body: Callable[[], bytes | Iterable[bytes]] | None = None,
        more: Mapping[str, str] | None = None,
        into: IO[bytes] | None = None,
    ) -> httpx.Response:
        headers = httpx.Headers(self._headers)
        headers.update({"content-type": MSGPACK, **(more or {})})

        def attempt() -> httpx.Response:
            content = body() if body else None
            try:
                with self._http.stream(
                    method, f"admin/{action}", params=params, headers=headers, content=content
                ) as response:
                    if into is None or not response.is_success:
                        response.read()
                    else:
                        into.seek(0)
                        into.truncate()
                        into.writelines(response.iter_bytes())
            except httpx.HTTPError as error:
                cause = f"no sync server answers at {self._http.base_url}: {error}"
                is_ours = isinstance(error, httpx.UnsupportedProtocol | httpx.LocalProtocolError)
                raise (ProjectError(cause) if is_ours else unreachable(cause)) from None
            if response.is_success:
                return response
            failure = _failure(response)
            raise unreachable(failure) if response.status_code >= 500 or response.status_code == 429 else failure

        try:
            return retrying(ATTEMPTS - 1, attempt, FIRST_PAUSE_SECONDS)
        except ClientError as error:
            raise ProjectError(error.message) from None
        except AdminError as error:
            if error.code == NOT_FOUND and action == "schema":
                absent = f"there is no admin API at this URL; the server needs {ADMIN_VARIABLE} to have one"
                raise ProjectError(absent) from None
            if error.code == NOT_FOUND:
                self.get("schema")  # A server with no admin API gives the same code, and only it lacks this route.
            raise


def _failure(response: httpx.Response) -> AdminError:
    try:
        code, message = (str(response.json()[name]) for name in ("code", "message"))
    except (ValueError, KeyError, TypeError):
        return AdminError("", f"the server answered {response.status_code}")
    if response.status_code == 401:
        message = f"the server has another {ADMIN_VARIABLE}"
    return AdminError(code, message)
