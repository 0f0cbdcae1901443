"""A database in which to try SQL out while an app is declared."""

import sqlite3


def scratch_database() -> sqlite3.Connection:
    """It cannot roll back. A journal takes a random number, and Cloudflare has none to give at import."""
    connection = sqlite3.connect(":memory:")
    connection.execute("PRAGMA journal_mode = OFF")
    return connection
