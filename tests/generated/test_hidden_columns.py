"""Generated apps, with every column hidden that can be. GENERATED_APPS sets how many are tried."""

from contextlib import closing, suppress

from hypothesis import HealthCheck, Phase, given, settings

from durable import SchemaError
from durable.permissions.permit import Permit
from durable.protocol.jsontext import content_id
from durable.protocol.requests import ACCEPT_EXTERNAL, ACCEPT_INLINE, ACCEPT_SQLITE, PullHeader
from durable.testing import upsert
from durable.testing.in_process import InProcessServer
from generated import builder
from generated.journey import Journey, every_value, migrations
from generated.strategies import BLOBS, cases
from generated.test_generated import APPS

MARKER = "SECRET"
ACTIONS = dict.fromkeys(("read", "insert", "update", "delete"), ("high", "low"))


def hide_what_can_be(app, linked):
    """Returns the positions, by table."""
    hidden = {}
    for number, table in enumerate(app.schema.tables.values()):
        hidden[table] = []
        for at, column in enumerate(table.columns):
            with suppress(SchemaError):
                Permit(table, ACTIONS, {column.name: ["high"]}, {}, None)
                hidden[table] += [at] * ((number, column.name) not in linked)
        app.permit(table, **ACTIONS, hidden={table.columns[at].name: ["high"] for at in hidden[table]})
    return hidden


def marked(table, values, hidden):
    marks = {"string": MARKER, "bytes": MARKER.encode(), "json": f'"{MARKER}"'}
    plain = {at for at in hidden if not table.columns[at].field}
    return tuple(
        marks.get(table.columns[at].type_name, each) if at in plain else each for at, each in enumerate(values)
    )


def test_no_byte_of_a_hidden_value_leaves_and_no_write_erases_one():
    hidden_values = []

    @settings(max_examples=APPS, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    @given(cases())
    def each_app(case):
        app = builder.build(case.declarations)
        hidden = hide_what_can_be(app, {link[:2] for link in case.links})
        with closing(InProcessServer(app, [file.text for file in migrations(case)])) as server:
            hidden_values.append(try_app(case, server, hidden))

    each_app()
    assert sum(hidden_values) > APPS


def try_app(case, server, hidden):
    journey, tables, sent = Journey(case, server, None), list(hidden), []
    model, low = journey.model, {variable: {"*": "low"} for variable in server.app.schema.variables}

    def reader(pull):
        device = server.device("p", "reader", low)
        device.pull = pull
        for table in tables:
            device.subscribe(table, **every_value(table, table.scopes[0]))
        return device

    follower, writer = reader(PullHeader()), server.device("p")
    follower.sync()
    for data in BLOBS:
        writer.upload(data)
    steps = [model.write(n, marked(tables[n], values, hidden[tables[n]]), gone) for n, values, gone in case.writes]
    assert writer.push(*([operation] for operation, _ in steps)).outcomes == [outcome for _, outcome in steps]
    journey.assert_queries("p")

    server.http.event_hooks["response"].append(lambda response: sent.append(response.read()))
    masked = {
        table: {key: tuple(None if at in hidden[table] else v for at, v in enumerate(row)) for key, row in rows.items()}
        for table, rows in model.rows.items()
    }
    stored, model.rows = model.rows, masked
    for accept in (ACCEPT_INLINE, ACCEPT_EXTERNAL, ACCEPT_EXTERNAL | ACCEPT_SQLITE):
        journey.assert_synced(reader(PullHeader(limit_snapshot_rows=1, accept=accept)))
    journey.assert_synced(follower)
    journey.assert_queries("p", follower)
    for data in BLOBS:
        is_shown = any(content_id(data) in table.blobs_of(row) for table in tables for row in masked[table].values())
        assert server.http.get(f"/blobs/{content_id(data)}", headers=follower.headers).is_success == is_shown
    for table in tables:
        for row in follower.rows(table).values():
            outcomes = follower.push([upsert(table, row, 999)], [upsert(table, row)]).outcomes
            assert outcomes == ["sync.version_conflict", "applied"]
    assert [body for body in sent if MARKER.encode() in body] == []

    model.rows = stored
    journey.assert_synced(journey.following("p"))
    return sum(row[at] is not None for table in tables for row in stored[table].values() for at in hidden[table])
