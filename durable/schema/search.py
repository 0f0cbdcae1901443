"""A table's full-text index: an FTS5 table that can always be rebuilt from the rows.

FTS5 finds rows only by rowid or by word. So each entry holds one word for its partition, and one for its row.

SQL can fill an entry with the row's text, which FTS5 then splits by its own, older rules. The object adds *terms* to
`entry`: the words as words.py folds them, in ASCII, each behind a tag of the partition. So a search reads only its own
partition's lists. An entry without terms is found by its text, which is also all that the first release knows of.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from durable.schema import words
from durable.schema.ddl import PARTITION, key_column
from durable.schema.sqltext import quote
from durable.schema.table import Table

PREFIX = "_sync_search:"
FOLDED_CHARACTERS = 20_000
"""So much of a row's text gets terms. The rest is found by whole words."""
SHORTEST_FUZZY, LONGEST_FUZZY, MOST_FUZZY = 3, 20, 6
"""The lengths of the words that may be misspelled, and how many of a query's."""
MISSPELLINGS_BYTES = 150_000
"""Of a query's expression. Past them, a word may only have a letter too many, or two swapped."""
LONGEST_WORD = 200
_MOST_REPEATS = 3
_HAS_TERMS, _HAS_ALL_TERMS = "folded", "whole"
_AS_IS = frozenset("abcdefghijklmnopqrstuvwxy0123456789")


def name(table: Table[Any]) -> str:
    return PREFIX + table.name


def _texts(table: Table[Any]) -> list[str]:
    return [f"c{at}" for at in range(len(table.search))]


def create(table: Table[Any]) -> str:
    columns = ", ".join(["tenant", "entry", "id UNINDEXED", *_texts(table)])
    options = "tokenize = 'unicode61 remove_diacritics 2'"
    return f"CREATE VIRTUAL TABLE IF NOT EXISTS {quote(name(table))} USING fts5({columns}, {options})"


def drop(table: Table[Any]) -> str:
    return f"DROP TABLE IF EXISTS {quote(name(table))}"


def _entry(partition: str, row_id: str) -> str:
    return f"hex({partition}) || 'x' || hex({row_id})"


def add(table: Table[Any], source: str, terms: str | None = None) -> str:
    """Indexes the rows of `source`, the text after FROM, which calls the table `t`. `terms` is SQL over it."""
    key, texts = f"t.{quote(key_column(table).name)}", ", ".join(f"t.{quote(column)}" for column in table.search)
    marks = f"hex(t.{PARTITION}), {_entry(f't.{PARTITION}', key)}{f' || {terms}' if terms else ''}"
    return f"INSERT INTO {quote(name(table))} SELECT {marks}, {key}, {texts} FROM {source}"


def remove(table: Table[Any], source: str, partition: str, row_id: str) -> str:
    """Removes the entries of the rows that two SQL expressions over `source` name."""
    index = quote(name(table))
    match = f"f.{index} MATCH 'entry:' || {_entry(partition, row_id)}"
    return f"DELETE FROM {index} WHERE rowid IN (SELECT f.rowid FROM {source} CROSS JOIN {index} f WHERE {match})"


def of_entry(table: Table[Any], select: str, partition: str, row_id: str) -> str:
    """A subquery over the entries `f` of the row that two SQL expressions name."""
    index = quote(name(table))
    return f"(SELECT {select} FROM {index} f WHERE f.{index} MATCH 'entry:' || {_entry(partition, row_id)})"


def stored_terms(table: Table[Any], partition: str, row_id: str) -> str:
    """SQL for the terms that a row's entry has."""
    terms = of_entry(table, f"substr(f.entry, length({_entry(partition, row_id)}) + 1)", partition, row_id)
    return f"coalesce({terms}, '')"


def terms_of(partition: str, texts: Iterable[object], *, is_whole: bool = True) -> str:
    """For a row's searched values. Each term has a space on both sides, so that SQL can count it."""
    text, tag = "\n".join(str(each) for each in texts if each is not None), _tag(partition)
    found, counts = [_HAS_TERMS, *[_HAS_ALL_TERMS] * (is_whole and len(text) <= FOLDED_CHARACTERS)], Counter[str]()
    for word in words.folded_words(text[:FOLDED_CHARACTERS])[:FOLDED_CHARACTERS]:
        counts[word] += 1
        if words.is_unspaced(word):
            found += (_term(tag, pair) for pair in words.pairs(word[:FOLDED_CHARACTERS]))
        elif counts[word] <= _MOST_REPEATS:
            found.append(_term(tag, word))
    return f" {'  '.join(found)} "


def without_terms(partition: str) -> str:
    return f"{_of_partition(partition)} NOT entry:{_HAS_TERMS}"


def expression(table: Table[Any], partition: str, text: str, *, fuzzy: bool) -> str:
    """What matches the partition's rows that have all the words. With no word, it matches none."""
    phrases = " ".join(map(quote, words.split(text) or [""]))
    by_text = f"({_of_partition(partition)} AND {{{' '.join(_texts(table))}}}:({phrases})) NOT entry:{_HAS_ALL_TERMS}"
    tag, room, parts = _tag(partition), MISSPELLINGS_BYTES, []
    for at, word in enumerate(dict.fromkeys(words.folded_words(text))):
        parts.append(_either(tag, word, fuzzy, room if fuzzy and at < MOST_FUZZY else None))
        room -= len(parts[-1])
    by_terms = " AND ".join(parts)
    return f"entry:({by_terms}) OR ({by_text})" if by_terms else by_text


def ranked_terms(partition: str, text: str) -> list[str]:
    """Those by which `rank` orders the matches."""
    parts = (words.pairs(word)[0] if words.is_unspaced(word) else word for word in words.folded_words(text))
    return [f" {_term(_tag(partition), each)}" for each in dict.fromkeys(parts)]


def rank(table: Table[Any], terms: str) -> str:
    """For ORDER BY: whole words before prefixes before misspellings, then by repeats, then the shorter text.

    BM25 would weigh a word by other partitions' rows too, and by those that the caller may not read.
    """
    entry = f"{quote(name(table))}.entry"
    repeats = f"(length({entry}) - length(replace({entry}, value || ' ', ''))) / (length(value) + 1)"
    score = (
        f"iif(instr({entry}, value || ' '), 10000 + min({repeats}, {_MOST_REPEATS}), 100 * (instr({entry}, value) > 0))"
    )
    size = " + ".join(f"coalesce(length({quote(name(table))}.{each}), 0)" for each in _texts(table))
    return f"(SELECT total({score}) FROM json_each({terms})) DESC, {size}"


def _either(tag: str, word: str, by_prefix: bool, room: int | None) -> str:
    """`room` has the bytes left for misspellings, if the word may have any."""
    if words.is_unspaced(word):
        return f'"{_term(tag, word)}"*' if len(word) == 1 else _phrase(tag, words.pairs(word)[:-1])
    found = [f"{_term(tag, word)}{'*' * by_prefix}"]
    # A number that differs by one digit is another number.
    if room is not None and SHORTEST_FUZZY <= len(word) <= LONGEST_FUZZY and not any(map(str.isdigit, word)):
        letters = words.letters_for(word)
        fits = (2 * len(word) + 1) * len(letters) * (len(found[0]) + 10) <= room
        others = dict.fromkeys(each for each in words.misspellings(word, letters * fits) if not each.startswith(word))
        # Most short words are one letter away from others. So those may only have lost a letter, or swapped two.
        is_short = len(word) == SHORTEST_FUZZY
        found += (
            _term(tag, each) for each in others if not is_short or len(each) > len(word) or sorted(each) == sorted(word)
        )
    return f"({' OR '.join(found)})"


def _phrase(tag: str, parts: Sequence[str]) -> str:
    return quote(" ".join(_term(tag, each) for each in parts))


def _of_partition(partition: str) -> str:
    return f"tenant:{quote(partition.encode().hex())}"


@lru_cache(maxsize=256)
def _tag(partition: str) -> str:
    """Two partitions may share one, so a query also compares the entry's own partition."""
    return f"q{hashlib.sha256(partition.encode()).hexdigest()[:6]}"


def _term(tag: str, word: str) -> str:
    """A word's term begins with that of each of its prefixes, and FTS5 leaves it as it is."""
    if _AS_IS.issuperset(word):
        return tag + word[:LONGEST_WORD]
    return tag + "".join(each if each in _AS_IS else f"z{ord(each):05x}" for each in word[:LONGEST_WORD])
