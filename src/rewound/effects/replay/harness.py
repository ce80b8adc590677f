"""The one harness. A replay is a shadow run whose responder answers from a recording."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from msgspec.structs import replace

from rewound.effects import adapters
from rewound.effects.reasons import EffectReason
from rewound.effects.recording import Recording, startup_path
from rewound.effects.serve.responders import HashResponder, RecordedResponder
from rewound.effects.serve.result import ShadowRunResult, stopped
from rewound.effects.serve.rules import make_rules
from rewound.refusal import ReplayRefusedError


class ShadowHarness:
    """Runs bodies in a confined fork of this process, with every port stubbed or denied.

    `ports` overrides classifications, `timeout` is in seconds, `allow_write` admits files or folders such as a
    log's, and `map_hosts` pairs production's host names with this environment's.
    """

    def __init__(
        self,
        ports: Mapping[str, str] | None = None,
        *,
        guard: str = "kernel",
        timeout: float = 30.0,
        allow_write: Iterable[str | os.PathLike[str]] = (),
        map_hosts: Mapping[str, str] | None = None,
    ) -> None:
        self.rules = make_rules(
            ports=ports, guard=guard, timeout=timeout, allow_write=allow_write, map_hosts=map_hosts
        )
        adapters.install()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Each run cleans up after itself."""

    def run(self, body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> ShadowRunResult:
        """A shadow run of `body(*args, **kwargs)`, which may be a coroutine function."""
        from rewound.effects.serve.run import perform

        return self._confined(lambda: perform(lambda: body(*args, **kwargs), HashResponder(), self.rules))

    def _confined(self, work: Callable[[], ShadowRunResult]) -> ShadowRunResult:
        from rewound.effects.replay.forked import run_forked

        return run_forked(work, self.rules)


class ReplayRunner:
    def __init__(self, harness: ShadowHarness) -> None:
        self.harness = harness

    def replay(self, recording: Recording, entry_point: Callable[..., Any]) -> ShadowRunResult:
        """Calls `entry_point`, a function or a web app, with the recorded input."""
        from rewound.effects.secrets.masking import Masker
        from rewound.effects.serve.app import SERVED_BY, body_for, start_up
        from rewound.effects.serve.causes import describe_exception
        from rewound.effects.serve.run import perform, preflight

        rules = self.harness.rules
        kind = recording.invocation.kind

        def work() -> ShadowRunResult:
            if recording.environment.tz is not None:
                os.environ["TZ"] = recording.environment.tz
                time.tzset()
            try:
                if kind in SERVED_BY:
                    path = recording.path and startup_path(recording.path, recording)
                    _, refusals, error, _ = start_up(lambda: entry_point, [kind], path, rules)
                    if refusals:
                        return ShadowRunResult(rules.guard, refusals=tuple(refusals))
                    if error:
                        return stopped(
                            rules.guard,
                            EffectReason.APP_UNLOADABLE,
                            f"start-up raised {describe_exception(error, Masker())}",
                        )
                body = body_for(recording, entry_point)
                result = perform(body, RecordedResponder(recording), rules)
                # This side has the answers already, and they are most of a recording's bytes.
                return replace(result, calls=tuple(replace(call, answer=None) for call in result.calls))
            except ReplayRefusedError as refused:
                return stopped(rules.guard, EffectReason(refused.reason), refused.message)

        result = preflight(recording, rules.guard) or self.harness._confined(work)
        if not result.ran:
            return replace(result, unserved=tuple(recording.calls))
        served = zip(result.calls, result.served, strict=False)  # A stray thread may be in mid-call.
        calls = tuple(replace(call, answer=recording.calls[index].answer) for call, index in served)
        return replace(result, calls=calls)

    @staticmethod
    def replayable(result: ShadowRunResult) -> bool:
        """The run completed, and the guard can vouch that nothing leaked."""
        return result.replayable
