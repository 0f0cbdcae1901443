"""Writes as another Worker sends them."""

import pytest

from durable import Delete, Put, Row, Schema, Table
from durable.app.mutations import changes_of
from durable.app.plain_writes import mutations_of


class Part(Row):
    id: int
    shop: str
    weight: float
    photo: bytes | None
    stock: int = 3


parts = Table("parts", Part, scopes=["shop:{shop}"])
SCHEMA, ROW = Schema(version=1, tables=[parts]), {"id": 1, "shop": "s", "weight": 2}


def test_they_are_the_apps_own_writes():
    given = [
        {"put": "parts", "row": ROW, "ifAbsent": True},
        {"put": "parts", "row": {**ROW, "photo": memoryview(b"x"), "stock": 0}, "ifVersion": 2, "columns": ["photo"]},
        {"delete": "parts", "id": 0, "ifVersion": 1},
    ]
    wanted = [
        Put(parts, Part(1, "s", 2.0, None), if_absent=True),
        Put(parts, Part(1, "s", 2.0, b"x", 0), if_version=2, columns=["photo"]),
        Delete(parts, 0, if_version=1),
    ]
    assert changes_of(mutations_of(SCHEMA, given)) == changes_of(wanted)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        ({"put": "other", "row": ROW}, "no table 'other'"),
        ({"put": "parts", "row": {**ROW, "wieght": 1}}, "no column 'wieght'"),
        ({"put": "parts", "row": {"id": 1, "shop": "s"}}, "parts.weight is missing"),
        ({"put": "parts", "row": {**ROW, "stock": 1.5}}, "parts.stock is no integer"),
        ({"put": "parts", "row": ROW, "if_version": 1}, "unknown field `if_version`"),
        ({"put": "parts", "row": ROW, "delete": "parts"}, "a write is"),
        ({"delete": "parts", "id": 1, "ifAbsent": True}, "a write is"),
        ("parts", "not valid"),
    ],
)
def test_a_mistake_is_named(write, cause):
    with pytest.raises(ValueError, match=cause):
        mutations_of(SCHEMA, [write])
