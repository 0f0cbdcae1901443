"""Running an app locally, on real workerd, and talking to it as a client would."""

from durable.testing.device import Device, Reply, delete, upsert
from durable.testing.server import Server

__all__ = ["Device", "Reply", "Server", "delete", "upsert"]
