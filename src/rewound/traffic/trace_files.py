"""Traces on disk: JSON, plain or compressed, or Parquet with the same header in its metadata."""

import gzip
import os
import re
from array import array
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from rewound.files import replacing
from rewound.limiter.decision import MAX_FLOAT
from rewound.refusal import concerning
from rewound.trace import Trace, parse_trace, serialize_trace
from rewound.trace.codec import MAX_JSON_BYTES, TraceHeader, decode, malformed
from rewound.trace.model import COLUMN_TYPES, Steps
from rewound.traffic import open_bytes
from rewound.traffic.errors import misused

_METADATA_KEY = "rewound.trace"
_PARQUET = b"PAR1"
_TRACE_WORD = re.compile(
    rb'"(version|redacted|truncated|dropped|fingerprint|steps|luaSha1|retryAfterMs)"\s*:'
)
_SECOND_RECORD = re.compile(rb"\}\r?\n\s*\{")
_PARQUET_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


def is_trace(path: Path) -> bool:
    """True of a damaged trace too, so that it is refused as one and not read as a log."""
    if not path.is_file():
        return False
    with open_bytes(path) as stream:
        head = stream.read(16_384)
    if head.startswith(_PARQUET):
        try:
            return _METADATA_KEY in pl.read_parquet_metadata(path)
        except _PARQUET_ERRORS:
            return False
    words = set(_TRACE_WORD.findall(head))
    is_object = head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
    return len(words) >= (2 if is_object else 5) and not _SECOND_RECORD.search(head)


def load_trace(path: str | os.PathLike[str]) -> Trace:
    with concerning(os.fspath(path)):
        with open_bytes(Path(path)) as stream:
            blocks = [stream.read(1 << 20)]
            if blocks[0].startswith(_PARQUET):
                return _read_parquet(Path(path))
            while blocks[-1] and len(blocks) <= MAX_JSON_BYTES >> 20:
                blocks.append(stream.read(1 << 20))
        return parse_trace(b"".join(blocks))


def save_trace(trace: Trace, path: str | os.PathLike[str]) -> None:
    """The name's ending chooses the form: .json, .json.gz or .parquet."""
    name = os.fspath(path).lower()
    if not name.endswith((".json", ".json.gz", ".parquet")):
        message = (
            f"{os.fspath(path)}: a trace is saved as .json, .json.gz or .parquet; use one of those endings"
        )
        raise misused(message)
    with replacing(path) as scratch:
        if name.endswith(".parquet"):
            header = msgspec.json.encode(TraceHeader.of(trace)).decode()
            steps_frame(trace).write_parquet(scratch, metadata={_METADATA_KEY: header})
        else:
            text = serialize_trace(trace).encode()
            scratch.write_bytes(gzip.compress(text, 6) if name.endswith(".gz") else text)


def steps_frame(trace: Trace) -> pl.DataFrame:
    columns = {name: pl.Series(np.asarray(column)) for name, column in trace.steps.columns.items()}
    columns["key"] = pl.Series(trace.steps.keys, dtype=pl.String).gather(columns["key"])
    columns["allowed"] = columns["allowed"].cast(pl.Boolean)
    return pl.DataFrame({name: columns[name] for name in COLUMN_TYPES if name in columns})


def _read_parquet(path: Path) -> Trace:
    try:
        header = decode(pl.read_parquet_metadata(path).get(_METADATA_KEY, "{}"), TraceHeader)
        scan = pl.scan_parquet(path, glob=False)
        header.check_count(scan.select(pl.len()).collect().item())  # before anything is allocated for it
        schema = scan.collect_schema()
        names = [name for name in COLUMN_TYPES if name != "delay_ms" or name in schema]
        for name in names:
            expected = {"key": pl.String, "allowed": pl.Boolean}.get(name)
            if name not in schema or not (
                schema[name] == expected if expected else schema[name].is_numeric()
            ):
                raise malformed(f"the column `{name}` is missing or has the wrong type")
        frame = scan.select(names).collect()
    except _PARQUET_ERRORS as error:
        raise malformed(str(error).partition("\n")[0]) from None
    for name in names:
        if (invalid := _invalid(frame[name])).any():
            raise malformed(f"`{name}` is {frame[name][invalid.arg_max() or 0]} in step {invalid.arg_max()}")
    keys = frame["key"].unique(maintain_order=True)
    frame = frame.with_columns(pl.col("key").cast(pl.Enum(keys)).to_physical())
    columns = {
        name: array(COLUMN_TYPES[name], frame[name].to_numpy().astype(COLUMN_TYPES[name]).tobytes())
        for name in names
    }
    return header.with_steps(Steps(tuple(keys), columns))


def _invalid(column: pl.Series) -> pl.Series:
    if column.name in ("key", "allowed"):
        return column.is_null()
    column = column.cast(pl.Float64)
    valid = column.abs() <= MAX_FLOAT if column.name in ("at", "cost") else column.is_finite()
    return ~(valid & (column > 0) if column.name == "cost" else valid).fill_null(False)
