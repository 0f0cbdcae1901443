"""The parts that run only inside a Worker. This is the one package that imports `workers` or `js`."""

from durable.runtime.auth import Authenticate, bearer_token, cookie_token, hs256, jwks
from durable.runtime.edge import Edge
from durable.runtime.joined import with_routes
from durable.runtime.object import PartitionObject
from durable.runtime.service import Service

__all__ = [
    "Authenticate",
    "Edge",
    "PartitionObject",
    "Service",
    "bearer_token",
    "cookie_token",
    "hs256",
    "jwks",
    "with_routes",
]
