"""Running an app locally, in process or on real workerd, and talking to it as a client would."""

from durable.protocol.errors import SyncError
from durable.testing.connection import Connection
from durable.testing.device import Device, delete, upsert
from durable.testing.reply import Reply
from durable.testing.server import Server
from durable.testing.tenant import Tenant

__all__ = ["Connection", "Device", "Reply", "Server", "SyncError", "Tenant", "delete", "upsert"]
