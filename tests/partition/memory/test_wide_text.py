"""A long text with an emoji is held as UTF-8 while it is staged. Nothing that reads it may notice."""

import msgspec
import pytest

from durable import App, Check, Index, Put, Reject, Row, Schema, Table


class Page(Row):
    id: str
    book: str
    body: str
    summary: str = ""


class Words(msgspec.Struct):
    text: str


pages = Table(
    "pages",
    Page,
    scopes=["book:{book}"],
    indexes=[Index("by_summary", "summary", unique=True)],
    checks=[Check("page.rude", "body NOT LIKE '%rude%'")],
    search=["body"],
)


def wide(word):
    return f"😀 {word} {'x' * 100_000}"


@pytest.fixture
def app():
    return App(Schema(version=1, tables=[pages]))


def test_hooks_see_it_whole(app, in_process):
    page = Page("a", "b", wide("body"), wide("summary"))

    @app.validate_commit
    async def compare(commit):
        seen = [commit.operations[0].row, await commit.get(pages, "a"), *await commit.scan(pages, {"book": "b"})]
        if [*seen, *await commit.scan_by_index(pages, "by_summary", page.summary)] != [page] * 4:
            raise Reject("page.differs")

    world = in_process(app)
    assert world.device().commit(Put(pages, page)) == "applied"
    assert world.sql("SELECT body, summary FROM pages") == [(page.body, page.summary)]


def test_invariants_hold_within_one_group(app, in_process):
    app.immutable("page.final", pages, "body")
    first = Page("a", "b", wide("one"), wide("same"))
    rows = [first, first, Page("a", "b", wide("two")), Page("b", "b", "", wide("same")), Page("c", "b", wide("rude"))]
    outcomes = in_process(app).device().push(*([Put(pages, row)] for row in rows)).outcomes
    assert outcomes == ["applied", "applied", "page.final", "sync.constraint_violation", "page.rude"]


def test_search_follows_a_change_to_it(app, in_process):
    app.search("find", pages, params=Words, row=Page)
    device = in_process(app).device()
    for word in ("before", "after"):
        assert device.commit(Put(pages, Page("a", "b", wide(word)))) == "applied"
    assert [len(device.query("find", text=word)) for word in ("before", "after")] == [0, 1]
