"""Seeded traffic that looks like a site's: skewed clients, page-load bursts, lines slightly out of order."""

import re

import numpy as np
import polars as pl

from benchmarks.harness import DATA

START_MS = 1_717_200_000_000
LINES_PER_CLIENT = 26
SECTIONS = ["api/v1/users", "api/v1/orders", "api/v2/search", "static/js", "static/img", "products", "blog"]
SECTIONS += [f"app{number}" for number in range(13)]
AGENTS = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/125.0.0.0",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148 Safari/604.1",
    "Mozilla/5.0 (X11; Linux x86_64; rv:126.0) Gecko/20100101 Firefox/126.0",
    "Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/605.1.15 Version/17.5 Safari/605.1.15",
    "python-requests/2.32.3",
]
REFERERS = ["-", "https://www.example.com/", "https://www.example.com/products/spring-sale?page=2"]
COMBINED = '{client} - - [{local}] "{method} {path} HTTP/1.1" {status} {bytes} "{referer}" "{agent}"'


def requests(count, seed=1):
    """A day's requests in the order in which they ended, with `at` and `took` in milliseconds."""
    random = np.random.default_rng(seed)
    sizes = random.geometric(0.25, count // 3 + 8)
    burst = np.repeat(np.arange(len(sizes)), sizes)[:count]
    clients = max(1, int(count / LINES_PER_CLIENT * 1.17))
    client = (random.random(len(sizes)) ** 3 * clients).astype(np.int64)[burst]
    at = START_MS + random.integers(0, 86_400_000, len(sizes))[burst]
    at += random.exponential(700, count).astype(np.int64)
    took = random.lognormal(3.5, 1.2, count).astype(np.int64)

    def one_of(values, picks):
        return pl.Series(values).gather(picks)

    address = (pl.col("number") * 2_654_435_761 + 184_549_376) % 2**32
    return (
        pl.LazyFrame({"number": client, "at": at, "took": took})
        .sort(pl.col("at") + pl.col("took"), maintain_order=True)
        .with_columns(
            section=one_of(SECTIONS, (random.random(count) ** 2 * len(SECTIONS)).astype(np.int64)),
            item=pl.Series(random.integers(1, 100_000, count)),
            method=one_of(["GET"] * 9 + ["POST"], random.integers(0, 10, count)),
            status=one_of([200] * 17 + [304, 404, 500], random.integers(0, 20, count)),
            bytes=pl.Series(random.lognormal(8, 1.5, count).astype(np.int64)),
            referer=one_of(REFERERS, random.integers(0, len(REFERERS), count)),
        )
        .with_columns(
            client=pl.format("{}.{}.{}.{}", *(address // 256**place % 256 for place in (3, 2, 1, 0))),
            path=pl.when(pl.col("item") % 50 == 0)
            .then(pl.lit("/login"))
            .otherwise(pl.format("/{}/{}", "section", "item")),
            agent=pl.lit(pl.Series(AGENTS)).gather(pl.col("number") % len(AGENTS)),
        )
        .drop("section", "item")
        .collect()
    )


def stamps(milliseconds, layout):
    """Formats each distinct time once."""
    times = milliseconds.unique()
    return milliseconds.replace_strict(times, times.cast(pl.Datetime("ms")).dt.strftime(layout))


def write_lines(path, frame, template, header=""):
    """Writes a line a row; `{name}` in the template stands for a column."""
    pieces = re.split(r"\{(\w+)\}", template)
    parts = [pl.col(piece) if index % 2 else pl.lit(piece) for index, piece in enumerate(pieces)]
    with path.open("wb") as file:
        file.write(header.encode())
        for rows in frame.iter_slices(500_000):
            rows.select(pl.concat_str(parts)).write_csv(file, include_header=False, quote_style="never")


def cached(name, write):
    path = DATA / name
    if not path.exists():
        DATA.mkdir(exist_ok=True)
        partial = path.with_name(f"{name}.{np.random.default_rng().integers(1 << 32)}.partial")
        write(partial)
        partial.replace(path)
    return path


def combined_log(lines):
    """A combined log of about 200 bytes a line, with one client for every 26 lines."""

    def write(path):
        frame = requests(lines)
        local = stamps(frame["at"] // 1000 * 1000, "%d/%b/%Y:%H:%M:%S +0000")
        write_lines(path, frame.with_columns(local=local), COMBINED)

    return cached(f"combined-{lines}.log", write)
