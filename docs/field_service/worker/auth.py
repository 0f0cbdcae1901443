"""Who may sync. Any function from a request and the env to an `Identity` can stand here."""

from durable.runtime import hs256

authenticate = hs256("SYNC_JWT_SECRET", cookie="session")
