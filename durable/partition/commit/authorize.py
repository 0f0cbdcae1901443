"""Within step 3: whether the actor may make a write, and which of its columns count."""

from collections.abc import Set
from typing import Any, NoReturn

import msgspec

from durable.app.registry import Registry
from durable.app.writes import Write
from durable.partition.commit.queued import Push
from durable.permissions.permit import Action
from durable.permissions.rights import no_rights
from durable.permissions.sight import any_listed
from durable.protocol.bases import unpack_changed
from durable.protocol.details import encode_details, is_field_path
from durable.protocol.rows import Values
from durable.protocol.verdict import Verdict
from durable.schema.equality import is_same
from durable.schema.table import Table
from durable.storage.rows import StoredRow


class Forbidden(Exception):
    """Ends the staging of a commit. Nothing in it comes from a row."""

    def __init__(self, message: str, details: str | None = None) -> None:
        super().__init__(message)
        self.details = details


class Authorization:
    """For one commit. Its methods raise Forbidden."""

    def __init__(self, hooks: Registry, push: Push) -> None:
        self._hooks = hooks
        self._rights = push.rights or no_rights()
        self._caller = push.caller or self._rights
        self._permits = self._rights.permits.by_table
        self._shown = push.shown
        self._version = push.schema_version
        self._has_hidden_values = False

    def check_scopes(self, table: Table[Any], values: Values) -> None:
        if not self._rights.holds(table, values):
            hint = ", or held under a role that no permit names" if self._rights.unknown_roles else ""
            raise Forbidden(f"the row is outside the actor's scopes{hint}")

    def check(self, action: Action, table: Table[Any], values: Values) -> None:
        self.check_scopes(table, values)
        if (permit := self._permits.get(table.name)) and not self._rights.is_among(permit.roles[action], table, values):
            raise Forbidden(f"no role of the actor may {action} this row")

    def check_absent_delete(self, table: Table[Any]) -> None:
        if not self._rights.may_anywhere("delete", table):
            raise Forbidden("no role of the actor may delete this row")

    def check_change(self, table: Table[Any], old: StoredRow | None, new: StoredRow | None) -> None:
        """For every write, also one that follows from another. A move may not bring a hidden value into view."""
        if (
            old
            and new
            and self._permits
            and set(self._rights.hidden(table, old.values)) - set(self._rights.hidden(table, new.values))
        ):
            raise Forbidden("the move would show the actor a column that is hidden from it")

    def note_row(self, table: Table[Any], values: Values) -> None:
        """Hooks are about to see it."""
        self._has_hidden_values = self._has_hidden_values or bool(self._caller.hidden(table, values))

    def guards_columns(self, table: Table[Any]) -> bool:
        permit = self._permits.get(table.name)
        return permit is not None and bool(permit.hidden or permit.read_only or table.name in self._shown)

    def reads(self, table: Table[Any], values: Values) -> bool:
        return self._rights.may("read", table, values)

    def reads_as_much(self, table: Table[Any], stored: Values, earlier: Values) -> bool:
        """Whether the actor may read of the row's earlier version all that it may of the stored one."""
        hidden = self._rights.hidden
        return self.reads(table, earlier) and set(hidden(table, earlier)) <= set(hidden(table, stored))

    def updated(self, write: Write, stored: StoredRow, values: Values) -> Values:
        """With the stored value in each column that the actor cannot write, or whose value its client has not had."""
        if not self.guards_columns(write.table):
            return values
        values = _taking(values, stored.values, self.unseen(write, stored, values))
        changed, is_exact = self._changed(write.table, stored.values, values), write.base_version == stored.version
        if write.table.name in self._hooks.filled_tables and not write.by_server:
            # The server may have filled a column while its client's next edit still had the placeholder.
            blanks = self._permits[write.table.name].blanks
            changed -= {at for at in self._locked(write.table, stored.values) if values[at] in blanks[at]}
        return _taking(values, stored.values, self.locked(write, stored, changed, is_exact=is_exact))

    def unseen(self, write: Write, stored: StoredRow, values: Values) -> list[int]:
        if not self.guards_columns(write.table):
            return []
        return [
            *self._rights.hidden(write.table, stored.values),
            *(at for at in self._unsent(write) if values[at] is None),
        ]

    def locked(self, write: Write, stored: StoredRow, changed: Set[int], *, is_exact: bool) -> list[int]:
        """The columns that are read-only to the actor. `is_exact` says whether the client itself has `changed` those.

        A client sends whole rows, so one that differs may just be out of date. It is refused only where that is ruled
        out, or where no other edit would be lost with it.
        """
        table, locked = write.table, self._locked(write.table, stored.values)
        changed = changed - {at for at in locked if stored.values[at] is not None and _is_opaque(table, at)}
        edited = [at for at in locked if at in changed]
        if edited and (write.by_server or is_exact or changed <= set(locked)):
            self._refuse_column(table, edited[0])
        return locked

    def inserted(self, write: Write, placed: Values, replaced: StoredRow | None, values: Values) -> Values:
        """`placed` has the new row's scopes. `replaced` is a row of that id which the same commit has deleted."""
        table, permit = write.table, self._permits[write.table.name]
        hidden = self._rights.hidden(table, placed)
        if replaced and table.scopes_of(replaced.values) == table.scopes_of(placed):
            hidden += (at for at in self._unsent(write) if values[at] is None)
        values = _taking(values, replaced.values if replaced else (None,) * len(values), hidden)
        for at in set(self._locked(table, placed)) - set(hidden) - self._filled(table):
            given = [replaced.values[at]] if replaced else permit.blanks[at]
            if all(at in self._changed(table, (*values[:at], each, *values[at + 1 :]), values) for each in given):
                self._refuse_column(table, at)
        return _taking(values, replaced.values, self._locked(table, placed)) if replaced else values

    def told(self, verdict: Verdict) -> Verdict:
        """The app's hooks see hidden values. So the free text of their rejections stays from who may not."""
        if not self._has_hidden_values or (verdict.code or "").startswith("sync."):
            return verdict
        hints = msgspec.json.decode(verdict.details or "{}")
        hints.pop("references", None)
        return msgspec.structs.replace(verdict, message=verdict.code, details=encode_details(hints) if hints else None)

    def _unsent(self, write: Write) -> list[int]:
        """The columns that the client's copy may have lacked, under another role or the row's former scopes."""
        if write.by_server:
            return []
        table, pushed = write.table, write.layout.widen(write.values or ())
        shown, scopes = self._shown.get(table.name, {}), table.scopes_of(pushed)
        earlier = {name for name, listed in shown.items() if not any_listed(listed, scopes)}
        changed = unpack_changed(write.base.changed) if write.base and write.base.changed is not None else None
        if changed is not None:
            hidden = self._permits[table.name].hidden
            earlier |= {
                table.columns[at].name for at in hidden if table.columns[at].name_at(self._version) not in changed
            }
        names = ({column.name, *dict(column.renamed).values()} for column in table.columns if earlier)
        return [*self._rights.hidden(table, pushed), *(at for at, each in enumerate(names) if each & earlier)]

    def _locked(self, table: Table[Any], values: Values) -> list[int]:
        read_only = permit.read_only if (permit := self._permits.get(table.name)) else {}
        return [at for at, roles in read_only.items() if not self._rights.is_among(roles, table, values)]

    def _filled(self, table: Table[Any]) -> set[int]:
        fill = self._hooks.fills.get(table.name)
        return set(fill.roles) if fill else set()

    def _changed(self, table: Table[Any], old: Values, new: Values) -> set[int]:
        """By value, and apart from the columns that the server fills anyway."""
        return {at for at, column in enumerate(table.columns) if not is_same(column, old[at], new[at])} - self._filled(
            table
        )

    def _refuse_column(self, table: Table[Any], at: int) -> NoReturn:
        name = table.columns[at].name
        hints = {"reason": "read_only", **({"fieldPaths": [name]} if is_field_path(name) else {})}
        raise Forbidden(f"no role of the actor may write {table.name}.{name}", encode_details(hints))


def _is_opaque(table: Table[Any], at: int) -> bool:
    """Such a value differs with every push."""
    return bool(table.columns[at].encrypted) or at in table.crdt_positions


def _taking(values: Values, source: Values, positions: list[int]) -> Values:
    return tuple([source[at] if at in positions else each for at, each in enumerate(values)]) if positions else values
