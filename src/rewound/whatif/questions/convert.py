"""`convert`: saves a trace in another form, or logs as one table."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from rewound.refusal import Reason, ReplayRefusedError
from rewound.traffic import Reading, open_traffic
from rewound.traffic.errors import misused
from rewound.traffic.export import table_form, write_table
from rewound.traffic.trace_files import load_trace, save_trace, steps_frame
from rewound.whatif.workloads.loading import Loading, Traffic, find_traces, trace_reading

_KEPT = {
    "user": pl.String,
    "method": pl.String,
    "path": pl.String,
    "status": pl.Int16,
    "user_agent": pl.String,
}


def convert(traffic: Traffic, target: Path, loading: Loading) -> tuple[str, Reading, int]:
    """Returns what was written ("trace" or "table"), what was read, and how many rows."""
    if loading.scheduler:
        raise misused("convert runs in this process; leave out --scheduler")
    traces = list(find_traces(traffic, loading).values())
    if not traces:
        return "table", *_convert_logs(traffic, target, loading)
    if len(traces) > 1:
        message = "each trace starts from a cold limiter, so they cannot be joined; convert one at a time"
        raise misused(message)
    trace = load_trace(traces[0]) if isinstance(traces[0], Path) else traces[0]
    trace = trace.kept_prefix() if loading.kept_prefix else trace
    reading = trace_reading((), len(trace.steps), ())
    if target.name.lower().endswith((".json", ".json.gz", ".parquet")):
        save_trace(trace, target)
        return "trace", reading, reading.rows
    if trace.truncated or trace.dropped:
        message = (
            "a table could not say that this trace is truncated; pass --kept-prefix to write the kept part"
        )
        raise ReplayRefusedError(Reason.TRACE_TRUNCATED, message)
    write_table(target, iter([steps_frame(trace)]))
    return "table", reading, reading.rows


def _convert_logs(traffic: Traffic, target: Path, loading: Loading) -> tuple[Reading, int]:
    table_form(target)
    scan = open_traffic(traffic, loading.options, extra=list(_KEPT))
    (view,), tallies, readings = scan.views, [], []
    columns = [
        pl.col(view.key).alias("client" if view.key_label == "client" else "key"),
        pl.col("at").cast(pl.Datetime("ms", "UTC")).alias("time"),
        *([pl.col(view.cost).alias("cost")] if view.cost else []),
        *(pl.col(name).cast(_KEPT[name], strict=False) for name in scan.extra_columns),
    ]

    def frames() -> Iterator[pl.DataFrame]:
        for batch in scan.stream(loading.progress):
            tallies.append(batch.tally)
            yield batch.frame.select(columns)
        readings.append(scan.finish(tallies))  # a refusal here still leaves no file behind

    write_table(target, frames())
    return readings[0], sum(tally.kept for tally in tallies)
