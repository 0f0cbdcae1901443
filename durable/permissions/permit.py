"""The declaration of what each role may do to a table."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import msgspec

from durable.protocol.rows import Value
from durable.protocol.scopes import ANY
from durable.schema.columns import SchemaError
from durable.schema.fields import Misfit
from durable.schema.table import Table, listed

Action = Literal["read", "insert", "update", "delete"]
Needs = Literal["all", "any"] | None
Roles = frozenset[str]
"""Names of roles, "*" for whoever holds the row's scopes, and "@column" for the actor that a column names."""
ByColumn = Mapping[str, Iterable[str]]

USER_MARK = "@"


def covers(wider: Roles, narrower: Roles) -> bool:
    return ANY in wider or narrower <= wider


class Permit:
    """Making one raises SchemaError."""

    def __init__(
        self,
        table: Table[Any],
        actions: Mapping[Action, Iterable[str]],
        hidden: ByColumn,
        read_only: ByColumn,
        needs: Needs,
    ) -> None:
        self.table = table
        self.needs = needs
        """Which of a row's scope values an actor must hold."""
        try:
            if needs not in ("all", "any", None):
                raise SchemaError('scopes is "all" or "any"')
            self.roles = {action: self._roles(action, given, action != "read") for action, given in actions.items()}
            self.hidden = self._by_position("hidden", hidden)
            """The roles that read and write a column, by its position."""
            self.read_only = self._by_position("read_only", read_only)
            """The roles that write one."""
            self.blanks = {at: self._blanks(at) for at in self.read_only}
            """The values that any role may give one in a new row."""
            for at in self.hidden:
                self._check_hidden(at)
        except SchemaError as error:
            raise SchemaError(f"permit of {table.name!r}: {error}") from None

    @property
    def named_roles(self) -> set[str]:
        every = (*self.roles.values(), *self.hidden.values(), *self.read_only.values())
        return {role for roles in every for role in roles if role != ANY and not role.startswith(USER_MARK)}

    def shares_with_writers(self, hidden: int, other: int) -> bool:
        """Whether all who can set the other column can read the hidden one."""
        limits = [self.roles["insert"] | self.roles["update"]]
        limits += (each[other] for each in (self.hidden, self.read_only) if other in each)
        return any(covers(self.hidden[hidden], roles) for roles in limits)

    def _roles(self, argument: str, given: Iterable[str], takes_users: bool) -> Roles:
        if isinstance(given, str):
            raise SchemaError(f"{argument} takes a list of roles, such as [{given!r}]")
        roles = frozenset(map(str.__str__, listed(argument, given, str)))  # A StrEnum's member becomes its value.
        if "" in roles:
            raise SchemaError(f"{argument} has a role with no name")
        for name in (role[1:] for role in roles if role.startswith(USER_MARK)):
            if not takes_users:
                raise SchemaError(f"{argument} cannot go by {USER_MARK}{name}, since rows are sent by their scopes")
            if not self.table.columns[self._position(argument, name)].kind.is_key:
                raise SchemaError(f"in {argument}, the column {name!r} cannot hold an actor")
        return roles

    def _position(self, argument: str, name: str) -> int:
        if name not in self.table.positions:
            raise SchemaError(f"{argument} names the unknown column {name!r}")
        return self.table.positions[name]

    def _by_position(self, argument: str, given: ByColumn) -> dict[int, Roles]:
        if not isinstance(given, Mapping):
            raise SchemaError(f"{argument} must map each column to the roles that it does not apply to")
        table, found = self.table, {}
        for name, roles in given.items():
            at = self._position(argument, name)
            if at in (table.key_position, *table.key_parts, *(scope.position for scope in table.scopes)):
                raise SchemaError(f"{argument} cannot have {name!r}, which is in the primary key or a scope")
            found[at] = self._roles(f"{argument}[{name!r}]", roles, argument == "read_only")
        return found

    def _blanks(self, at: int) -> list[Value]:
        column, field = self.table.columns[at], msgspec.structs.fields(self.table.row)[at]
        blanks: list[Value] = [None] if column.nullable else []
        if not field.required:
            try:
                made = [field.default_factory(), field.default_factory()] if field.default is msgspec.NODEFAULT else []
                first, *others = map(column.stored, made or [field.default])
                blanks += [first] if others in ([], [first]) else []
            except Misfit as misfit:
                raise SchemaError(f"the default of {misfit}") from None
        if not blanks and not covers(self.read_only[at], self.roles["insert"]):
            raise SchemaError(
                f"{column.name!r} must be nullable or have a default that never varies, for the other roles' inserts"
            )
        return blanks

    def _check_hidden(self, at: int) -> None:
        table, name = self.table, self.table.columns[at].name
        if not table.columns[at].nullable:
            raise SchemaError(f"the hidden column {name!r} must be nullable, since other roles get null")
        if name in table.search:
            raise SchemaError(f"the hidden column {name!r} cannot be searched: matches and their order would reveal it")
        scopes = {scope.column for scope in table.scopes}
        for index in (index for index in table.indexes.values() if index.unique and name in index.columns):
            others = (table.positions[other] for other in set(index.columns) - scopes)
            if not scopes <= set(index.columns) or not all(self.shares_with_writers(at, other) for other in others):
                raise SchemaError(
                    f"a violation of the unique index {index.name!r} would reveal the hidden column {name!r}; "
                    "it must have the scope columns, and otherwise only ones that no other role writes"
                )
        for check in (check for check in table.checks if name in check.fields):
            if not all(self.shares_with_writers(at, table.positions[other]) for other in check.fields):
                raise SchemaError(
                    f"the check {check.name!r} would reveal the hidden column {name!r} to a role that writes "
                    "another of its columns; make those read_only"
                )


class Permits:
    """All of an app's. `has_tenant_wide_tables` says whether every actor holds that scope."""

    def __init__(self, *, has_tenant_wide_tables: bool = False) -> None:
        self.has_tenant_wide_tables = has_tenant_wide_tables
        self.by_table: dict[str, Permit] = {}
        self.roles: set[str] = set()
        self.digest = ""
        """Of all that decides what an actor reads."""

    def add(self, permit: Permit) -> None:
        if permit.table.name in self.by_table:
            raise SchemaError(f"table {permit.table.name!r} has one permit; name all its roles there")
        self.by_table[permit.table.name] = permit
        self.roles |= permit.named_roles
        hidden = {permit.table.columns[at].name: roles for at, roles in permit.hidden.items()}
        reading = [self.digest, permit.table.name, permit.needs, permit.roles["read"], hidden, self.roles]
        self.digest = hashlib.sha256(msgspec.json.encode(reading, order="sorted")).hexdigest()[:16]

    def kept_from(self, table: Table[Any], audit: Table[Any]) -> list[int]:
        """The hidden columns that an audit would show to other roles: it neither hides them alike, nor its rows."""
        permit, of_audit, kept = self.by_table.get(table.name), self.by_table.get(audit.name), []
        for at, roles in permit.hidden.items() if permit else ():
            same = audit.positions.get(table.columns[at].name, -1)
            readers = [of_audit.roles["read"], of_audit.hidden.get(same)] if of_audit else []
            if not any(each is not None and covers(roles, each) for each in readers):
                kept.append(at)
        return kept
