"""What the databases of an in-process server hold."""

from durable.schema.sqltext import quote


def contents(world, binding, partition="tenant"):
    """Every table's rows of the partition, with their types, apart from its own row."""
    connection, found = world.databases[binding].connection, {}
    for name, sql in connection.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'").fetchall():
        is_index = sql.startswith("CREATE VIRTUAL")
        if is_index or ("_sync_partition" in sql and name != "_sync_partitions"):
            own = "tenant = hex(?)" if is_index else "_sync_partition = ?"
            if rows := connection.execute(f"SELECT * FROM {quote(name)} WHERE {own}", [partition]).fetchall():
                found[name] = sorted(map(repr, rows))
    return found


def own_objects(world):
    """The tables and triggers of moves."""
    sql = "SELECT name FROM sqlite_master WHERE name GLOB '_sync_move:*'"
    return [name for database in world.databases.values() for (name,) in database.connection.execute(sql)]
