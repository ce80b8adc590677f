"""Seeded traffic of a site with visitors, offices behind one address each, and scrapers."""

import numpy as np
import polars as pl

START_MS = 1_767_600_000_000
BROWSERS = [
    f"Mozilla/5.0 ({system}) Browser/{n}" for system in ("Windows", "Mac", "Android") for n in range(4)
]


def _page_loads(draw, who, at, agents, assets):
    """Each load's page, and then the assets that the browser has not cached."""
    counts = 1 + draw.poisson(assets, len(at)) * (draw.random(len(at)) < 0.7)
    is_asset = np.ones(counts.sum(), bool)
    is_asset[counts.cumsum() - counts] = False
    late = is_asset * (40 + draw.exponential(250, len(is_asset)))
    return pl.DataFrame(
        {
            "who": who.repeat(counts),
            "at": at.repeat(counts) + late,
            "kind": is_asset.astype(int),
            "agent": agents.repeat(counts),
        }
    )


def _scraper(draw, kind, span):
    if kind == "fast":
        rate, length = draw.uniform(5, 15), draw.uniform(0.03, 0.08) * span
        return draw.uniform(0, span - length) + np.sort(draw.uniform(0, length, int(rate * length / 1000)))
    if kind == "steady":
        gap = draw.uniform(600, 1500)
        return np.cumsum(gap * draw.uniform(0.8, 1.2, int(span / gap * 0.98)))
    if kind == "guesser":
        return draw.uniform(0, span / 2) + np.cumsum(draw.exponential(4000, 600))
    starts = draw.uniform(0, span - 60_000, int(span / 900_000))
    return (starts[:, None] + draw.uniform(0, draw.uniform(5000, 20_000), (len(starts), 400))).ravel()


def site(
    seed, visitors=1500, hours=4, offices=3, scrapers=("fast", "steady", "bursty"), assets=12, agents=True
):
    """A request a row, in order of time. `role` is what `suggest` must find out."""
    draw, span = np.random.default_rng(seed), hours * 3_600_000
    pages = np.ceil(draw.lognormal(1.0, 0.9, visitors)).astype(int)
    who = np.arange(visitors).repeat(pages)
    clock = draw.lognormal(9.8, 0.9, len(who)).cumsum()
    at = clock - clock[pages.cumsum() - pages].repeat(pages) + draw.uniform(0, span * 0.97, visitors)[who]
    parts, roles = [_page_loads(draw, who, at, who % len(BROWSERS), assets)], ["visitor"] * visitors
    for _ in range(offices):
        loads = int(draw.integers(10, 40) * hours * 20)
        own = np.full(loads, len(roles)), draw.uniform(0, span, loads), draw.integers(0, 6, loads)
        parts.append(_page_loads(draw, *own, assets))
        roles.append("office")
    for kind in scrapers:
        at = _scraper(draw, kind, span)
        posing = draw.integers(0, len(BROWSERS), len(at) if draw.random() < 0.5 else 1)
        columns = {
            "who": len(roles),
            "at": at,
            "kind": 2 * (kind == "guesser"),
            "agent": np.resize(posing, len(at)),
        }
        parts.append(pl.DataFrame(columns, schema=parts[0].schema))
        roles.append(kind)
    rows = pl.concat(parts).filter(pl.col("at") < span).sort("at")
    number, kind, who = pl.Series(draw.integers(0, 5000, rows.height)), pl.col("kind"), pl.col("who")
    table = rows.select(
        client=pl.format("10.{}.{}.{}", who // 65536, who // 256 % 256, who % 256),
        time=pl.col("at").cast(pl.Int64) + START_MS,
        method=pl.when(kind == 2).then(pl.lit("POST")).otherwise(pl.lit("GET")),
        path=pl.when(kind == 2)
        .then(pl.lit("/account/login"))
        .when(kind == 1)
        .then(pl.format("/static/{}.css", number % 40))
        .otherwise(pl.format("/product/{}", number)),
        user_agent=pl.Series(BROWSERS).gather(rows["agent"]),
        role=pl.Series(roles).gather(rows["who"]),
    )
    return table if agents else table.drop("user_agent")


def write_log(table, path):
    """In the combined format, whose times are whole seconds."""
    time = pl.from_epoch("time", "ms").dt.strftime("%d/%b/%Y:%H:%M:%S +0000")
    line = pl.format(
        '{} - - [{}] "{} {} HTTP/1.1" 200 512 "-" "{}"', "client", time, "method", "path", "user_agent"
    )
    table.select(line).write_csv(path, include_header=False, quote_style="never")
    return path
