"""A scorecard as text and as JSON."""

from typing import Any

from rewound.report import layout
from rewound.report.limits.plan import traffic_document
from rewound.report.words import amount, counted, refusal_document, share
from rewound.whatif.questions.score import Row, Scorecard

INCOMPARABLE = (
    "* Another strategy gives this figure another meaning, so it does not compare with the baseline's."
)


def score_text(card: Scorecard, *, show_lines: bool = True) -> str:
    names = [reducer.name for reducer in card.reducers]
    rows = [score_cells(row, names) for row in (card.baseline, *card.rows)]
    rows[0][0] = f"baseline: {card.baseline.spec}"
    table = layout.table(("policy", "newly denied", "newly allowed", *names), rows, "<>>" + ">" * len(names))
    if any(row.not_comparable for row in card.rows):
        table.append(f"  {INCOMPARABLE}")
    refusals = [
        line
        for row in card.rows
        if row.refusal
        for line in layout.wrapped(
            f"{row.name}: refused ({row.refusal.reason}): {row.refusal.message}", "  ! "
        )
    ]
    read = layout.what_was_read(card.traffic, show_lines=show_lines)
    return layout.page(read, table, refusals, layout.notes(card.notes), [score_summary(card)])


def score_summary(card: Scorecard) -> str:
    refused = sum(row.status == "refused" for row in card.rows)
    scored = counted(len(card.rows) - refused, "candidate")
    return f"Score: {scored} replayed on {counted(card.traffic.requests, 'request')}, {refused:,} refused."


def score_cells(row: Row, names: list[str]) -> list[str]:
    if row.flips is None:
        return [row.name, "refused", *[""] * (len(names) + 1)]
    figures = [
        (share(value, 1) if name == "allow-rate" else amount(value))
        + ("*" if name in row.not_comparable and value is not None else "")
        for name, value in row.columns.items()
    ]
    return [row.name, amount(row.flips.newly_denied), amount(row.flips.newly_allowed), *figures]


def score_document(card: Scorecard, *, show_lines: bool = True) -> dict[str, Any]:
    return {
        "traffic": traffic_document(card.traffic, show_lines=show_lines),
        "baseline": _row_document(card.baseline),
        "rows": list(map(_row_document, card.rows)),
        "notes": card.notes,
    }


def _row_document(row: Row) -> dict[str, Any]:
    return {
        "name": row.name,
        "policy": row.spec and str(row.spec),
        "status": row.status,
        "comparability": row.comparability,
        "newly_denied": row.flips and row.flips.newly_denied,
        "newly_allowed": row.flips and row.flips.newly_allowed,
        "columns": row.columns,
        "not_comparable": row.not_comparable,
        "refusal": row.refusal and refusal_document(row.refusal),
    }
