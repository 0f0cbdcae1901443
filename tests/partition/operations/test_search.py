"""Folding, forgiving, filtering and counting."""

import unicodedata
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import grocer
from durable import Delete, Put
from durable.schema import search, words
from durable.testing import Tenant
from grocer import Good, goods
from support.servers import refused


@pytest.fixture(params=["local", pytest.param("real", marks=pytest.mark.workerd)])
def server(request, in_process):
    return in_process(grocer.app) if request.param == "local" else request.getfixturevalue("grocer_server")


def stock(server, *rows):
    tenant = Tenant(server)
    device = tenant.device()
    device.tenant = tenant
    rows = [Good(f"{at:05}", row) if isinstance(row, str) else row for at, row in enumerate(rows)]
    for at in range(0, len(rows), 500):
        assert device.commit(*(Put(goods, row) for row in rows[at : at + 500])) == "applied"
    return device


def names(device, text, query="find", **more):
    return [row["name"] for row in device.query(query, text=text, **more)]


FOLDED = {
    "thanks🙂": ["thanks", "thanks🙂"],
    "κόσμος": ["κοσμος", "ΚΟΣΜΟΣ"],
    unicodedata.normalize("NFD", "한글"): ["한글"],
    "Straße in Łódź": ["strasse lodz"],
    "Acme™ \uff21\uff22\uff23 co\u00adop": ["acme abc coop"],
    "مُحَمَّد": ["محمد"],
    "हिन्दी किताब": ["किताब"],
    "東京都の緑茶とcoffee": ["緑茶", "京都の", "茶", "と", "coffee 東京"],
    "ภาษาไทยง่าย": ["ไทย"],
    "ｶﾞｽ": ["ガス"],
}


def test_every_script_is_folded_alike_and_text_without_spaces_is_found_by_its_parts(server):
    device = stock(server, *FOLDED)
    for stored, texts in FOLDED.items():
        assert {text: names(device, text, "exact") for text in texts} == {text: [stored] for text in texts}
    assert [names(device, text, "exact") for text in ("茶緑", "東都", "カス", "कताब", "thank", "🙂", "")] == [[]] * 7


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None, max_examples=300)
@given(text=st.text(max_size=12), form=st.sampled_from(["NFC", "NFD"]))
def test_any_text_finds_itself_in_either_normal_form_and_by_each_of_its_words(in_process, text, form):
    assume(0 < len(words.folded_words(text)) <= 32)
    world = in_process(grocer.app)
    device = stock(world, text)
    for asked in (unicodedata.normalize(form, text), *words.folded_words(text)):
        assert names(device, asked, "exact") == names(device, asked) == [text]


def test_a_word_matches_by_prefix_and_with_one_mistake(server):
    device = stock(server, "Green tea", "Black coffee", "Grand sea salt", "Чёрный чай", "Bolt 1234", "Ten pears")
    wanted = dict.fromkeys(["gren tea", "greeen tae", "freen", "gr te"], "Green tea")
    wanted |= dict.fromkeys(["cof", "blakc", "lack cofee", "lback"], "Black coffee") | {
        "черынй": "Чёрный чай",
        "чорный": "Чёрный чай",
    }
    assert {text: names(device, text) for text in wanted} == {text: [name] for text, name in wanted.items()}
    assert [names(device, text) for text in ("grxxn", "1235", "green coffee")] == [[]] * 3
    assert (names(device, "tea"), names(device, "cof", "exact")) == (["Green tea"], [])


def test_exact_matches_come_first_and_pages_follow_each_other(server):
    ranked = ["green, green grass of home", "green", "green tea", "greenhouse", "greet", "preen it"]
    device = stock(server, *reversed(ranked))
    assert (names(device, "green"), names(device, "green", offset=5)) == (ranked[:5], ranked[5:])
    with refused("operation.invalid_request"):
        names(device, "green", offset=-1)


def test_filters_and_facets_cover_all_matches_that_the_caller_may_see(server):
    rows = [
        Good(str(n), f"tea {n}", "ab"[n < 8], aisle="food" if n % 3 else "drinks", organic=n == 9, supplier="acme")
        for n in range(12)
    ]
    everything = stock(server, *rows, Good("x", "tea x", price=Decimal("2.50")))
    clerk = everything.tenant.device("clerk", {"store": ["a"]})
    assert names(clerk, "tea") == ["tea 8", "tea 9", "tea x", "tea 10", "tea 11"]
    filters = {"aisle": ["drinks"]}, {"organic": True}, {"price": "2.5"}, {"supplier": "acme"}
    assert [names(clerk, "tea", **each) for each in filters] == [["tea 9", "tea x"], ["tea 9"], ["tea x"], []]

    def facets(device, **more):
        return [tuple(row.values()) for row in device.query("find.facets", text="tae", **more)]

    organic = [("organic", "false", 4), ("organic", "true", 1)]
    assert facets(clerk) == [("aisle", "food", 3), ("aisle", "drinks", 2), *organic, ("supplier", None, 5)]
    assert facets(everything, aisle=["food"]) == [
        ("aisle", "food", 8),
        ("organic", "false", 8),
        ("supplier", "acme", 8),
    ]


def test_another_tenants_words_change_nothing_even_under_the_same_tag(in_process, monkeypatch):
    monkeypatch.setattr(search, "_tag", lambda partition: "q")
    world = in_process(grocer.app)
    device = stock(world, "green tea", "black tea", "milk")
    stock(world, "water", "milk", *["green tea"] * 50)
    assert (names(device, "tea"), names(device, "milk")) == (["green tea", "black tea"], ["milk"])


def test_entries_that_sql_has_made_are_found_and_get_their_terms(in_process):
    world = in_process(grocer.app)
    device = stock(world, *(f"κόσμος {n}" for n in range(4000)))
    assert device.commit(Delete(goods, "00000")) == "applied"
    world.sql(f'DELETE FROM "{search.name(goods)}"')
    world.sql(search.add(goods, "goods t"))
    world.sql("DELETE FROM goods WHERE id = '00001'")
    assert (names(device, "κόσμος 3999"), names(device, "κοσμος 2", "exact")) == (["κόσμος 3999"], ["κόσμος 2"])
    for _ in range(3):
        device.tenant.advance_clock(0)
    assert world.sql(f"SELECT count(*), sum(entry LIKE '% folded %') FROM \"{search.name(goods)}\"") == [(3998, 3998)]


def test_a_long_text_is_found_by_whole_words_to_its_end(server):
    device = stock(server, Good("1", "manual", about=f"κόσμος {'filler ' * 50_000} appendix"))
    assert [names(device, text) for text in ("κοσμος", "fillre", "appendix manual")] == [["manual"]] * 3


def test_long_words_of_large_alphabets_make_an_expression_of_bounded_size(server):
    text = "스테인리스 전기주전자 블루투스 전자레인지용 음식물처리기 인덕션프라이팬"
    assert names(stock(server, text), text) == [text]
    for asked in (text, " ".join(letter * 19 + "ቀ" for letter in "ለሐመሠረሰ")):
        assert len(search.expression(goods, "tenant", asked, fuzzy=True)) < 1.5 * search.MISSPELLINGS_BYTES


def test_terms_are_supplied_past_a_nul(in_process):
    world = in_process(grocer.app)
    device = stock(world, Good("1", "a\0b green", about="tea"))
    world.sql(f'DELETE FROM "{search.name(goods)}"')
    world.sql(search.add(goods, "goods t"))
    assert names(device, "gren tea") == ["a\0b green"]
