"""Results as Markdown tables, which read well in a terminal too."""

from collections.abc import Mapping, Sequence

from bench.compare import Ratio, Result, Spread
from bench.trial import Sample


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(title: str, rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    header, *body = ("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)
    rule = "|" + "|".join("-" * (width + 2) for width in widths) + "|"
    return "\n".join([title, "", header, rule, *body, ""])


def comparison(result: Result, servers: Sequence[str]) -> str:
    first, *others = servers
    rows = [["median (min-max)", *servers, *(f"{first} / {other}" for other in others)]]
    for line in result.figures:
        spreads = (_spread(line.servers.get(server)) for server in servers)
        rows.append([line.label, *spreads, *(_ratio(line.ratios.get(other), line.goal) for other in others)])
    return table(f"{result.work}: {result.title}; {result.d1_latency_ms:g} ms added to each D1 call", rows)


def series(title: str, samples: Sequence[Sample], labels: Mapping[str, str]) -> str:
    return table(title, [[labels[name], *(number(sample[name]) for sample in samples)] for name in samples[0]])


def cases(title: str, samples: Mapping[str, Sample], labels: Mapping[str, str]) -> str:
    rows = [
        [case, *(number(sample[name]) if name in sample else "" for name in labels)] for case, sample in samples.items()
    ]
    return table(title, [["", *labels.values()], *rows])


def _spread(spread: Spread | None) -> str:
    if spread is None:
        return ""
    middle, low, high = map(number, (spread.median, spread.min, spread.max))
    return middle if low == high else f"{middle} ({low}-{high})"


def _ratio(ratio: Ratio | None, goal: str | None) -> str:
    if ratio is None:
        return ""
    return number(ratio.value) + (f" ({'meets' if ratio.met else 'MISSES'} {goal})" if ratio.met is not None else "")
