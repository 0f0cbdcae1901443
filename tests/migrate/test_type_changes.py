"""Giving a column a narrower type is a checked migration."""

from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import msgspec
import pytest
from msgspec import Meta

from durable import EpochMillis, Int64, Json, RenamedFrom, Schema
from durable.migrate import migrations, shadow
from durable.project.errors import ProjectError
from support.plans import BASE, World, breaking, table

ID = "0123abcd-0000-0000-0000-00000000000f"


class Part(msgspec.Struct, forbid_unknown_fields=True):
    name: Annotated[str, Meta(min_length=1)]
    kind: Literal["a;b", "c", None] = None
    parts: list["Part"] = []


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


def put(world, value):
    world.connection.execute("UPDATE things SET size = ? WHERE id = 'a'", [value])


def sized(annotation):
    return Schema(version=2, tables=[table(fields=BASE | {"size": annotation | None})])


@pytest.mark.parametrize(
    ("annotation", "good", "bad"),
    [
        (date, "2026-02-28", ["2026-02-30", "2026-2-3", "soon", "", "now"]),
        (datetime, "2026-01-02T03:04:05.000Z", ["2026-01-02T03:04:05Z", "2026-02-30T03:04:05.000Z", "12"]),
        (UUID, ID, [ID.upper(), ID.replace("-", ""), ID.replace("a", "-")]),
        (Decimal, "-12.50", ["1,5", "NaN", "1e3", ""]),
        (Annotated[Decimal, Meta(ge=9.5)], "10", ["9.49"]),
        (Literal["a;b", "c"], "a;b", ["a", "C"]),
        (Annotated[str, Meta(max_length=2)], "éé", ["abc"]),
    ],
)
def test_values_are_checked_and_old_clients_stay(world, annotation, good, bad):
    world.write(sized(annotation))
    for value in bad:
        put(world, value)
        with pytest.raises(ProjectError, match=r"values of things\.size that are no .*1 such as .* in the partition t"):
            world.apply()
    put(world, good)
    world.apply()
    assert world.sql("SELECT size FROM things UNION ALL SELECT oldest_code FROM _sync_schema") == [
        (good,),
        (None,),
        (1,),
    ]


@pytest.mark.parametrize(
    ("annotation", "given", "stored", "bad"),
    [
        (datetime, "2026-01-02t03:04:05.9999+02:00", "2026-01-02T01:04:05.999Z", "2026-01-02 03:04:05"),
        (datetime, "2026-01-02 03:04:05z", "2026-01-02T03:04:05.000Z", "2026-02-30T03:04:05Z"),
        (EpochMillis, "2026-01-02T12:00:00.001Z", 1767355200001, "2026-01-02"),
        (UUID, ID.upper(), ID, "x"),
        (Int64, "9223372036854775807", 2**63 - 1, "9223372036854775808"),
        (list[int], "[1, 2]", "[1, 2]", "1, 2"),
    ],
)
def test_replace_converts_them(world, annotation, given, stored, bad):
    world.write(breaking(size=annotation | None), replace={"things.size": None})
    put(world, bad)
    with pytest.raises(ProjectError, match=r"values of things\.size"):
        world.apply()
    put(world, given)
    world.apply()
    assert world.sql("SELECT size FROM things") == [(stored,), (None,)]


def test_a_conversion_runs_in_steps_too(world):
    world.write(breaking(size=datetime | None), replace={"things.size": None})
    put(world, "2026-01-02T03:04:05Z")
    (file,) = migrations.read_folder(world.binding.migrations)[1:]
    changes = [sql for sql in file.sections()[0] if '"things"' in sql and "_sync_tables" not in sql]
    assert len(changes) == 5 and all(shadow.on_other_table(sql, "things", "copy") for sql in changes)


def test_a_document_is_checked_against_its_struct(world):
    put(world, "{}")
    world.migrate(breaking(size=Json | None), replace={"things.size": None})
    world.write(Schema(version=3, floor=2, tables=[table(fields=BASE | {"size": Part | None})]))
    inner = ('{"name":""}', '{"name":1}', '{"name":"x","kind":"b"}', '{"name":"x","other":1}', "3")
    for value in ("{}", "[]", "null", *inner, *(f'{{"name":"x","parts":[{each}]}}' for each in inner)):
        put(world, value)
        with pytest.raises(ProjectError, match="no document as declared"):
            world.apply()
    put(world, '{"name":"x","kind":"a;b","parts":[{"name":"y","kind":null}]}')
    world.apply()


def test_a_key_becomes_an_integer_in_a_new_table(world):
    world.sql("UPDATE things SET id = length(title) + _sync_version")
    world.migrate(breaking(id=Int64), replace={"things": None, "things.id": "id"})
    assert world.sql("SELECT id, _sync_row_id FROM things") == [(4, "4"), (8, "8")]


def test_a_payload_only_table_takes_a_rename_and_no_narrowing(world):
    def packed(version, scope="project_id", **fields):
        kept = table("packed", {"id": str, **fields}, payload_only=True, indexes=(), since=2, scopes={"p:{p}": scope})
        return Schema(version=version, tables=[table(), kept])

    world.migrate(packed(2, project_id=str, day=str))
    assert "--preserve packed" in world.plan(packed(3, project_id=str, day=date)).problems[0]
    world.migrate(packed(3, "team", team=Annotated[str, RenamedFrom("project_id", 3)], day=str))


def test_a_renamed_table_keeps_its_sequence(world):
    world.sql("INSERT INTO _sync_sequences VALUES ('t', 'things', 7)")
    world.migrate(breaking(table("items")), renames={"things": "items"})
    assert world.sql("SELECT table_name, number FROM _sync_sequences") == [("items", 7)]


def test_the_plan_says_what_it_cannot_check_and_a_new_choice_needs_no_check(world):
    plan = world.plan(sized(Annotated[str, Meta(pattern="^a")]))
    assert plan.changes[0] == "check the values of things.size; SQL cannot check their pattern"
    world.migrate(sized(Literal["12"]))
    assert world.plan(sized(Literal["12", "13"])).changes == ["record the changed declarations"]
