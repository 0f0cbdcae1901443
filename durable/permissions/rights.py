"""What one actor may do: the scope values that it holds (§3.4), and what its roles allow there."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import msgspec

from durable.permissions.permit import USER_MARK, Action, Permits, Roles
from durable.permissions.sight import Sight, any_listed, sight_of
from durable.protocol.rows import Values
from durable.protocol.scopes import ANY, Granted, ScopeSets, as_sets, canonical_json
from durable.schema.columns import render_key
from durable.schema.table import EVERYONE, TENANT_WIDE, Table


def roles_in(given: str | Iterable[str]) -> Iterable[str]:
    return [given] if isinstance(given, str) else given


class Rights:
    """An empty scope value is held by nobody. In an app with permits, nor is one whose roles they do not name."""

    def __init__(self, permits: Permits, granted: Granted, actor: str = "") -> None:
        self.permits = permits
        self.actor = actor
        self.unknown_roles: set[str] = set()
        self._by_role: dict[tuple[str, str], set[str]] = {}
        """The values, for a variable and a role."""
        self.granted: dict[str, Any] = {variable: self._known(variable, held) for variable, held in granted.items()}
        self.scopes = as_sets(self.granted)
        if permits.has_tenant_wide_tables:
            self.scopes[TENANT_WIDE] = frozenset([EVERYONE])
        self._listed: dict[tuple[str, Roles], ScopeSets] = {}
        self._sights: dict[str, Sight] = {}
        self._digests: dict[frozenset[str], bytes] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rights) and (self.scopes, self._by_role) == (other.scopes, other._by_role)

    __hash__ = None  # type: ignore[assignment]

    def as_json(self) -> bytes:
        """What `granted` can be read back from. Equal rights give equal bytes."""
        if not self._by_role:
            return canonical_json(self.scopes)
        plain = {
            variable: held if isinstance(held, Mapping) else sorted(held) for variable, held in self.granted.items()
        }
        return msgspec.json.encode(plain, order="sorted")

    def covers(self, other: "Rights") -> bool:
        """Whether these have every scope value and role that those do."""
        mine: list[Mapping[Any, Collection[str]]] = [self.scopes, self._by_role]
        theirs: list[Mapping[Any, Collection[str]]] = [other.scopes, other._by_role]
        return all(
            ANY in own.get(key, ()) or set(values) <= set(own.get(key, ()))
            for own, asked in zip(mine, theirs, strict=True)
            for key, values in asked.items()
        )

    def with_role(self, role: str) -> "Rights":
        """With that role too, wherever the actor holds a value."""

        def roles_at(variable: str, value: str) -> Iterable[str]:
            held = self.granted.get(variable)
            return roles_in(held.get(value, ())) if isinstance(held, Mapping) else ()

        raised = {
            variable: {
                value: [role, *roles_at(variable, value)] for value in {*values, *self.granted.get(variable, ())}
            }
            for variable, values in self.scopes.items()
        }
        return Rights(self.permits, raised, self.actor)

    def holds(self, table: Table[Any], values: Values) -> bool:
        """Whether the row lies within the actor's scopes, whatever its roles."""
        held = 0
        for scope in table.scopes:
            if not (text := render_key(values[scope.position])):
                return False
            given = self.scopes.get(scope.variable, ())
            held += text in given or ANY in given
        return held == len(table.scopes) or (held > 0 and self.needs_any(table))

    def needs_any(self, table: Table[Any]) -> bool:
        permit = self.permits.by_table.get(table.name)
        return permit is not None and permit.needs == "any"

    def may(self, action: Action, table: Table[Any], values: Values) -> bool:
        permit = self.permits.by_table.get(table.name)
        return self.holds(table, values) and (permit is None or self.is_among(permit.roles[action], table, values))

    def may_anywhere(self, action: Action, table: Table[Any]) -> bool:
        if (permit := self.permits.by_table.get(table.name)) is None:
            return True
        by_user = action != "read" and any(role.startswith(USER_MARK) for role in permit.roles[action])
        return bool(self.listed(table, permit.roles[action])) or (by_user and self.may_anywhere("read", table))

    def is_among(self, roles: Roles, table: Table[Any], values: Values) -> bool:
        """A column that names the actor counts only in a row that the actor may read."""
        if any_listed(self.listed(table, roles), table.scopes_of(values)):
            return True
        named = (values[table.positions[role[1:]]] for role in roles if role.startswith(USER_MARK))
        return any(value is not None and render_key(value) == self.actor for value in named) and self.may(
            "read", table, values
        )

    def listed(self, table: Table[Any], roles: Roles) -> ScopeSets:
        """The values of the table's variables at which the actor has one of the roles."""
        if (table.name, roles) not in self._listed:
            found = {
                variable: self.scopes.get(variable, frozenset())
                if ANY in roles
                else frozenset().union(*(self._by_role.get((variable, role), ()) for role in roles))
                for variable in table.variables
            }
            self._listed[table.name, roles] = {variable: values for variable, values in found.items() if values}
        return self._listed[table.name, roles]

    def hidden(self, table: Table[Any], values: Values) -> list[int]:
        """The positions of the columns that the actor may not read in this row."""
        permit = self.permits.by_table.get(table.name)
        if permit is None or not permit.hidden:
            return []
        scopes = table.scopes_of(values)
        return [at for at, roles in permit.hidden.items() if not any_listed(self.listed(table, roles), scopes)]

    def sight(self, table: Table[Any]) -> Sight:
        """For all reads but subscriptions."""
        if table.name not in self._sights:
            self._sights[table.name] = self._sight(table, {} if self.needs_any(table) else self._held(table))
        return self._sights[table.name]

    def sight_within(self, table: Table[Any], effective: ScopeSets) -> Sight:
        """For a subscription. It must hold only the variables that it asks by (§3.2), unless the permit says all."""
        if not effective:
            return Sight({table.scopes[-1].variable: frozenset()})
        permit = self.permits.by_table.get(table.name)
        return self._sight(table, (self._held(table) if permit and permit.needs == "all" else {}) | effective)

    def digest(self, table: Table[Any], sight: Sight) -> bytes:
        """It goes by the columns' names, so that it outlasts a migration."""

        def of(sets: ScopeSets | None) -> dict[str, bytes] | None:
            for values in (values for values in (sets or {}).values() if values not in self._digests):
                self._digests[values] = hashlib.sha256(msgspec.msgpack.encode(sorted(values))).digest()
            return None if sets is None else {variable: self._digests[values] for variable, values in sets.items()}

        columns = {table.columns[at].name: of(listed) for at, listed in sight.columns.items()}
        return hashlib.sha256(
            msgspec.msgpack.encode([of(sight.every), of(sight.some), columns], order="sorted")
        ).digest()

    def _held(self, table: Table[Any]) -> ScopeSets:
        held = {variable: self.scopes.get(variable, frozenset()) for variable in table.variables}
        return {variable: values for variable, values in held.items() if ANY not in values}

    def _sight(self, table: Table[Any], every: ScopeSets) -> Sight:
        if (permit := self.permits.by_table.get(table.name)) is None:
            return Sight(every)
        columns = {at: self.listed(table, roles) for at, roles in permit.hidden.items()}
        return sight_of(every, self.listed(table, permit.roles["read"]), columns, table.scopes[-1].variable)

    def _known(self, variable: str, held: Any) -> Any:
        if not self.permits.by_table or not isinstance(held, Mapping):
            return held
        known = {}
        for value, given in held.items():
            for role in roles_in(given):
                if role in self.permits.roles:
                    self._by_role.setdefault((variable, role), set()).add(value)
                    known[value] = given
                else:
                    self.unknown_roles.add(role)
        return known


def no_rights() -> Rights:
    return Rights(Permits(), {})


def all_rights(variables: Iterable[str]) -> Rights:
    """The server's own: every scope, and no permit applies."""
    return Rights(Permits(), dict.fromkeys(variables, (ANY,)))
