"""How long a search takes in one tenant of a large database."""

import random
import tempfile
import time
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from statistics import median
from typing import Any

import msgspec

from durable.schema import search
from durable.testing import Server
from support import ROOT
from support.projects import make_project

TENANTS, WORDS, WORDS_A_ROW, BATCH, RUNS = 10, 30_000, 8, 5000, 9
_FILL = """INSERT INTO goods (_sync_partition, id, name, store, aisle, organic, price, _sync_version)
SELECT ?1, value->>0, value->>1, 'a', iif(key % 3, 'food', 'drinks'), key % 2, '1', 1 FROM json_each(?2)"""


def measure(rows: int) -> Iterator[dict[str, Any]]:
    """Each tenant has so many rows, of made-up words whose frequencies fall as a language's do."""
    chance = random.Random(1)
    words = ["".join(chance.choices("abcdefghijklmnoprstuv", k=chance.randint(4, 9))) for _ in range(WORDS)]
    weights = list(accumulate(1 / (rank + 10) for rank in range(WORDS)))
    with tempfile.TemporaryDirectory() as folder:
        project = make_project(Path(folder), (ROOT / "tests/apps/grocer.py").read_text())  # type: ignore[no-untyped-call]
        with Server(project) as server:
            source = "json_each(?2) j CROSS JOIN goods t ON t._sync_partition = ?1 AND t.id = j.value->>0"
            index = search.add(server.app.schema.tables["goods"], source, "(j.value->>2)")
            for start in range(0, rows, BATCH):
                for tenant in (f"t{number}" for number in range(TENANTS)):
                    ids = range(start, min(start + BATCH, rows))
                    texts = {
                        f"{at:07}": " ".join(chance.choices(words, cum_weights=weights, k=WORDS_A_ROW)) for at in ids
                    }
                    batch = [(row_id, text, search.terms_of(tenant, [text])) for row_id, text in texts.items()]
                    for sql in (_FILL, index):
                        server.sql(sql, tenant, msgspec.json.encode(batch).decode())
            yield from _searches(server, words)


def _searches(server: Server, words: list[str]) -> Iterator[dict[str, Any]]:
    device, middling = server.device("t0"), next(word for word in words[100:] if len(word) > 5)
    asked = {
        "a rare word": ("exact", words[5000]),
        "a middling word": ("exact", middling),
        "the commonest word": ("exact", words[0]),
        "fuzzy, misspelled": ("find", middling[:2] + middling[3:]),
        "fuzzy, three words": ("find", " ".join(words[:3])),
        "fuzzy, two letters": ("find", middling[:2]),
        "fuzzy, the commonest word": ("find", words[0]),
        "three facets, misspelled": ("find.facets", middling[:2] + middling[3:]),
    }
    for label, (query, text) in asked.items():
        times = []
        for _ in range(RUNS):
            before, began = server.d1_totals()["rows_read"], time.perf_counter()
            device.query(query, text=text)
            times.append(time.perf_counter() - began)
        read = server.d1_totals()["rows_read"] - before
        yield {"search": label, "ms": round(1000 * median(times)), "rows read": read}
