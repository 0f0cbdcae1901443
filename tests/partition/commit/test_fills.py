"""Values that the server fills, and tables that only it writes."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import msgspec
import pytest
from msgspec.structs import replace

from durable import App, Delete, EpochMillis, Index, Put, Reject, Row, Schema, SchemaError, SyncError, Table
from durable.backup.api import AdminApi
from durable.backup.export import Export
from durable.backup.restore import restore
from durable.backup.verify import verify
from durable.protocol.requests import PushOperation
from support.clients import Link, lose_reply

FORGED = datetime(2000, 1, 1, tzinfo=UTC)


class Extra(msgspec.Struct):
    note: str = ""


class Invoice(Row):
    id: str
    team: str = "a"
    code: str | None = None
    total: Decimal = Decimal(0)
    status: str | None = None
    number: int | None = None
    created: datetime | None = None
    updated: EpochMillis | None = None
    author: str = ""
    editor: str = ""
    extra: Extra | None = None


invoices = Table(
    "invoices",
    Invoice,
    scopes=["team:{team}"],
    indexes=[Index("by_number", "number", unique=True), Index("by_code", "code", unique=True)],
)


@pytest.fixture
def app():
    app = App(Schema(version=1, tables=[invoices]))
    times = {"created_at": "created", "updated_at": "updated"}
    app.fill(invoices, **times, created_by="author", updated_by="editor", sequence="number", defaults={"status": "due"})
    app.rule("invoice.negative", invoices)(lambda old, new: new.total >= 0)
    return app


def put(row_id, **fields):
    return Put(invoices, Invoice(row_id, **fields))


def rows(world):
    return world.rows(invoices)


def numbers(world):
    return dict(world.sql("SELECT id, number FROM invoices"))


def now(world):
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=world.host.now())


def test_the_server_sets_them_whatever_is_pushed(app, in_process):
    world, forged = in_process(app), {"number": 7, "created": FORGED, "updated": FORGED, "author": "x", "editor": "x"}
    world.device().commit(put("a", **forged), put("b", status="paid"))
    made = Invoice("a", "a", None, Decimal(0), "due", 1, now(world), now(world), "alice", "alice")
    assert rows(world) == {"a": made, "b": replace(made, id="b", status="paid", number=2)}
    for commit in ([put("a", **forged)], [Delete(invoices, "a"), put("a", **forged)]):
        world.host.advance(5000)
        world.device("bob").commit(*commit)
        assert rows(world)["a"] == replace(made, status=None, updated=now(world), editor="bob")


def test_numbers_have_no_gaps_and_are_never_used_twice(app, in_process):
    world = in_process(app)
    device, bad = world.device(), put("bad", total=Decimal(-1))
    assert device.push([put("a")], [put("x"), bad], [put("b"), put("a")]).outcomes[1] == "invoice.negative"
    for mode, row_id in (("before", "c"), ("after", "d")):
        world.inject(mode, match="INSERT INTO _sync_results")
        with pytest.raises(SyncError):
            device.commit(put(row_id), commit_id=row_id)
        assert device.commit(put(row_id), commit_id=row_id) in ("applied", "cached")
    device.commit(Delete(invoices, "d"))
    world.restart()
    device.commit(put("e"))
    assert numbers(world) == {"a": 1, "b": 2, "c": 3, "e": 5}
    other = super(type(world), world).device("another tenant")
    other.commit(put("first"))
    assert numbers(world)["first"] == 1


def test_numbers_go_on_after_a_restore_and_after_rows_from_before(app, in_process, tmp_path):
    source, target, path = in_process(app), in_process(app), tmp_path / "backup"
    source.device().push([put("a"), put("b")], [Delete(invoices, "b")])
    source.sql("UPDATE invoices SET created = 'as older code took it'")
    Export(AdminApi(source.http, ""), "tenant", lambda *_: None).write(path)
    api = AdminApi(target.http, "")
    with path.open("rb") as file:
        restore(api, "tenant", path, file, verify(path, file, api.schema(), None), None, lambda *_: None)
    target.device().commit(put("c"))
    target.sql("UPDATE invoices SET number = 100 WHERE id = 'a'")
    target.device().commit(put("d"))
    assert numbers(target) == {"a": 100, "c": 3, "d": 101}


def test_without_the_upgrade_a_numbered_insert_waits_and_the_rest_works(app, in_process, tmp_path):
    world = in_process(app)
    device = world.device()
    device.commit(put("a"))
    world.sql("DROP TABLE _sync_sequences")
    with pytest.raises(SyncError, match="send it again"):
        device.commit(put("b"))
    (failure,) = AdminApi(world.http, "").pages("failures", partition="tenant")
    assert "durable migrate new" in failure["cause"]
    assert device.commit(put("a", code="edited")) == "applied"
    assert Export(AdminApi(world.http, ""), "tenant", lambda *_: None).write(tmp_path / "backup") == 2


def test_before_write_comes_before_rules_and_unique_checks_and_runs_once(app, in_process):
    calls = []

    @app.before_write(invoices)
    async def tidy(op):
        calls.append(op.row_id)
        return replace(op.row, code=op.row.code and op.row.code.upper(), total=abs(op.row.total), number=99)

    app.before_write(invoices)(lambda op: replace(op.row, code=op.row.code or f"INV-{op.row.number}"))
    link = Link(world := in_process(app))
    with link.client(retries=1) as client:
        client.subscribe(invoices, team="a")
        client.sync()
        client.commit([put("a", total=Decimal("-1.50"))])
        link.once(lose_reply)
        client.sync()
        row = client.get(invoices, "a")
        assert (row.code, str(row.total), row.number, calls) == ("INV-1", "1.50", 1, ["a"])
    assert world.device().commit(put("b", code="inv-1")) == "sync.constraint_violation"
    assert world.device("eve", {"team": ["b"]}).commit(put("c")) == "sync.forbidden"
    assert calls == ["a", "b"]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda row: None, "sync.constraint_violation"),
        (lambda row: replace(row, id="other"), "sync.constraint_violation"),
        (lambda row: replace(row, total=Decimal("NaN")), "sync.invalid_request"),
        (lambda row: replace(row, team="b"), "sync.forbidden"),
        (lambda row: (_ for _ in ()).throw(Reject("invoice.no")), "invoice.no"),
    ],
)
def test_what_before_write_returns_is_checked(app, in_process, change, code):
    app.before_write(invoices)(lambda op: change(op.row))
    world = in_process(app)
    assert (world.device("bob", {"team": ["a"]}).commit(put("a")), numbers(world)) == (code, {})


def test_a_document_that_a_hook_leaves_alone_keeps_its_bytes(app, in_process):
    @app.before_write(invoices)
    def mark(op):
        if op.row_id == "changed":
            op.row.extra.note = "in place"
        return op.row

    world, text = in_process(app), '{"newer": 1}'
    for row_id in ("changed", "kept"):
        payload = invoices.codec.encode([*invoices.to_values(Invoice(row_id))[:-1], text])
        world.device().commit(PushOperation("invoices", row_id, "upsert", None, payload))
    assert world.sql("SELECT extra FROM invoices") == [('{"note":"in place"}',), (text,)]


def test_only_the_server_writes_such_a_table_and_an_unchanged_row_stays(app, in_process):
    app.server_only(invoices)
    issue = [put("a", status="due")]
    app.command("issue", msgspec.Struct, authorize=lambda caller, params: True)(lambda command, params: issue)
    world = in_process(app)
    device = world.device()
    assert device.command("issue")["commitSeq"] == 1
    world.host.advance(5000)
    assert "commitSeq" not in device.command("issue")
    assert device.push([put("a")], [put("b")], [Delete(invoices, "a")]).outcomes == ["sync.forbidden"] * 3


def test_the_author_can_be_the_scope(in_process):
    notes = Table("notes", msgspec.defstruct("Note", [("id", str), ("owner", str)], bases=(Row,)), scopes=["u:{owner}"])
    app = App(Schema(version=1, tables=[notes]))
    app.fill(notes, created_by="owner")
    world = in_process(app)
    assert world.device("bob", {"owner": ["bob"]}).commit(Put(notes, notes.row("n", ""))) == "applied"
    assert world.sql("SELECT owner FROM notes") == [("bob",)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"created_at": "author"}, "needs a datetime"),
        ({"created_by": "id"}, "in the primary key"),
        ({"updated_by": "team"}, "cannot be a scope"),
        ({"created_by": "author", "updated_by": "author"}, "twice"),
        ({"sequence": "absent"}, "no column"),
        ({"defaults": {"total": Decimal(1)}}, "must be nullable"),
        ({"defaults": {"status": 1}}, "the default of status"),
    ],
)
def test_a_wrong_fill_is_refused(options, message):
    with pytest.raises(SchemaError, match=message):
        App(Schema(version=1, tables=[invoices])).fill(invoices, **options)
