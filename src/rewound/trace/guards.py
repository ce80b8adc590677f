"""Everything that must hold before a trace is replayed, in the order of the refusals."""

from collections.abc import Mapping
from typing import Any

import msgspec

from rewound.limiter import PolicyError, Spec, Strategy, build_strategy
from rewound.limiter.catalog import find_model
from rewound.limiter.dialects import throttlekit
from rewound.limiter.fields import fold
from rewound.limiter.grammar import assemble, field_name, parse_spec, read_fields, used_fields
from rewound.refusal import Reason, ReplayRefusedError
from rewound.trace.codec import check_version, malformed, parse_trace
from rewound.trace.model import Fingerprint, Steps, StrategyIdentity, Trace

# When a script is edited without changing any decision, its old digest goes here, under its last file's name.
EQUIVALENT_SCRIPTS: dict[str, tuple[str, ...]] = {}


def assert_well_formed_trace(trace: Trace | Mapping[str, Any] | str | bytes) -> Trace:
    if isinstance(trace, Mapping | str | bytes):
        return parse_trace(trace)
    if not isinstance(trace, Trace):
        raise malformed(f"it is a {type(trace).__name__}", "pass the result of parse_trace")
    check_version(trace.version)
    steps = trace.steps
    if not isinstance(steps, Steps) or any(len(column) != len(steps) for column in steps.columns.values()):
        raise malformed("its `steps` are not whole columns", "build it with parse_trace")
    return trace


def assert_replayable_trace(trace: Trace | Mapping[str, Any] | str | bytes) -> Strategy:
    """Every check but the identity run. Returns the recorded strategy, rebuilt."""
    trace = assert_well_formed_trace(trace)
    kept = len(trace.steps)
    if trace.truncated or trace.dropped:
        seen = kept + trace.dropped
        raise ReplayRefusedError(
            Reason.TRACE_TRUNCATED,
            (
                f"the trace holds {kept:,} of {seen:,} steps; record again with max_steps={seen} or more"
                if trace.dropped
                else f"the trace was cut short after {kept:,} steps; record again with a larger max_steps"
            )
            + ", or ask about just the kept part with --kept-prefix (trace.kept_prefix())",
        )
    if not kept:
        raise ReplayRefusedError(Reason.TRACE_EMPTY, "the trace holds no steps; record some checks first")
    return assert_replayable(trace.fingerprint)


def assert_replayable(recorded: Fingerprint | Trace | Mapping[str, Any]) -> Strategy:
    """The checks on a fingerprint. Returns the recorded strategy, rebuilt."""
    if isinstance(recorded, Trace):
        return assert_replayable_trace(recorded)
    try:
        fingerprint = msgspec.convert(recorded, Fingerprint)
    except msgspec.ValidationError as error:
        raise malformed(f"fingerprint: {error}") from None
    if fingerprint.clock != "manual":
        message = f"the trace was recorded on the {fingerprint.clock!r:.40} clock; record on a ManualClock"
        raise ReplayRefusedError(Reason.NON_MANUAL_CLOCK, message)
    if fingerprint.axis != "rate":
        message = f"the trace's axis is {fingerprint.axis!r:.40}, whose releases are no decisions; record a rate limit"
        raise ReplayRefusedError(Reason.UNREPLAYABLE_AXIS, message)
    if fingerprint.policy is not None:
        message = "an admission policy took part in the trace's decisions; record the limiter without it"
        raise ReplayRefusedError(Reason.UNREPLAYABLE_POLICY, message)
    strategy = _rebuild(fingerprint)
    _check_identity(fingerprint, strategy)
    _check_script(fingerprint, strategy)
    return strategy


def identity_of(strategy: Strategy) -> StrategyIdentity:
    return StrategyIdentity(
        name=strategy.name, limit=strategy.limit, window_ms=strategy.window_ms, ttl_ms=strategy.ttl_ms
    )


def _rebuild(fingerprint: Fingerprint) -> Strategy:
    try:
        read = _throttlekit_spec if fingerprint.from_throttlekit else parse_spec
        return build_strategy(read(fingerprint.spec))
    except PolicyError as error:
        message = f"the recorded policy does not build: {error.message}"
        raise ReplayRefusedError(Reason.UNREBUILDABLE_STRATEGY, message) from None


def _throttlekit_spec(recorded: dict[str, Any]) -> Spec:
    """throttlekit ignores the fields that a strategy does not use, and takes the first period that it finds."""
    model = find_model(str(recorded.get("strategy")))
    periods = (
        ("period", "periodMs", "windowMs") if model.name in ("gcra", "quota") else ("period", "windowMs")
    )
    known = {fold(name) for name in model.fields} - {"period"}
    fields = {field_name(model, name): value for name, value in recorded.items() if fold(name) in known}
    fields |= next(({"period": recorded[name]} for name in periods if name in recorded), {})
    used = used_fields(
        model, read_fields(model, [item for item in fields.items() if item[0] == "reset_cadence"])
    )
    return throttlekit.in_dialect(assemble(model, [[item for item in fields.items() if item[0] in used]]))


def _check_identity(fingerprint: Fingerprint, strategy: Strategy) -> None:
    recorded = fingerprint.strategy
    prefix = fold(throttlekit.PREFIX) if fingerprint.from_throttlekit else ""
    for field, theirs, ours in (
        ("name", fold(recorded.name), fold(strategy.name).removeprefix(prefix)),
        ("limit", recorded.limit, strategy.limit),
        ("windowMs", recorded.window_ms, strategy.window_ms),
    ):
        if theirs != ours:
            raise ReplayRefusedError(
                Reason.STRATEGY_MISMATCH,
                f"fingerprint.strategy.{field} is {theirs!r:.40}, but the recorded policy ({strategy.spec}) "
                f"gives {ours!r}; use an unedited trace, and try other values as a candidate",
            )


def _check_script(fingerprint: Fingerprint, strategy: Strategy) -> None:
    transition = strategy.transition
    if not fingerprint.from_throttlekit:
        known = {transition.sha1, *(EQUIVALENT_SCRIPTS.get(transition.lua[-1], ()) if transition.lua else ())}
    elif strategy.spec.strategy == "fixed-window":
        known = {throttlekit.FIXED_WINDOW_SHA1}
    elif transition in throttlekit.SCRIPT_SHA1:
        known = {throttlekit.SCRIPT_SHA1[transition]}
    else:
        return  # throttlekit's digest for it is not established, so the identity check decides
    if fingerprint.lua_sha1 not in known:
        raise ReplayRefusedError(
            Reason.LUA_SHA1_MISMATCH,
            f"the trace was recorded with a script ({fingerprint.lua_sha1!s:.40}) that this build cannot vouch "
            f"for as {strategy.spec.strategy}; replay it with the release that wrote it, or record it again",
        )
