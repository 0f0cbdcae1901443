"""What a plain table enforces, read from its SQL however that is spelled."""

from collections.abc import Iterator
from itertools import accumulate

from durable.migrate.inventory import DatabaseObject, Inventory
from durable.schema.sqltext import tokens, unquote


def attached(inventory: Inventory, table: DatabaseObject, kind: str) -> list[DatabaseObject]:
    """Its indexes or its triggers."""
    return [
        each for each in inventory.objects.values() if each.kind == kind and each.table.lower() == table.name.lower()
    ]


def checks(table: DatabaseObject) -> Iterator[str]:
    """The expression of each CHECK."""
    found = tokens(table.sql or "")
    for at, token in enumerate(found):
        if token.lower() == "check":
            rest = found[found.index("(", at) :]
            end = list(accumulate((each == "(") - (each == ")") for each in rest)).index(0)
            yield "".join(" " if each.isspace() else each for each in rest[1:end]).strip()


def unenforced(inventory: Inventory, table: DatabaseObject) -> Iterator[str]:
    """All that no declaration can say, apart from checks and foreign keys."""
    for column in table.columns:
        if column.default is not None:
            yield f"column {column.name} has the default {column.default}; clients send whole rows, but see app.fill"
        if column.generated:
            yield f"column {column.name} is generated; its values are copied, and before_write can compute new ones"
        if column.collation.upper() != "BINARY":
            yield f"column {column.name} compares by {column.collation}; synced text compares by bytes"
    own = {column.collation.upper() for column in table.columns}
    for each in (table, *attached(inventory, table, "index")):
        for (name,) in _after(each, ["collate"], 1):
            if unquote(name).upper() not in ({"BINARY", *own} if each is table else {"BINARY"}):
                what = "a key" if each is table else f"index {each.name}"
                yield f"{what} compares by {name}; synced text compares by bytes"
    if table.has_rowid and [each.type.upper() for each in table.columns if each.name in table.key] == ["INTEGER"]:
        yield "the database numbers new rows; offline clients must choose their own ids"
    for action in dict.fromkeys(word.upper() for (word,) in _after(table, ["on", "conflict"], 1)):
        yield f"a constraint has ON CONFLICT {action}; a commit that breaks it is rejected"
    if any(word.lower() in ("cascade", "set") for (word,) in _after(table, ["on", "update"], 1)):
        yield "a foreign key has an ON UPDATE action; a synced row's key never changes"
    for trigger in attached(inventory, table, "trigger"):
        yield f"trigger {trigger.name} will not fire for the synced table"


def _after(found: DatabaseObject, keywords: list[str], count: int) -> Iterator[list[str]]:
    words = [token for token in tokens(found.sql or "") if not token.isspace()]
    for at in range(len(keywords), len(words)):
        if [word.lower() for word in words[at - len(keywords) : at]] == keywords:
            yield words[at : at + count]
