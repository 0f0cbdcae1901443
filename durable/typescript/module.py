"""The module's text: the schema, rows, operations and rejection codes."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from durable.app import App, hooks_of
from durable.app.registry import CommandHook, QueryHook
from durable.protocol.errors import QUOTA_EXCEEDED
from durable.schema.columns import Column, columns_of
from durable.schema.table import EVERYONE, Table
from durable.typescript.types import Types, conversion, literal, record, union

HEADER = "// Written by `durable generate`. Change the app, and run that again."
_KIT_CODES = (
    *("sync.version_conflict", "sync.row_missing", "sync.forbidden", "sync.constraint_violation"),
    *("sync.invalid_request", "sync.unknown_table", "sync.crdt_merge_failed", "blob.not_found", QUOTA_EXCEEDED),
)
_TAKEN = {
    *(
        "Array",
        "BigInt",
        "Date",
        "Error",
        "JSON",
        "Map",
        "Object",
        "Omit",
        "Partial",
        "Promise",
        "Record",
        "Uint8Array",
    ),
    *("Columns", "CommandOutcome", "Conversion", "Mutation", "OperationError", "Query", "RejectionCode", "Remote"),
    *("Snapshot", "Table", "Tagged", "Transport", "Values", "Watching"),
}


def module_of(app: App, sources: Iterable[Path]) -> str:
    """`sources` are the app's Python files, in which each `Reject` with a plain code is found."""
    types, hooks = Types(_TAKEN), hooks_of(app)
    tables = [_table(types, table) for table in app.schema.tables.values()]
    operations = hooks.operations.items()
    queries = [_query(types, name, hook) for name, hook in operations if isinstance(hook, QueryHook)]
    commands = [_command(types, name, hook) for name, hook in operations if isinstance(hook, CommandHook)]
    codes = sorted({*_KIT_CODES, *hooks.codes, *(code for path in sources for code in _rejected_in(path))})
    schema = {"version": app.schema.version, "tables": list(map(_described, app.schema.tables.values()))}
    blocks = [
        HEADER,
        Path(__file__).with_name("runtime.ts.txt").read_text("utf-8").strip(),
        f"/** For Syncular's client. */\nexport const schema = {msgspec.json.format(literal(schema))} as const;",
        *types.declarations,
        f"export type RejectionCode ={''.join(f'{chr(10)}  | {literal(code)}' for code in codes)};",
        f"export const tables = {{\n{''.join(tables)}}};",
        f"/** For `query` and `watch`. */\nexport const queries = {{\n{''.join(queries)}}};",
        "/** Takes the client's id, and Syncular's `httpRemoteOperationTransport`. */\n"
        "export function commands(clientId: string, transport: Transport) {\n"
        f"  return {{\n{''.join(commands)}  }};\n}}",
    ]
    return "\n\n".join(blocks) + "\n"


def _described(table: Table[Any]) -> dict[str, object]:
    def column(each: Column) -> dict[str, object]:
        about = {"crdtType": each.merger} if each.merger else {}
        sealed = {"encrypted": True, "declaredType": each.encrypted} if each.encrypted else {}
        return {"name": each.name, "type": each.type, "nullable": each.nullable, **about, **sealed}

    indexes = [{"name": each.name, "columns": each.columns, "unique": each.unique} for each in table.indexes.values()]
    return {
        "name": table.name,
        "columns": list(map(column, table.columns)),
        "primaryKey": table.primary_key,
        "scopes": [{"pattern": scope.pattern, "column": scope.column} for scope in table.scopes],
        **({"indexes": indexes} if indexes else {}),
    }


def _table(types: Types, table: Table[Any]) -> str:
    fields = msgspec.structs.fields(table.row)
    declared, kinds = table.columns[: len(fields)], {each.name: types.of_column(each) for each in table.columns}
    defaults = dict(pair for pair in map(_default, declared, fields) if pair)
    defaults |= {each.name: EVERYONE for each in table.columns[len(fields) :] if each.name != table.primary_key}
    row, new = types.name(f"{table.name} row"), types.name(f"new {table.name} row")
    given = [(each.name, kinds[each.name], each.name not in defaults and not each.nullable) for each in declared]
    types.declarations.append(f"export type {row} = {record([(name, kind, True) for name, kind in kinds.items()])};")
    types.declarations.append(f"export type {new} = {record(given)};")
    parts = [table.columns[at].name for at in table.key_parts]
    key = f"[{', '.join(kinds[name] for name in parts or [table.primary_key])}]"
    about = table.name, table.primary_key, parts, _conversions(table.columns), list(defaults.items())
    fixed = union(list(map(literal, [table.primary_key, *parts, *(scope.column for scope in table.scopes)])))
    if table.columns[table.key_position].type != "string":
        new = "never"  # Syncular's client writes only rows whose key is text.
    return f"  [{literal(table.name)}]: table<{row}, {new}, {key}, {fixed}>({', '.join(map(literal, about))}),\n"


def _default(column: Column, field: msgspec.structs.FieldInfo) -> tuple[str, object] | None:
    """As the wire has it. None for one that is not always the same, or that JSON cannot hold."""
    if field.required:
        return None
    has_factory = field.default is msgspec.NODEFAULT
    if has_factory and column.mapped in ("datetime", "epoch_millis", "date"):
        return None
    with suppress(ValueError):
        first, second = (column.stored(field.default_factory() if has_factory else field.default) for _ in range(2))
        if first == second and not isinstance(first, bytes):
            return column.name, first
    return None


def _conversions(columns: Iterable[Column]) -> list[tuple[str, str | None]]:
    return [(each.name, conversion(each)) for each in columns]


def _row(types: Types, row: type[msgspec.Struct]) -> tuple[str, str]:
    """Its type, and its conversions."""
    columns = columns_of(row)
    return record([(each.name, types.of_column(each), True) for each in columns], "  "), literal(_conversions(columns))


def _query(types: Types, name: str, hook: QueryHook) -> str:
    row, conversions = _row(types, hook.query.row)
    return f"  [{literal(name)}]: described<{types.of(hook.query.params)}, {row}>({literal(name)}, {conversions}),\n"


def _command(types: Types, name: str, hook: CommandHook) -> str:
    result, conversions = "undefined", "null"
    if (returns := hook.result) and returns.row:
        result, conversions = _row(types, returns.row)
        result += "[]" * returns.is_list + " | null" * returns.is_nullable
    elif returns:
        result = types.of(returns.annotation)
    given = f"clientId, transport, {literal(name)}, {conversions}"
    return f"    [{literal(name)}]: command<{types.of(hook.params)}, {result}>({given}),\n"


def _rejected_in(path: Path) -> Iterator[str]:
    with suppress(SyntaxError):  # The app has loaded, so such a file is no part of it.
        for call in (node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Call)):
            if ast.unparse(call.func).rpartition(".")[2] == "Reject":
                given = [*call.args[:1], *(each.value for each in call.keywords if each.arg == "code")]
                yield from (
                    each.value for each in given if isinstance(each, ast.Constant) and isinstance(each.value, str)
                )
