"""The version 1 trace as JSON."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import count, repeat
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


class Header(msgspec.Struct, kw_only=True):
    version: Any
    redacted: bool
    truncated: bool
    dropped: Annotated[int, Meta(ge=0)]
    count: int | UnsetType = UNSET
    fingerprint: Fingerprint

    @staticmethod
    def of(trace: Trace) -> "Header":
        fields = {name: getattr(trace, name) for name in Header.__struct_fields__ if name != "count"}
        return Header(**fields, count=len(trace.steps))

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


class _Document(Header, kw_only=True):
    steps: list[_Step]


Decoded = TypeVar("Decoded", bound=Header)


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
    ids: defaultdict[str, int] = defaultdict(count().__next__)
    columns: dict[str, array[Any]] = {name: array(code) for name, code in COLUMN_TYPES.items()}
    # Column by column within a block that fits the processor's cache.
    for start in range(0, len(document.steps), 2048):
        steps = document.steps[start : start + 2048]
        decisions = [step.decision for step in steps]
        columns["key"].fromlist([ids[step.key] for step in steps])
        columns["cost"].fromlist([step.cost for step in steps])
        columns["at"].fromlist([step.at for step in steps])
        columns["allowed"].frombytes(bytes([decision.allowed for decision in decisions]))
        columns["limit"].fromlist([decision.limit for decision in decisions])
        columns["remaining"].fromlist([decision.remaining for decision in decisions])
        columns["reset_at"].fromlist([decision.reset_at for decision in decisions])
        columns["retry_after_ms"].fromlist([decision.retry_after_ms for decision in decisions])
        columns["delay_ms"].fromlist([decision.delay_ms for decision in decisions])
    if columns["delay_ms"].tobytes() == bytes(8 * len(document.steps)):
        del columns["delay_ms"]
    return document.with_steps(Steps(tuple(ids), columns))


def serialize_trace(trace: Trace) -> str:
    keys, columns = trace.steps.keys, trace.steps.columns
    delays = _numbers(columns["delay_ms"]) if "delay_ms" in columns else repeat(0)
    numeric = (_numbers(columns[name]) for name in DECISION_FIELDS[1:-1])
    decisions = map(_Decision, map(bool, columns["allowed"]), *numeric, delays)
    names = map(keys.__getitem__, columns["key"])
    steps = list(map(_Step, names, _numbers(columns["cost"]), _numbers(columns["at"]), decisions))
    encoded = msgspec.json.encode(_Document(**msgspec.structs.asdict(Header.of(trace)), steps=steps))
    _check_size(len(encoded))
    return encoded.decode()


def _numbers(column: "array[float]") -> Iterable[float]:
    return map(int if all(map(float.is_integer, column)) else number, column)


def _check_size(size: int) -> None:
    if size > MAX_JSON_BYTES:
        raise malformed("as JSON it is larger than 1 GiB", "save a trace this long as Parquet")
