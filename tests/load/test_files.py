"""Loading CSV and JSON Lines as their users save them, and writing them out."""

import csv
import io
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Literal
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from durable import App, Delete, EpochMillis, Index, Int64, Json, Put, Reject, Row, Schema, Table
from durable.backup.api import AdminApi
from durable.load import dump
from durable.load.cells import Spelling
from durable.load.sending import Sender
from durable.load.spool import Spool
from durable.load.table_file import TableFile
from durable.project.errors import ProjectError


class Item(Row):
    id: str
    name: str
    unit_price: Decimal | None = None
    count: int = 1
    in_stock: bool = True
    status: Literal["new", "used"] = "new"
    bought: date | None = None
    seen: datetime | None = None
    note: str | None = None
    parent: str | None = None
    number: int | None = None


class Rare(Row):
    id: int
    text: str
    optional: str | None
    real: float | None
    big: Int64 | None
    moment: EpochMillis | None
    data: bytes | None
    raw: Json | None
    tags: list[str]


items = Table(
    "items", Item, tenant_wide=True, indexes=[Index("by_parent", "parent"), Index("by_number", "number", unique=True)]
)
rare = Table("rare", Rare, tenant_wide=True)

CLEAN = (
    "id,name,unit_price,count,in_stock,status,bought,seen\n"
    'a,"Café, 1; 2",1234.50,1200,true,used,2026-01-31,2026-01-31T13:04:00Z\n'
    "b,Nut,0.5,2,false,new,,\n"
)
ROWS = {
    "a": Item(
        "a",
        "Café, 1; 2",
        Decimal("1234.50"),
        1200,
        True,
        "used",
        date(2026, 1, 31),
        datetime(2026, 1, 31, 13, 4, tzinfo=UTC),
        number=1,
    ),
    "b": Item("b", "Nut", Decimal("0.5"), 2, False, number=2),
}


class Shop:
    def __init__(self, in_process, folder):
        self.app = app = App(Schema(version=1, tables=[items, rare]))
        app.reference("item.parent", items, "parent", items)
        app.fill(items, sequence="number")
        app.server_only(items)
        app.rule("item.negative", items, fields=["count"])(lambda old, new: new.count >= 0)

        @app.validate_commit
        def unblamed(commit):
            if any(op.row.name == "banned" for op in commit.upserts(items)):
                raise Reject("item.banned")

        self.world, self.path = in_process(app), folder / "file"
        self.api = AdminApi(self.world.http, "")

    def load(self, text, table=items, *, is_csv=True, update=False, trial=False, **options):
        self.path.write_bytes(text if isinstance(text, bytes) else text.encode())
        self.refused = []

        def refuse(place, error):
            self.refused.append(f"{place}, {error.column}: {error}")

        with closing(Spool(self.app)) as spool:
            TableFile(self.path, is_csv, updates=update, **options).read(
                self.app, table, "tenant", spool, refuse, lambda _: None
            )
            sender = Sender(self.api, self.app, "server", refuse, lambda _: None, update, trial)
            sender.send(() if self.refused else spool.batches())
        return +sender.counts

    def dump(self, table, is_csv):
        text, rows = io.StringIO(newline=""), dump.stored_rows(self.api, "tenant", table, lambda _: None)
        dump.write_csv(text, table, rows, ",") if is_csv else dump.write_json_lines(text, table, rows)
        return text.getvalue()

    def rows(self, table=items):
        return self.world.rows(table)


@pytest.fixture
def shop(in_process, tmp_path):
    return Shop(in_process, tmp_path)


def respelled(*pairs, separator=","):
    text = io.StringIO()
    rows = ([dict(pairs).get(cell, cell) for cell in row] for row in csv.reader(io.StringIO(CLEAN)))
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue()


SEEN = "2026-01-31T13:04:00Z"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        *((text, {}) for text in (CLEAN, "\ufeff" + CLEAN, CLEAN.replace("\n", "\r"), CLEAN.rstrip())),
        *((respelled(separator=separator), {}) for separator in ",;\t|"),
        (
            "sep=;\r\n"
            + respelled(("1234.50", "1.234,50"), ("0.5", "0,5"), ("2026-01-31", "31.01.2026"), separator=";"),
            {},
        ),
        ("Stock list,,,\n\nExported,2026-02-01\n" + CLEAN.replace("\nb", "\n,,,,,,,\n\n \nb") + ",,,,,,,\n", {}),
        (CLEAN.replace("\n", ",,\n"), {}),
        (
            respelled(
                ("id", "ID"), ("unit_price", " Unit Price "), ("true", "TRUE"), ("false", "No"), ("used", "Used ")
            ),
            {},
        ),
        (CLEAN.replace(",", ", ").replace("Café,  ", "Café, "), {}),
        (respelled(("1234.50", "1.23450E+03"), ("1200", "1.200E+03")), {}),
        (respelled(("1234.50", "1,234.50"), ("1200", "1\u202f200"), ("2", " 2.0")), {}),
        *((respelled(("2026-01-31", day)), {}) for day in ("1/31/2026", "31/1/2026", "2026/01/31", "31-Jan-2026")),
        (respelled(("2026-01-31", "January 31, 2026"), (SEEN, "1/31/2026 2:04\u202fPM +0100")), {}),
        (respelled(("2026-01-31", "2026-01-31 00:00:00")), {}),
        (respelled((SEEN, "2026-01-31 14:04")), {"spelling": Spelling(timezone=ZoneInfo("Europe/Berlin"))}),
        (respelled(("2026-01-31", "31/01/26")), {"spelling": Spelling(date_format="%d/%m/%y")}),
        (respelled(("1200", "1,200")), {"spelling": Spelling(decimal_mark=".")}),
        *((CLEAN.encode(name), {"encoding": name}) for name in ("cp1252", "utf-16")),
        (CLEAN.replace("\n", ",x\n"), {"skip_unknown": True}),
    ],
)
def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_rows(shop, text, options):
    assert (shop.load(text, **options), shop.refused) == ({"added": 2}, [])
    assert shop.rows() == ROWS and str(shop.rows()["a"].unit_price) == "1234.50"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (respelled(("2026-01-31", "1/2/2026")), "line 2, bought: '1/2/2026': the day or the month may come first"),
        *((respelled(("2026-01-31", day)), "it is no date") for day in ("2026-02-30", "31/01/26", "46053")),
        (respelled((SEEN, "2026-01-31 13:04")), "line 2, seen: '2026-01-31 13:04': the time has no offset"),
        (respelled(("1200", "1,200")), "line 2, count: '1,200': its ',' may be a decimal mark"),
        (respelled(("1200", "1.000")), "line 2, count: '1.000': its '.' may be"),
        (respelled(("used", "worn")), "line 2, status: 'worn': it is none of 'new', 'used'"),
        (respelled(("0.5", "1.250"), separator=";"), "line 3, unit_price: '1.250': its '.' may be"),
        *((respelled((cell, "1.23457E+15")), "may have rounded it") for cell in ("1200", "0.5")),
        *((respelled(("0.5", cell)), "line 3, unit_price") for cell in ("$5", "NaN", "1,2,3", "#N/A")),
        (respelled(("Nut", "two\nlines")) + "c,x,,many,,,,\n", "line 5, count"),
        (CLEAN + "a,again,,,,,,\n", "line 4, id: it must be unique, and line 2 has the same"),
        (CLEAN + ",nameless,,,,,,\n", "line 4, id: it is a key"),
        (CLEAN.replace("Nut", "Nut, small"), "line 3, None: it has 9 cells, and the header 8"),
        (CLEAN + "c,cut short\n", "line 4, None: it has 2 cells"),
    ],
)
def test_a_bad_or_ambiguous_row_is_named_by_line_and_column(shop, text, message):
    assert (shop.load(text), len(shop.refused)) == ({}, 1)
    assert message in shop.refused[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((text, "no header") for text in ("", CLEAN.partition("\n")[2])),
        (CLEAN.encode("cp1252"), "is not UTF-8 text"),
        (CLEAN.replace("bought", "colour"), "line 1, column colour: the table has no such column"),
        (CLEAN.replace("bought", "Name"), "it is there twice"),
        ("id,count\n", "has no column name; add it, or pass --set"),
        (CLEAN.replace("Nut", '"Nut'), "line 3: its quotes do not pair up"),
        (
            respelled(("1234.50", "2,50"), ("0.5", "1.250"), separator="\t"),
            "'2,50' has a decimal comma, so '1.250' may",
        ),
        (CLEAN + "Total,,1235.00,1202,,,,\n", "looks like a sum"),
        ("a,x\nid,name\nz,y\n", "line 1 looks like a row"),
    ],
)
def test_a_fault_of_the_whole_file_is_named(shop, text, message):
    with pytest.raises(ProjectError, match=message):
        shop.load(text)


def test_a_time_that_a_zone_has_twice_needs_its_offset(shop):
    shop.load(respelled((SEEN, "2026-10-25 02:30")), spelling=Spelling(timezone=ZoneInfo("Europe/Berlin")))
    assert "the clocks change" in shop.refused[0]


def test_a_second_run_adds_nothing_twice_even_without_ids(shop):
    assert shop.load("name\nNut\nNut\nBolt\n", constants=["count=3"]) == {"added": 3}
    assert shop.load("Count;Name\r\n3;Bolt\r\n3;Nut\r\n3;Nut\r\n3;Nut\r\n") == {"added": 1, "present": 3}
    assert sorted((row.name, row.count) for row in shop.rows().values()) == [("Bolt", 3), *[("Nut", 3)] * 3]


def test_stored_rows_change_only_when_asked_and_only_in_the_files_columns(shop):
    shop.load(CLEAN)
    assert (shop.load("id,name\na,Tea\nb,Nut\n"), shop.rows()) == ({"different": 1, "present": 1}, ROWS)
    assert shop.load("id,name\na,Tea\nb,Nut\n", update=True) == {"updated": 1, "present": 1}
    assert shop.rows() == ROWS | {"a": msgspec.structs.replace(ROWS["a"], name="Tea")}


def test_an_update_needs_only_the_columns_that_it_changes(shop):
    shop.load(CLEAN)
    assert shop.load("id,count\nnew,1\nb,7\n", update=True) == {"updated": 1, "rejected": 1}
    assert shop.refused[0].startswith("line 2, None: the server rejects it: sync.row_missing")
    assert shop.rows() == ROWS | {"b": msgspec.structs.replace(ROWS["b"], count=7)}


def test_given_numbers_stay_and_the_sequence_goes_on_from_them(shop):
    shop.load("id,name,number\na,x,41\nb,x,\n")
    assert [row.number for row in shop.rows().values()] == [41, 42]
    assert shop.load("id,name,number\na,x,1\nb,x,\n", update=True) == {"present": 2}
    assert shop.load(f"id,name,number\nc,x,{2**53 - 1}\nd,x,\n") == {"added": 1, "rejected": 1}


def test_the_rows_that_rules_reject_are_found_and_a_dry_run_keeps_nothing(shop):
    shop.load(CLEAN)
    lines = (f"r{n},{'banned' if n == 20 else 'x'},{-1 if n in (0, 7) else 1}" for n in range(30))
    text, tables = "\n".join(["id,name,count", *lines]), ("items", "_sync_results", "_sync_sequences", "_sync_clients")
    before = [shop.world.sql(f"SELECT * FROM {name}") for name in tables]
    for trial in (True, False):
        assert [shop.world.sql(f"SELECT * FROM {name}") for name in tables] == before
        assert shop.load(text, trial=trial) == {"added": 27, "rejected": 3}
        assert shop.refused == [
            *(f"line {n}, count: the server rejects it: item.negative" for n in (2, 9)),
            "line 22, None: the server rejects it: item.banned",
        ]
    assert sorted(row.number for row in shop.rows().values()) == list(range(1, 30))


@pytest.mark.parametrize(("count", "last_parent"), [(700, ""), (3, "r0"), (700, "r0")])
def test_rows_may_refer_to_later_rows_and_in_a_ring(shop, count, last_parent):
    parents = {f"r{n}": f"r{n + 1}" if n + 1 < count else last_parent for n in range(count)}
    text = "id,name,parent\n" + "".join(f"{row_id},x,{parent}\n" for row_id, parent in parents.items())
    assert (shop.load(text), shop.load(text)) == ({"added": count}, {"present": count})
    assert {row.id: row.parent or "" for row in shop.rows().values()} == parents


def test_json_lines(shop):
    first = '{"id":"a","Name":"Café, 1; 2","unit_price":1234.50,"count":1200,"status":"used","bought":"2026-01-31",'
    text = (
        f'\ufeff{first}"seen":"{SEEN}"}}\r\n\r\n{{"id":"b","name":"Nut","unit_price":"0.5","count":2,"in_stock":false}}'
    )
    assert (shop.load(text, is_csv=False), shop.rows()) == ({"added": 2}, ROWS)
    assert str(shop.rows()["a"].unit_price) == "1234.50"
    shop.load('{"id":"c"}\n{"id":"d","name":[1]}\n{"id":"e","size":1}\n{"id":\n3\n', is_csv=False)
    places = ["line 1, name", "line 2, name", "line 3, size", "line 4, None", "line 5, None"]
    assert [each.partition(":")[0] for each in shop.refused] == places


def test_text_written_for_a_spreadsheet_stays_text(shop):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\tx", " =1", "'=1"]
    shop.load(
        "\n".join(msgspec.json.encode({"id": t, "name": t, "unit_price": -1}).decode() for t in texts), is_csv=False
    )
    cells = sorted(row[:3] for row in list(csv.reader(io.StringIO(shop.dump(items, is_csv=True))))[1:])
    assert cells == sorted([f"'{text}", f"'{text}", "-1"] for text in texts)


TEXTS = st.text("'=- \t\r\n\0\",;aé😀", max_size=4)
RARE = st.builds(
    Rare,
    id=st.just(-1),
    text=TEXTS,
    optional=st.none() | TEXTS,
    real=st.none() | st.floats(allow_nan=False),
    big=st.none() | st.integers(-(2**63), 2**63 - 1),
    moment=st.none() | st.datetimes(timezones=st.just(UTC)).map(lambda moment: moment.replace(microsecond=1000)),
    data=st.none() | st.binary(max_size=4),
    raw=st.sampled_from([None, "null", "-1", '"x"', '{\n "a": 1.0}']),
    tags=st.lists(TEXTS, max_size=2),
)


@pytest.mark.parametrize("is_csv", [True, False])
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(row=RARE)
def test_what_is_written_out_loads_as_it_was(shop, is_csv, row):
    device = shop.world.device()
    device.commit(Put(rare, row))
    text = shop.dump(rare, is_csv)
    device.commit(Delete(rare, -1))
    assert (shop.load(text, rare, is_csv=is_csv), shop.refused, shop.rows(rare)) == ({"added": 1}, [], {"-1": row})
