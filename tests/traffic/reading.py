"""Shorthand for the reading tests."""

import pytest

from rewound import ReplayRefusedError
from rewound.traffic import read_traffic

T0 = 1_717_236_000_000  # 2024-06-01 10:00:00 UTC


def combined(client="10.0.0.1", second=0, request="GET / HTTP/1.1", status=200, user="-", agent="curl/8"):
    time = f"01/Jun/2024:10:{second // 60:02}:{second % 60:02} +0000"
    return f'{client} - {user} [{time}] "{request}" {status} 12 "-" "{agent}"\n'


def requests(arrivals):
    """(key, milliseconds after T0) for each selected request."""
    keys = arrivals.keys.gather(arrivals.key_ids).to_list()
    rows = [(key, int(at) - T0) for key, at in zip(keys, arrivals.at, strict=True)]
    return rows if arrivals.selected is None else [row for row, on in zip(rows, arrivals.selected) if on]  # noqa: B905


def keys(arrivals):
    return [key for key, _ in requests(arrivals)]


def times(arrivals):
    return [at for _, at in requests(arrivals)]


def refusal(source, reason, **options):
    with pytest.raises(ReplayRefusedError) as caught:
        read_traffic(source, **options)
    assert caught.value.reason == reason, caught.value
    return caught.value.message
