"""The example's `tasks` table as the wire has it, and the rows that the works write."""

from collections.abc import Iterator

from durable.protocol.requests import PushOperation
from durable.protocol.rows import RowCodec, Values, WireColumn

SCHEMA_VERSION = 1
TABLE = "tasks"
SCOPE = "project_id"
CODEC = RowCodec(
    [
        WireColumn("id", "string", False),
        WireColumn(SCOPE, "string", False),
        WireColumn("title", "string", False),
        WireColumn("done", "boolean", False),
        WireColumn("priority", "integer", True),
        WireColumn("meta", "json", True),
    ]
)
PROJECTS = [f"project-{number}" for number in range(10)]


def task(row_id: str, project: str, priority: int | None = None) -> Values:
    return row_id, project, f"The title of {row_id}", False, priority, None


def upsert(row: Values) -> PushOperation:
    return PushOperation(TABLE, str(row[0]), "upsert", None, CODEC.encode(row))


def stock(start: int, stop: int) -> Iterator[Values]:
    """The rows of a filled partition, in the order of their ids, dealt over the projects in turn."""
    return (task(f"task-{number:09}", PROJECTS[number % len(PROJECTS)]) for number in range(start, stop))
