"""What is done with each generated app, on any server, and what must come of it."""

import math
import re
import sys
from collections import Counter
from fractions import Fraction
from pathlib import Path

import httpx
from msgspec.structs import replace

from durable import Schema
from durable.backup import restore
from durable.backup.api import AdminApi
from durable.backup.export import Export
from durable.backup.verify import verify
from durable.client import Client
from durable.migrate.migrations import compose
from durable.migrate.plan import Plan
from durable.migrate.survey import replay
from durable.project.migration_folder import MigrationFolder
from durable.protocol.jsontext import content_id
from durable.protocol.requests import ACCEPT_EXTERNAL, ACCEPT_INLINE, ACCEPT_SQLITE, PullHeader
from durable.schema.columns import render_key
from durable.testing import delete, upsert
from generated.builder import is_queried, quoted
from generated.strategies import BLOBS, FORBIDDEN_LENGTH, KEYS, WORD
from support.admin import ADMIN_SECRET
from support.servers import references
from support.sizes import measured_size


def migrations(case):
    """The bare tables, and then their indexes, checks and search. Afterwards nothing is left to plan."""
    bare = [replace(shape, indexes=(), checks={}, search=()) for shape in case.shapes]
    files = []
    for shapes in (bare, case.shapes):
        schema = Schema(version=1, tables=[shape.table() for shape in shapes])
        plan = Plan(replay(files), schema)
        assert plan.problems == []
        files.append(compose(MigrationFolder(Path("no such folder")), f"step {len(files)}", plan))
    found = replay(files)
    assert (Plan(found, schema).changes, list(found.drift(schema.tables.values()))) == ([], [])
    return files


class Model:
    """The rows that the server should hold."""

    def __init__(self, schema, case):
        self.links = {number: rest for number, *rest in case.links}
        self.sequences = dict(case.sequences)
        self.numbers = Counter()
        self.tables = list(schema.tables.values())
        self.rows = {table: {} for table in self.tables}

    def write(self, number, values, is_delete):
        """The operation, and its outcome."""
        table = self.tables[number]
        row, rows = table.to_row(values), self.rows[table]
        row_id = table.row_id(row)
        if is_delete:
            self._delete(number, row_id)
            return delete(table, row_id), "applied"
        final = list(values)
        for at, old in enumerate(rows.get(row_id, ())):
            if at in (scope.position for scope in table.scopes) or (at in table.crdt_positions and final[at] is None):
                final[at] = old
        if number in self.sequences:
            at = table.positions[self.sequences[number]]
            final[at] = rows[row_id][at] if row_id in rows else self.numbers[number] + 1
        outcome = self._verdict(table, row_id, final)
        parent = final[table.positions[self.links[number][0]]] if number in self.links else None
        if outcome == "applied" and parent is not None and render_key(parent) not in (row_id, *rows):
            outcome = "link"
        if outcome == "applied":
            self.numbers[number] += row_id not in rows
            rows[row_id] = tuple(final)
        return upsert(table, row), outcome

    def _delete(self, number, row_id):
        table = self.tables[number]
        if self.rows[table].pop(row_id, None) and number in self.links:
            at, rows = table.positions[self.links[number][0]], self.rows[table]
            for child in [key for key, row in rows.items() if row[at] is not None and render_key(row[at]) == row_id]:
                if self.links[number][1] == "cascade":
                    self._delete(number, child)
                else:
                    rows[child] = (*rows[child][:at], None, *rows[child][at + 1 :])

    def _verdict(self, table, row_id, values):
        for check in table.checks:
            value = values[int(check.name.partition(".")[2])]
            if value is not None and len(str(value)) == FORBIDDEN_LENGTH:
                return check.name
        for index in (index for index in table.indexes.values() if index.unique):
            key, *others = (
                [_value(table, each, table.positions[name]) for name in index.columns]
                for each in (values, *(row for other, row in self.rows[table].items() if other != row_id))
            )
            if None not in key and key in others:
                return "sync.constraint_violation"
        return "applied"

    def matches(self, rows_of):
        assert {table: sorted(map(repr, map(_comparable, rows_of(table)))) for table in self.tables} == {
            table: sorted(map(repr, map(_comparable, rows.values()))) for table, rows in self.rows.items()
        }


def _value(table, values, at):
    return Fraction(values[at]) if values[at] is not None and table.columns[at].mapped == "decimal" else values[at]


def _comparable(values):
    """Types count, but D1 keeps no sign of a zero."""
    return [value + 0.0 if isinstance(value, float) else value for value in values]


def _as_queried(table, values):
    finite = (math.copysign(sys.float_info.max, v) if v in (math.inf, -math.inf) else v for v in values)
    return dict(zip(list(table.positions)[: len(table.row.__struct_fields__)], finite, strict=False))


def every_value(table, scope):
    values = ["all"] if table.tenant_wide else KEYS[table.columns[scope.position].type_name]
    return {scope.variable: list(map(render_key, values))}


class Journey:
    """Takes a server, on workerd or in process."""

    def __init__(self, case, server, folder):
        self.case, self.server, self.folder = case, server, folder
        self.model = Model(server.app.schema, case)
        self.api = AdminApi(server.http, ADMIN_SECRET)
        self.kinds = set()
        """Of the segments that were downloaded."""

    def run(self):
        follower, writer = self.following("first"), self.server.device("first")
        follower.sync()
        for data in BLOBS:
            writer.upload(data)
        steps = [self.model.write(*write) for write in self.case.writes]
        for part in (steps[: len(steps) // 2], steps[len(steps) // 2 :]):
            assert writer.push(*([operation] for operation, _ in part)).outcomes == [outcome for _, outcome in part]
        self.assert_synced(follower)
        self.assert_served("first")
        self.assert_size("first")
        for _ in range(2):
            self.server.advance_clock(2 * 86_400, "first")
        self.assert_blobs("first")
        self.copy("first", "second")
        self.copy("second", "first")
        for partition in ("second", "first"):
            self.assert_synced(self.following(partition))
            self.assert_queries(partition)
            self.assert_blobs(partition)
            self.server.advance_clock(1, partition)
            self.assert_size(partition)
            assert restore.delete(self.api, partition, _no_progress) == []
        tables = self.server.sql(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND instr(sql, '_sync_partition')"
        )
        searched = ({"name": f"_sync_search:{table.name}"} for table in self.model.tables if table.search)
        assert [
            each for each in (*tables, *searched) if self.server.sql(f"SELECT 1 FROM main.{quoted(each['name'])}")
        ] == []

    def following(self, partition, which=0, pull=None):
        device = self.server.device(partition)
        device.pull = pull or device.pull
        for table in self.model.tables:
            device.subscribe(table, **every_value(table, table.scopes[which]))
        return device

    def assert_synced(self, device):
        while not (reply := device.sync_once()).is_idle:
            self.kinds |= {frame.media_type for frame in references(reply)}
        self.model.matches(lambda table: map(table.to_values, device.rows(table).values()))

    def assert_served(self, partition):
        rows = ACCEPT_INLINE | ACCEPT_EXTERNAL
        self.assert_synced(self.following(partition, -1, PullHeader(limit_snapshot_rows=2, accept=rows)))
        self.assert_synced(self.following(partition, 0, PullHeader(limit_snapshot_rows=1, accept=rows | ACCEPT_SQLITE)))
        self.assert_queries(partition)
        self.assert_blobs(partition)
        headers, forward = self.server.device(partition).headers, self.server.http

        def relay(request):
            answer = forward.request(request.method, request.url.path, content=request.read(), headers=request.headers)
            return httpx.Response(answer.status_code, content=answer.content)

        http = httpx.Client(transport=httpx.MockTransport(relay), headers=headers)
        with Client("http://relay", self.server.app.schema, ":memory:", http=http, retries=0) as client:
            for table in self.model.tables:
                client.subscribe(table, **every_value(table, table.scopes[0]))
            client.sync()
            self.model.matches(lambda table: map(table.to_values, client.rows(table)))

    def assert_size(self, partition):
        assert self.api.status(partition)["bytes"] == measured_size(self.server.app.schema, partition, self.server.sql)

    def assert_queries(self, partition, device=None):
        device = device or self.server.device(partition)
        for number, table in enumerate(self.model.tables):
            rows = list(self.model.rows[table].values())
            asked = []
            if not is_queried(table):
                continue
            for at in range(0 if table.payload_only or not rows else min(3, len(table.columns))):
                if (wanted := rows[0][at]) not in (math.inf, -math.inf):
                    asked.append(
                        (
                            f"query {number} {at}",
                            {"wanted": wanted},
                            [row for row in rows if _value(table, row, at) == _value(table, rows[0], at)],
                        )
                    )
            if table.search:
                texts = ([row[table.positions[name]] or "" for name in table.search] for row in rows)
                hits = [
                    row
                    for row, own in zip(rows, texts, strict=True)
                    if WORD in re.findall(r"\w+", " ".join(own).lower())
                ]
                asked.append((f"search {number}", {"text": WORD}, hits))
            for name, params, expected in asked:
                found = device.query(name, **params)
                assert len(found) == len(expected) and all(_as_queried(table, row) in found for row in expected)

    def assert_blobs(self, partition):
        """Also for an actor that holds just one row's scopes."""
        named = {}
        for table, rows in self.model.rows.items():
            for values in rows.values():
                named |= dict.fromkeys(table.blobs_of(values), table.scopes_of(values))
        for data in BLOBS:
            path, scopes = f"/blobs/{content_id(data)}", named.get(content_id(data))
            for held in (None, {variable: [value] for variable, value in (scopes or {}).items()}):
                response = self.server.http.get(path, headers=self.server.device(partition, scopes=held).headers)
                assert response.content == data if scopes else response.status_code in (403, 404)

    def copy(self, source, target):
        path = self.folder / "backup"
        Export(self.api, source, _no_progress).write(path)
        with path.open("rb") as file:
            verified = verify(path, file, self.api.schema(), None)
            restore.restore(self.api, target, path, file, verified, None, _no_progress)


def _no_progress(*_):
    pass
