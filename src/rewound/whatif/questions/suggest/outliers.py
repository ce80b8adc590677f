"""Finds the keys that send far more than the rest, and tells those that stand apart from shared addresses.

People behind one address add up to a busy key, but its requests still come as theirs do: in page loads, with the
assets, at no fixed pace.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from rewound.traffic.identities import Identity
from rewound.whatif.engine.groups import Bools, Floats, Groups, Ints
from rewound.whatif.measures.peaks import key_peaks
from rewound.whatif.questions.suggest.needs import MINUTE, backlogs

# Busy is a backlog, at one request a minute, of this many times that of 95% of the keys, and at least the floor.
_TIMES_THE_REST = 4
_FLOORS = {"pages": 100, "logins": 20}
_MOST_BUSY, _MOST_REQUESTS, _USUAL_KEYS = 20_000, 5000, 300
_PAGE_LOAD_MS = 5000
_FEWEST_AGENTS = 3
# How many times the busiest usual key's requests, and its pace, one address may have with nothing else to show.
_MOST_VISITORS, _FASTEST_CROWD = 100, 15
_ASSETS_OF_A_SITE = 0.25
_CRAWLER = re.compile(r"(?i)(?<!cu)bot\b|crawl|spider|scrap")
_PROGRAM = re.compile(r"(?i)python|curl|wget|go-http|java/|libwww|httpclient|axios|node-fetch|headless")


@dataclass(frozen=True)
class Finding:
    """Of a busy key."""

    stands_apart: bool
    why: str


@dataclass(frozen=True)
class _Conduct:
    """Of one key, or of all that are not busy: then `requests` and `pace` are the most that one of them has."""

    requests: int
    pace: int  # the requests in its busiest minute
    assets: float  # shares of the requests
    logins: float
    clumps: Floats
    is_steady: bool = False


def judge_busy_keys(
    views: Mapping[str, Groups], identify: Callable[[Ints], Mapping[int, Identity]], resolution_ms: int
) -> dict[int, Finding]:
    """By group. `views` has the requests of each kind, and under "all" every one."""
    every = views["all"]
    sizes = {kind: views[kind].sizes if kind in views else 0 * every.sizes for kind in ("assets", "logins")}
    is_busy = _busy(views.get("pages", every), _FLOORS["pages"]) | _busy(every, 3 * _FLOORS["pages"])
    if "logins" in views:
        is_busy |= _busy(views["logins"], _FLOORS["logins"])
    busy, rest = np.flatnonzero(is_busy), np.flatnonzero(~is_busy)
    if not len(busy) or not len(rest):
        return {}
    busy = busy[np.argsort(-every.sizes[busy], kind="stable")[:_MOST_BUSY]]
    total = every.sizes[rest].sum()
    assets, logins = (sizes[kind][rest].sum() / total for kind in sizes)
    # A gallery's thumbnails are no burst of their visitor's making.
    timed = views["pages"] if assets >= _ASSETS_OF_A_SITE else every
    paces = key_peaks(timed.starts, timed.at, None, MINUTE)
    widths = [max(width, resolution_ms) for width in (_PAGE_LOAD_MS, MINUTE)]
    instants = [at for key in rest[:: -(-len(rest) // _USUAL_KEYS)] if len(at := _instants(timed, key))]
    clumps = np.sum([_clumps(at, widths) * len(at) for at in instants], axis=0) / max(
        1, sum(map(len, instants))
    )
    usual = _Conduct(
        int(every.sizes[rest].max()),
        int(paces[rest].max(initial=1)),
        assets,
        logins,
        np.maximum(clumps, [1, 1]),
    )
    findings, identities = {}, identify(busy)
    for key in busy.tolist():
        requests, at = int(every.sizes[key]), _instants(timed, key)
        assets, logins = (sizes[kind][key] / requests for kind in sizes)
        own = _Conduct(
            requests, int(paces[key]), assets, logins, _clumps(at, widths), _is_steady(at, resolution_ms)
        )
        findings[key] = _judge(own, usual, identities.get(key))
    return findings


def _judge(own: _Conduct, usual: _Conduct, who: Identity | None) -> Finding:
    serves_pages = usual.assets >= _ASSETS_OF_A_SITE
    has_page_loads = serves_pages or usual.clumps[0] > 4
    agent = who.user_agent if who and who.user_agent and who.user_agent_share > 0.5 else ""
    signs = {
        "mostly logs in": own.logins > max(0.5, 3 * usual.logins),
        "says it is a program": _CRAWLER.search(agent) or (serves_pages and _PROGRAM.search(agent)),
        "keeps a steady pace": own.is_steady,
        "loads no assets": serves_pages and own.assets < 0.1 * usual.assets,
        "sends long bursts": (own.clumps > np.maximum(4 * usual.clumps, 30)).any(),
        "sends no page loads": has_page_loads and not serves_pages and own.clumps[0] < usual.clumps[0] / 4,
        "is far faster than any usual client": not has_page_loads and own.pace > _FASTEST_CROWD * usual.pace,
    }
    if found := [sign for sign, holds in signs.items() if holds]:
        return Finding(True, ", ".join(found))
    if who and who.user_agents >= _FEWEST_AGENTS:
        return Finding(False, "looks like several people behind one address")
    if (times := own.requests // usual.requests) > _MOST_VISITORS * (5 if has_page_loads else 1):
        return Finding(True, f"sends {times:,} times as much as any usual client")
    return Finding(False, "sends more than the others, but in the same way")


def _busy(groups: Groups, floor: int) -> Bools:
    sizes = groups.sizes
    present = np.flatnonzero(sizes)
    levels = backlogs(groups, present, [1 / MINUTE])[:, 0]
    bar = float(floor)
    if len(levels) >= 4:
        # The busiest may be a tenth of a small site's keys, and must not set the bar themselves.
        bulk = levels[levels <= 10 * np.quantile(levels, 0.75, method="lower")]
        bar = max(bar, _TIMES_THE_REST * float(np.quantile(bulk, 0.95, method="lower")))
    is_busy = np.zeros(len(sizes), bool)
    is_busy[present] = levels >= bar
    return is_busy


def _instants(groups: Groups, key: int) -> Floats:
    return groups.at[groups.starts[key] : min(groups.starts[key + 1], groups.starts[key] + _MOST_REQUESTS)]


def _neighbours(at: Floats, width: float) -> tuple[Ints, Ints]:
    """The counts of each two stretches in a row, unless both are empty."""
    stretches, counts = np.unique(at // width, return_counts=True)
    series = np.insert(counts, np.flatnonzero(np.diff(stretches) > 1) + 1, 0)
    return np.append(0, series), np.append(series, 0)


def _clumps(at: Floats, widths: list[int]) -> Floats:
    """About how many requests come together within each width: 1 for independent ones, and less for even ones.

    It stays the same when several clients of one sort are added up.
    """
    steps = (np.subtract(*_neighbours(at, width)) for width in widths)
    return np.array([(each**2).sum() / (2 * max(1, len(at))) for each in steps])


def _is_steady(at: Floats, resolution_ms: int) -> bool:
    """Whether stretches of about ten requests differ much less than chance would have them."""
    if len(at) < 2:
        return False
    gap = np.minimum(np.diff(at), MINUTE).mean()
    step = max(1000, resolution_ms)
    before, after = _neighbours(at, max(1, round(10 * gap / step)) * step)
    # Half of all pairs are this close by chance.
    return len(before) >= 25 and bool(((before - after) ** 2 < 0.45 * (before + after)).mean() >= 0.85)
