"""How every report writes a count, a share, an instant, a length of time and a refusal."""

from datetime import UTC, datetime, timedelta

from rewound.refusal import ReplayRefusedError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_MS = 365 * 86_400_000


def counted(count: float, noun: str, plural: str | None = None) -> str:
    return f"{amount(count)} {noun if count == 1 else plural or noun + 's'}"


def amount(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if value % 1 == 0 else f"{value:,.6g}" if abs(value) < 1e5 else f"{value:,.1f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def share(part: float, whole: float) -> str:
    """Never rounds something to nothing, or nearly all to all."""
    percent = 100 * part / whole if whole else 0
    if 0 < percent < 0.01:
        return "<0.01%"
    return ">99.99%" if 99.99 < percent < 100 else f"{percent:.2f}".rstrip("0").rstrip(".") + "%"


def instant(ms: float | None, *, exact: bool = False) -> str:
    """UTC, or the plain number where it is no date: traces often start at 0."""
    if ms is None:
        return "-"
    if not _YEAR_MS <= ms < 8000 * _YEAR_MS:
        return f"{amount(float(ms))} ms"
    moment = _EPOCH + timedelta(milliseconds=float(ms))
    return f"{moment:%Y-%m-%d %H:%M:%S}" + (f".{moment.microsecond // 1000:03}" if exact else "")


def is_date(ms: float | None) -> bool:
    return not instant(ms).endswith(("ms", "-"))


def length(ms: float) -> str:
    for unit, size in (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000)):
        if ms >= size and (ms % size == 0 or ms >= 2 * size or size == 1000):
            return f"{ms / size:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{amount(float(ms))} ms"


def refusal_document(refusal: ReplayRefusedError) -> dict[str, str]:
    return {"reason": refusal.reason.value, "message": refusal.message}


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."
