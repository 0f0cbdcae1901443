"""An offline-first sync server for Cloudflare."""

from durable.app import App
from durable.app.mutations import CommitRejected, Copy, Delete, Mutation, Patch, Put, Receipt
from durable.app.operation import Operation, Upsert
from durable.app.reactions import Delivery, Reaction
from durable.app.reads import QueryError
from durable.app.registry import Merger
from durable.app.rejection import Reject
from durable.app.results import Completed, Returning
from durable.app.schedules import More, Tick
from durable.app.views import Caller, Command, Commit, View
from durable.errors import DurableError, Outage, Unavailable
from durable.identity import Identity
from durable.limits import Limits
from durable.protocol.errors import SyncError
from durable.schema.checks import Check
from durable.schema.columns import Crdt, Encrypted, Named, RenamedFrom, Row, SchemaError, Since
from durable.schema.mapped_types import EpochMillis, Int64
from durable.schema.schema import Schema
from durable.schema.syncular import load_ir
from durable.schema.table import Index, Table
from durable.schema.types import BlobRef, Json
from durable.server_access import Page, PartitionAccess
from durable.settings import Quota, RateCap, Retention, SignedUrls

__all__ = [
    "App",
    "BlobRef",
    "Caller",
    "Check",
    "Command",
    "Commit",
    "CommitRejected",
    "Completed",
    "Copy",
    "Crdt",
    "Delete",
    "Delivery",
    "DurableError",
    "Encrypted",
    "EpochMillis",
    "Identity",
    "Index",
    "Int64",
    "Json",
    "Limits",
    "Merger",
    "More",
    "Mutation",
    "Named",
    "Operation",
    "Outage",
    "Page",
    "PartitionAccess",
    "Patch",
    "Put",
    "QueryError",
    "Quota",
    "RateCap",
    "Reaction",
    "Receipt",
    "Reject",
    "RenamedFrom",
    "Retention",
    "Returning",
    "Row",
    "Schema",
    "SchemaError",
    "SignedUrls",
    "Since",
    "SyncError",
    "Table",
    "Tick",
    "Unavailable",
    "Upsert",
    "View",
    "load_ir",
]
