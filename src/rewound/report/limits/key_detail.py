"""One key's bursts, and why each run of its denials happened."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from rewound.limiter import Strategy
from rewound.report import layout
from rewound.report.words import amount, counted, instant, length
from rewound.trace.model import number
from rewound.whatif.measures.key_detail import DenialRun, KeyDetail


def why(run: DenialRun, strategy: Strategy) -> str:
    if run.cost > strategy.limit and not strategy.ignores_cost:
        return f"it cost {amount(run.cost)}, and the policy never admits more than {amount(strategy.limit)} at once"
    elapsed = run.start_ms - run.since_ms
    stretch = f"in the {length(elapsed)} before" if elapsed > 0 else "at that same instant"
    if len(strategy.spec.limits) > 1:
        allowance = "which used up one of the limits"
    elif strategy.bucket:
        refilled = round(float(strategy.bucket.per_ms) * max(elapsed, 0), 2)
        allowance = f"against a burst of {amount(strategy.limit)} plus {amount(refilled)} refilled"
    else:
        allowance = f"against a limit of {amount(strategy.limit)}"
    need = f", and this cost {amount(run.cost)}" if run.cost != 1 else ""
    retry = f"; room again after {length(run.retry_after_ms)}" if run.retry_after_ms else ""
    return f"{amount(run.admitted)} admitted {stretch}, {allowance}{need}{retry}"


def key_detail_lines(detail: KeyDetail, show_key: Callable[[str], str]) -> list[str]:
    bursts = [
        (instant(b.start_ms, exact=True), length(b.end_ms - b.start_ms), b.requests, b.denied)
        for b in detail.bursts
    ]
    runs = [(instant(run.start_ms, exact=True), run.denied, why(run, detail.strategy)) for run in detail.runs]
    largest = f"; the {len(bursts)} largest" if len(bursts) < detail.burst_count else ""
    longest = f"; the {len(runs)} longest" if len(runs) < detail.run_count else ""
    pause = length(detail.burst_gap_ms)
    lines = [f"{counted(detail.burst_count, 'burst')}, each ended by a pause of over {pause}{largest}"]
    if bursts:
        lines += layout.table(("began", "lasted", "requests", "denied"), bursts, "<>>>")
    if runs:
        lines.append(f"{counted(detail.run_count, 'run')} of denials{longest}")
        lines += layout.table(("began", "denied", "why"), runs, "<><")
    figures = f"{counted(detail.requests, 'request')}, {detail.denied:,} denied"
    heading = f"Key {show_key(detail.key)} under {detail.strategy.spec}: {figures}"
    return [heading, *(f"  {line}" for line in lines)]


def key_detail_document(detail: KeyDetail, show_key: Callable[[str], str]) -> dict[str, Any]:
    def figures(row: Any) -> dict[str, Any]:
        return {name: number(value) for name, value in asdict(row).items()}

    return {
        "key": show_key(detail.key),
        **{name: getattr(detail, name) for name in ("requests", "denied", "burst_count", "run_count")},
        "bursts": list(map(figures, detail.bursts)),
        "runs": [{**figures(run), "why": why(run, detail.strategy)} for run in detail.runs],
    }
