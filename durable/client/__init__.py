"""Python clients: `RemoteClient` asks the server each time, and `Client` works offline on a SQLite replica."""

from durable.client.client import Client
from durable.client.endpoint import Token
from durable.client.errors import ClientError, Rejection
from durable.client.outbox import Outcome
from durable.client.remote import RemoteClient
from durable.client.subscriptions import Subscription
from durable.client.writes import Write

__all__ = ["Client", "ClientError", "Outcome", "Rejection", "RemoteClient", "Subscription", "Token", "Write"]
