"""Every name, signature, command, flag, fixture and variable that a release had."""

import pytest

from release import ROOT, compare, surface
from release.sample import read_json


@pytest.mark.slow
def test_nothing_public_is_gone_or_stricter(record):
    assert compare.breaks(read_json(record / "surface.json"), surface.describe(ROOT)) == []


def function(*parameters):
    return {"f": {"kind": "function", "parameters": list(parameters)}}


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        (function("a"), {}, "f is gone"),
        (function("a"), function("b"), "a is gone"),
        (function("a", "b"), function("b", "a"), "lost its position"),
        (function("a"), function("*", "a"), "lost its position"),
        (function("a"), function("a", "/"), "no longer be given by name"),
        (function("a=1"), function("a=2"), "lost its default"),
        (function("a"), function("a", "b"), "b is new, and required"),
        (function("*a"), function("b=1", "*a"), "first of the *arguments"),
        (function(), {"f": {"kind": "async function", "parameters": []}}, "its kind"),
        ({"E": {"bases": ["ValueError"]}}, {"E": {"bases": []}}, "lack ValueError"),
        ({"run --n": {"values": 1}}, {"run --n": {"values": 1, "min": 1}}, "its min"),
        ({"run": {"kind": "command"}}, {"run": {"kind": "command"}, "run --n": {"required": True}}, "required"),
    ],
)
def test_the_comparison_notices(old, new, problem):
    assert problem in " ".join(compare.breaks(old, new))


def test_an_addition_is_no_break():
    assert compare.breaks(function("a", "*", "b=1"), {**function("a", "c=2", "*", "d=3", "b=1"), "g": {}}) == []
