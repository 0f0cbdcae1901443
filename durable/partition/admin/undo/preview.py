"""What an undo would change, for the operator to see first."""

from collections import Counter
from typing import Any

from durable.partition.admin.shown_values import shown
from durable.partition.admin.undo.draft import Draft, DraftRow
from durable.partition.admin.undo.survey import Survey

SHOWN_ROWS = 50
SHOWN_CHARACTERS = 200
LISTED_KEPT = 500


def counts_of(draft: Draft) -> dict[str, dict[str, int]]:
    """By table and effect."""
    counts: dict[str, dict[str, int]] = {}
    for (table, effect), count in Counter((row.table.name, row.effect) for row in draft.changing).items():
        counts.setdefault(table, {})[effect] = count
    return counts


def describe(survey: Survey, draft: Draft) -> dict[str, Any]:
    first_at, last_at = survey.times or (None, None)
    return {
        "commits": survey.commits,
        "writes": survey.writes,
        "actors": survey.actors,
        "first_at": first_at,
        "last_at": last_at,
        "tables": counts_of(draft),
        "rows": list(map(_difference, draft.changing[:SHOWN_ROWS])),
        "kept": list(draft.kept.values())[:LISTED_KEPT],
        "kept_rows": len(draft.kept),
    }


def _difference(row: DraftRow) -> dict[str, object]:
    absent = (None,) * len(row.table.columns)
    pairs = zip(row.table.columns, row.now or absent, row.wanted or absent, strict=True)
    columns = {
        column.name: [shown(now, SHOWN_CHARACTERS), shown(wanted, SHOWN_CHARACTERS)]
        for column, now, wanted in pairs
        if now != wanted
    }
    return {"table": row.table.name, "row": row.row_id, "effect": row.effect, "columns": columns}
