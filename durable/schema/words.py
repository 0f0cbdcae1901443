"""How text is split into words and folded, alike for a search index and for a query."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache

_PLAIN_WORD = re.compile("[a-z0-9]+")
_ACCENTS = re.compile(
    "[\u0300-\u036f\u0483-\u0489\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0640\u064b-\u065f\u0670"
    "\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe00-\ufe0f\ufe20-\ufe2f\U000e0100-\U000e01ef]"
)
"""With the vowel points of Hebrew and Arabic, and variation selectors. Other scripts' marks are part of a word."""
_INVISIBLE = re.compile("[\u00ad\u200c\u200d\u2060]")
_STROKES = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"})
_UNSPACED = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3041-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\U00020000-\U0003ffff]+)"
)
"""Thai, Lao, Burmese, Khmer, kana and Han."""


def split(text: str) -> list[str]:
    """Into runs of letters, numbers and marks, as they are spelled."""
    return "".join(each if unicodedata.category(each)[0] in "LNM" else " " for each in text).split()


def folded_words(text: str) -> list[str]:
    """Without case, accents or punctuation. A run of a script without spaces counts as one."""
    if text.isascii():
        return _PLAIN_WORD.findall(text.lower())
    # It is split first too, so that a symbol such as ™ does not become letters.
    words = " ".join(split(unicodedata.normalize("NFD", _INVISIBLE.sub("", text))))
    words = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", words).casefold())
    words = _UNSPACED.sub(lambda run: f" {unicodedata.normalize('NFC', run[0])} ", _ACCENTS.sub("", words))
    return split(words.translate(_STROKES))


def is_unspaced(word: str) -> bool:
    return bool(_UNSPACED.match(word))


def pairs(run: str) -> list[str]:
    """Each character with the one after it. Any part of the run is then a series of these."""
    return [run[at : at + 2] for at in range(len(run))]


def letters_for(word: str) -> list[str]:
    return sorted({*_alphabet(word[0]), *word})


def misspellings(word: str, letters: Sequence[str]) -> Iterator[str]:
    """The words that it is with one letter added, missing or wrong, or with two swapped."""
    for start, rest in ((word[:at], word[at:]) for at in range(len(word) + 1)):
        yield from (start + letter + rest for letter in letters)
        if rest:
            yield start + rest[1:]
            yield start + rest[1:2] + rest[0] + rest[2:]
            yield from (start + letter + rest[1:] for letter in letters)


@lru_cache(maxsize=512)
def _alphabet(letter: str) -> str:
    """The letters of its script that folding leaves, as far as they lie near it in Unicode."""
    if letter.isascii():
        return "abcdefghijklmnopqrstuvwxyz"
    script, start = unicodedata.name(letter, "").partition(" ")[0], ord(letter) - ord(letter) % 128
    near = map(chr, range(start, start + 128))
    return "".join(
        each for each in near if unicodedata.name(each, "").startswith(f"{script} ") and folded_words(each) == [each]
    )
