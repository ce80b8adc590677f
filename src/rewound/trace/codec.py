"""The version 1 trace as JSON."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import count, repeat
from struct import pack_into
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import UNSET, Meta, UnsetType

from rewound.limiter.decision import MAX_FLOAT
from rewound.refusal import Reason, ReplayRefusedError
from rewound.trace.model import (
    COLUMN_TYPES,
    DECISION_FIELDS,
    MAX_STEPS,
    TRACE_FORMAT_VERSION,
    Fingerprint,
    Steps,
    Trace,
    number,
)

MAX_JSON_BYTES = 1 << 30
_BLOCK = 512


class _Decision(msgspec.Struct, rename="camel", gc=False, omit_defaults=True):
    allowed: bool
    limit: float
    remaining: float
    reset_at: float
    retry_after_ms: float
    delay_ms: float = 0


class _Step(msgspec.Struct, gc=False):
    key: str
    cost: Annotated[float, Meta(gt=0, le=MAX_FLOAT)]
    at: Annotated[float, Meta(ge=-MAX_FLOAT, le=MAX_FLOAT)]
    decision: _Decision


class _Versioned(msgspec.Struct):
    version: Any = None


class TraceHeader(msgspec.Struct, kw_only=True):
    version: Any
    redacted: bool
    truncated: bool
    dropped: Annotated[int, Meta(ge=0)]
    count: int | UnsetType = UNSET
    fingerprint: Fingerprint

    @staticmethod
    def of(trace: Trace) -> "TraceHeader":
        fields = {name: getattr(trace, name) for name in TraceHeader.__struct_fields__ if name != "count"}
        return TraceHeader(**fields, count=len(trace.steps))

    def check_count(self, steps: int) -> None:
        if self.count is UNSET and not self.fingerprint.from_throttlekit:
            raise malformed("`count` is missing")
        if self.count not in (UNSET, steps):
            raise malformed(f"`count` is {self.count:,}, but `steps` holds {steps:,}")
        if steps > MAX_STEPS:
            raise malformed(f"`steps` holds {steps:,}, and the most is {MAX_STEPS:,}", "record a shorter one")

    def with_steps(self, steps: Steps) -> Trace:
        self.check_count(len(steps))
        return Trace(self.fingerprint, steps, self.redacted, self.truncated, self.dropped)


class _Document(TraceHeader, kw_only=True):
    steps: list[msgspec.Raw]


_decode_block = msgspec.json.Decoder(list[_Step]).decode


Decoded = TypeVar("Decoded", bound=TraceHeader)


def malformed(problem: str, remedy: str = "use an unedited copy, or record it again") -> ReplayRefusedError:
    return ReplayRefusedError(Reason.TRACE_MALFORMED, f"the trace is malformed: {problem}; {remedy}")


def check_version(version: object) -> None:
    if isinstance(version, bool) or version != TRACE_FORMAT_VERSION:
        found = "no `version`" if version is None else f"version {version!r:.40}"
        raise ReplayRefusedError(
            Reason.TRACE_FORMAT_VERSION,
            f"the trace has {found}, and this build reads version {TRACE_FORMAT_VERSION}; "
            "upgrade rewound, or record it again",
        )


def decode(text: str | bytes, shape: type[Decoded]) -> Decoded:
    try:
        try:
            decoded = msgspec.json.decode(text, type=shape)
        except msgspec.ValidationError:
            # Another version may have another shape, and that is the better thing to be told.
            check_version(msgspec.json.decode(text, type=_Versioned).version)
            raise
    except (msgspec.DecodeError, UnicodeError) as error:
        raise malformed(str(error)[:300]) from None
    except RecursionError:
        raise malformed("it is nested too deeply") from None
    check_version(decoded.version)
    return decoded


def parse_trace(text: str | bytes | Mapping[str, Any]) -> Trace:
    """Refuses a trace of another version, or a malformed one. Whether it can be replayed is checked later."""
    if isinstance(text, Mapping):
        try:
            text = msgspec.json.encode(text)
        except (TypeError, ValueError, RecursionError) as error:
            raise malformed(str(error)) from None
    _check_size(len(text))
    text = text.removeprefix("\ufeff") if isinstance(text, str) else text.removeprefix(b"\xef\xbb\xbf")
    document = decode(text, _Document)
    size = len(document.steps)
    ids: defaultdict[str, int] = defaultdict(count().__next__)
    columns: dict[str, array[Any]] = {"key": array(COLUMN_TYPES["key"])}
    keys: list[str] = []
    # Only a block of steps exists as objects at a time, which keeps them in the processor's cache.
    for start in range(0, size, _BLOCK):
        steps = _steps_from(document, start)
        keys += [step.key for step in steps]
        if len(keys) >= 64 * _BLOCK or start + _BLOCK >= size:  # seldom, so that `ids` stays there too
            columns["key"].fromlist(list(map(ids.__getitem__, keys)))
            keys.clear()
        for name, values in _columns_of(steps).items():
            if any(values):
                column = columns.get(name) or columns.setdefault(name, array(COLUMN_TYPES[name], [0]) * size)
                pack_into(f"{len(values)}{column.typecode}", column, start * column.itemsize, *values)
    for name in COLUMN_TYPES.keys() - {*columns, "delay_ms"}:
        columns[name] = array(COLUMN_TYPES[name], [0]) * size
    return document.with_steps(Steps(tuple(ids), columns))


def _columns_of(steps: list[_Step]) -> dict[str, list[Any]]:
    decisions = [step.decision for step in steps]
    return {
        "cost": [step.cost for step in steps],
        "at": [step.at for step in steps],
        "allowed": [decision.allowed for decision in decisions],
        "limit": [decision.limit for decision in decisions],
        "remaining": [decision.remaining for decision in decisions],
        "reset_at": [decision.reset_at for decision in decisions],
        "retry_after_ms": [decision.retry_after_ms for decision in decisions],
        "delay_ms": [decision.delay_ms for decision in decisions],
    }


def _steps_from(document: _Document, start: int) -> list[_Step]:
    try:
        return _decode_block(b"[%b]" % b",".join(document.steps[start : start + _BLOCK]))
    except (msgspec.DecodeError, UnicodeError) as error:
        problem = re.sub(r"`\$\[(\d+)\]", lambda found: f"`$.steps[{start + int(found[1])}]", str(error))
        raise malformed(problem[:300]) from None
    except RecursionError:
        raise malformed("it is nested too deeply") from None


def serialize_trace(trace: Trace) -> str:
    keys, columns = trace.steps.keys, trace.steps.columns
    delays = _numbers(columns["delay_ms"]) if "delay_ms" in columns else repeat(0)
    numeric = (_numbers(columns[name]) for name in DECISION_FIELDS[1:-1])
    decisions = map(_Decision, map(bool, columns["allowed"]), *numeric, delays)
    names = map(keys.__getitem__, columns["key"])
    steps = list(map(_Step, names, _numbers(columns["cost"]), _numbers(columns["at"]), decisions))
    encoded = msgspec.json.encode({**msgspec.structs.asdict(TraceHeader.of(trace)), "steps": steps})
    _check_size(len(encoded))
    return encoded.decode()


def _numbers(column: "array[float]") -> Iterable[float]:
    return map(int if all(map(float.is_integer, column)) else number, column)


def _check_size(size: int) -> None:
    if size > MAX_JSON_BYTES:
        raise malformed("as JSON it is larger than 1 GiB", "save a trace this long as Parquet")
