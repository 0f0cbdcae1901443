"""Additions to files in the layouts that people write."""

import tomllib
from pathlib import Path

import json5
import pytest

from durable.join.edits import END, Setting, edited

ADDED = [
    Setting(("vars", "B"), "b"),
    Setting(("list", END), {"n": 2}),
    Setting(("main",), "new"),
    Setting(("env", "a.b", "objects", "bindings", END), {"n": 3}),
]
WANTED = {
    "main": "new",
    "vars": {"A": "a", "B": "b"},
    "list": [{"n": 1}, {"n": 2}],
    "env": {"a.b": {"objects": {"bindings": [{"n": 3}]}}},
}


@pytest.mark.parametrize(
    "text",
    [
        'main = "old" # one\n[vars]\nA = "a" # two\n\n# three\n[[list]]\nn = 1',
        'main = "old" # one\nvars = { A = "a" } # two\nlist = [\n  { n = 1 }, # three\n]\n',
        'main = "old" # one\nvars.A = "a" # two\nlist = [{ n = 1 }] # three\n[env."a.b"]\nobjects = {}\n',
    ],
)
def test_toml(text):
    after = edited(Path("wrangler.toml"), text.encode(), ADDED).decode()
    assert tomllib.loads(after) == WANTED
    assert all(comment in after for comment in ("# one", "# two", "# three"))


@pytest.mark.workerd
@pytest.mark.parametrize(("name", "text"), [("wrangler.toml", "# Café\n"), ("wrangler.jsonc", "// Café\n{}")])
def test_a_comment_in_another_encoding_keeps_its_bytes(name, text):
    assert "Café".encode("cp1252") in edited(Path(name), text.encode("cp1252"), ADDED)


@pytest.mark.workerd
@pytest.mark.parametrize(
    "text",
    [
        '{"main": "old", "vars": {"A": "a"}, "list": [{"n": 1}]}',
        '// one\n{\n\t"main": "old",\n\t"vars": {\n\t\t"A": "a" // two, }\n\t},\n'
        '\t"list": [{"n": 1} /* , */] // three\n}\n',
        '\ufeff{\r\n  "main": "old",\r\n  "env": {\r\n    // none\r\n  },\r\n'
        '  "list": [{"n": 1},],\r\n  "vars": {"A": "a",},\r\n}',
    ],
)
def test_json_keeps_every_character(text):
    after = edited(Path("wrangler.jsonc"), text.encode(), ADDED).decode()
    assert json5.loads(after) == WANTED
    rest = iter(after)
    assert all(character in rest for character in text.replace("old", "new"))
    assert ("// two" in text) == ('"A": "a", // two, }\n\t\t"B": "b"\n' in after)
