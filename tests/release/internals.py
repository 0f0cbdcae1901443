"""The only imports of these tests that are not public. A move or rename in the kit is followed here."""

# ruff: noqa: F401
from bench.cli import bench
from durable.app.mutations import RowChange, RowCopy
from durable.identity import Identity
from durable.migrate.migrations import INDEX_SECTION
from durable.partition.base.requests import Registration
from durable.partition.jobs.pruning import _Pass as PruningPass
from durable.partition.operations.watcher import WatchEntry, WatchState
from durable.partition.realtime.session import Grant, SocketState
from durable.project.toolchain import tools_folder
from durable.protocol.verdict import Verdict
from durable.rpc import Call, ServerCommit
from durable.schema.shape import TableShape
from durable.storage.head import Witness
