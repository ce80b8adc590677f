"""The pages of `plan`, `suggest`, `score` and `tune`."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

from jinja2 import Environment

from rewound.report import layout
from rewound.report.html import charts
from rewound.report.html.pages import chart_scripts, environment, page, table_scripts, write_page
from rewound.report.limits import identities, key_detail, plan, rows, score, suggest, tune
from rewound.report.words import counted
from rewound.whatif.questions.score import Scorecard
from rewound.whatif.questions.tune import Tuning
from rewound.whatif.results.gate import Gate
from rewound.whatif.results.plan import Plan, PolicyPlan
from rewound.whatif.results.suggestion import Suggestion
from rewound.whatif.workloads.workload import Facts

MOST_KEYS = 200


@cache
def limit_templates() -> Environment:
    jinja = environment().overlay()
    jinja.globals = {
        **jinja.globals,
        "charts": charts,
        "layout": layout,
        "plan_words": plan,
        "score_words": score,
        "tune_words": tune,
        "suggest_words": suggest,
        "identities": identities,
        "shown_identity": key_detail.shown_identity,
        "rows": rows,
        "headline": headline,
        "tone": tone,
        "MOST_KEYS": MOST_KEYS,
    }
    return jinja


def headline(result: Plan) -> str:
    summary = result.summary
    if not summary.requests:
        return plan.summary_line(result).removesuffix(".")
    if summary.newly_denied:
        allowed = f", and {summary.newly_allowed:,} newly allowed" if summary.newly_allowed else ""
        return f"{counted(summary.newly_denied, 'request')} would be newly denied{allowed}"
    if summary.newly_allowed:
        return f"{counted(summary.newly_allowed, 'request')} would be newly allowed"
    if unseen := result.not_replayed:
        return f"No full answer: {counted(unseen, 'policy was', 'policies were')} not replayed"
    if result.changes_nothing:
        return f"No changes in {counted(summary.requests, 'decision')} checked"
    return "The same requests would be denied, but delays would change"


def tone(policy: PolicyPlan) -> str:
    return {"ok": "good", "empty": "warn", "refused": "bad"}[policy.state]


def write_plan(path: str | os.PathLike[str], result: Plan, gate: Gate | None = None) -> None:
    _write(path, "plan.html", plan=result, gate=gate)


def write_score(path: str | os.PathLike[str], card: Scorecard, show_key: Callable[[str], str] = str) -> None:
    _write(path, "score.html", card=card, plan=_as_plan(card.traffic, card.studied, card.notes, show_key))


def write_tune(
    path: str | os.PathLike[str],
    tuning: Tuning,
    show_key: Callable[[str], str] = str,
    *,
    ignores_keys: bool = False,
) -> None:
    # Where the budget cannot be met there is no answer to describe.
    studied = (tuning.studied,) if tuning.studied and tuning.policy else ()
    as_plan = _as_plan(tuning.traffic, studied, tuning.notes, show_key)
    _write(path, "tune.html", tuning=tuning, plan=as_plan, ignores_keys=ignores_keys)


def write_suggestion(path: str | os.PathLike[str], found: Suggestion) -> None:
    write_page(path, page(limit_templates(), "suggest.html", table_scripts(), found=found))


def _as_plan(
    facts: Facts, policies: tuple[PolicyPlan, ...], notes: tuple[str, ...], show_key: Callable[[str], str]
) -> Plan:
    return Plan(facts, policies, notes, False, show_key)


def _write(path: str | os.PathLike[str], template: str, **context: Any) -> None:
    write_page(path, page(limit_templates(), template, chart_scripts(), **context))
