"""A response's `elapsed` is a reading of the clock: the code that looks at it gets the recorded value in a replay."""

from datetime import timedelta
from types import FrameType
from typing import Any

from rewound.effects.adapters.runtime.taps import read
from rewound.effects.gateway import Scope
from rewound.effects.gateway.boundary import tap
from rewound.effects.gateway.spies import stored
from rewound.effects.patching import put

_MICROSECOND = timedelta(microseconds=1)


def _taped(scope: Scope, caller: FrameType, live: timedelta, response: object) -> timedelta:
    return timedelta(microseconds=read(scope, "elapsed", live // _MICROSECOND, caller))


def tap_property(response_class: Any) -> None:
    found = response_class.elapsed
    put(response_class, "elapsed", found.getter(tap(found.fget, _taped)))


def install_requests() -> None:
    """Its `elapsed` is a plain attribute, which stays where it was."""
    from requests.models import Response

    put(Response, "elapsed", stored("elapsed"), new=True)
    tap_property(Response)
