"""An offline-first sync server for Cloudflare."""

from durable.app import App
from durable.identity import Identity
from durable.limits import Limits
from durable.partition.evidence import Commit, Operation, Upsert
from durable.partition.leases import Outage
from durable.partition.rejection import Reject
from durable.partition.view import Caller, QueryError, View
from durable.schema.columns import BlobRef, Crdt, Encrypted, Json, Named, Row, SchemaError, Since
from durable.schema.schema import Schema
from durable.schema.syncular import load_ir
from durable.schema.table import Index, Table
from durable.settings import Retention, SignedUrls
from durable.storage.database import Unavailable

__all__ = [
    "App",
    "BlobRef",
    "Caller",
    "Commit",
    "Crdt",
    "Encrypted",
    "Identity",
    "Index",
    "Json",
    "Limits",
    "Named",
    "Operation",
    "Outage",
    "QueryError",
    "Reject",
    "Retention",
    "Row",
    "Schema",
    "SchemaError",
    "SignedUrls",
    "Since",
    "Table",
    "Unavailable",
    "Upsert",
    "View",
    "load_ir",
]
