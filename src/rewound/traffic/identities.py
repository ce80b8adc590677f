"""Says who a key is, by the user agent and the paths in a sample of its requests."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from rewound.refusal import ReplayRefusedError
from rewound.traffic.columns import Catalog
from rewound.traffic.names import plain
from rewound.traffic.places import Places, Rows

Key = TypeVar("Key")
_NAMES = {
    "user_agent": ("useragent", "httpuseragent", "csuseragent", "useragentoriginal", "agent", "ua"),
    "path": (
        "path",
        "urlpath",
        "requestpath",
        "csuristem",
        "uri",
        "requesturi",
        "url",
        "requesturl",
        "endpoint",
    ),
    "method": ("method", "httpmethod", "requestmethod", "csmethod", "verb"),
}
_NUMBERED_PART = r"/(?:[^/v][^/]*|v[^/0-9][^/]*)?[0-9][^/]*"  # But not a version.
_SAMPLE, _ENOUGH, _PATHS, _FEWEST_BLOCKS, _MOST_BLOCKS = 200, 10, 3, 12, 40


@dataclass(frozen=True)
class Identity:
    """The shares are of the requests that were sampled. A path with numbers has `*` for them, if it is rare."""

    user_agent: str | None
    user_agent_share: float
    user_agents: int
    paths: tuple[tuple[str, float], ...]
    sampled: int


def column_for(meaning: str, catalog: Catalog) -> str | None:
    """The column of the user agent, the path or the method, if there is one."""
    whole = {plain(name): name for name in catalog.columns}
    last = {plain(name.rpartition(".")[2]): name for name in catalog.columns}
    return next((names[word] for names in (whole, last) for word in _NAMES[meaning] if word in names), None)


def identify(places: Places, rows: Mapping[Key, Rows]) -> dict[Key, Identity]:
    """A key is left out if the traffic does not say, or if its lines cannot be read again quickly."""
    picks = {name: partial(column_for, name) for name in ("user_agent", "path")}
    if not any(pick(catalog) for pick in picks.values() for catalog in places.catalogs) or not rows:
        return {}
    samples = _samples(places, list(rows.values()))
    owners, wanted = np.arange(len(rows)).repeat(list(map(len, samples))), np.concatenate(samples)
    distinct, back = np.unique(wanted, return_inverse=True)
    with suppress(OSError, ReplayRefusedError):  # A log may have been rotated since, or lie on a cluster.
        if len(distinct) and (found := places.read_again(distinct, picks)).height == len(distinct):
            keys = list(rows)
            return {keys[at]: each for at, each in _summaries(found[back].with_columns(owner=owners)).items()}
    return {}


def _samples(places: Places, rows: list[Rows]) -> list[Rows]:
    """Takes them from few blocks: each time the one that has the most keys which still need some."""
    owners, at_hand = list(map(places.spans_of, rows)), places.is_at_hand()
    counts = np.array([np.bincount(each, minlength=len(at_hand)) for each in owners]) * at_hand
    lacking, chosen = np.minimum(counts.sum(axis=1), _ENOUGH), np.zeros(len(at_hand), bool)
    for _ in range(min(max(_FEWEST_BLOCKS, len(rows) // 4), _MOST_BLOCKS)):
        gains = np.minimum(counts, lacking[:, None]).sum(axis=0) * ~chosen
        if not gains.any():
            break
        chosen[best := gains.argmax()] = True
        lacking -= np.minimum(lacking, counts[:, best])
    found = (each[chosen[spans]] for each, spans in zip(rows, owners, strict=True))
    return [each[:: -(-len(each) // _SAMPLE) or 1] for each in found]


def _summaries(sample: pl.DataFrame) -> dict[int, Identity]:
    path, agent = pl.col("path"), pl.col("user_agent")
    # A query may hold a token.
    bare = path.str.replace(r"^[a-zA-Z]+://[^/]*", "").str.replace(r"[?#].*", "")
    sample = sample.with_columns(agent.replace(["", "-"], None), bare.replace(["", "-"], None))
    is_rare = pl.len().over("owner", "path") * 5 < pl.len().over("owner")
    sample = sample.with_columns(
        pl.when(is_rare).then(path.str.replace_all(_NUMBERED_PART, "/*")).otherwise(path)
    )
    ranked = {}
    for name in ("user_agent", "path"):
        counts = (
            sample.drop_nulls(name).group_by("owner", name).len().sort("len", name, descending=[True, False])
        )
        ranked[name] = counts.rows_by_key("owner")
    summaries = {}
    for owner, size in sample.group_by("owner").len().iter_rows():
        agents, paths = ranked["user_agent"].get(owner, []), ranked["path"].get(owner, [])[:_PATHS]
        text, count = agents[0] if agents else (None, 0)
        shares = tuple((each, round(seen / size, 3)) for each, seen in paths)
        summaries[owner] = Identity(text, round(count / size, 3), len(agents), shares, size)
    return summaries
