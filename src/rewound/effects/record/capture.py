"""An invocation being recorded. On the request's path it only takes snapshots; `finish` does the rest later.

Nothing here raises into the app: whatever goes wrong marks the recording incomplete.
"""

import os
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from time import localtime, time
from types import TracebackType
from typing import Any, Self

import msgspec

from rewound.effects.codec import Tree, UnencodableError, encode
from rewound.effects.gateway import Run, Scope, scope_var
from rewound.effects.gateway.call_sites import call_site
from rewound.effects.recording import Call, Environment, Invocation, Kind, Outcome, Recording, TapedValue

MAX_CALLS = 100_000
MAX_BYTES = 64 << 20
_READING_BYTES = 60
_to_json = msgspec.json.Encoder().encode


@cache
def _system_zone() -> str:
    """A server in UTC seldom says so in `TZ`, and the machine that replays is seldom in UTC."""
    _, found, name = os.path.realpath("/etc/localtime").partition("/zoneinfo/")
    if found:
        return name
    west = -localtime(time()).tm_gmtoff // 60
    return f"LOCAL{'-' * (west < 0)}{abs(west) // 60}:{abs(west) % 60:02}" if west else "UTC"


class LiveCall:
    """The `OpenCall` of a capture."""

    __slots__ = (
        "_answer",
        "_began",
        "_capture",
        "_ended",
        "_error",
        "_head",
        "_later",
        "_request",
        "_site",
        "_token",
    )

    def __init__(self, capture: "Capture", head: tuple[str, str, Tree, bool, str]) -> None:
        self._capture, self._head = capture, head
        self._answer = self._error = None
        self._later: Callable[[], object] | None = None
        self._request: Callable[[], object] | None = None
        self._site = call_site(4)
        self._began, self._ended = capture.tick(), 0

    def __enter__(self) -> Self:
        self._token = scope_var.set(None)
        return self

    def __exit__(self, cls: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if not isinstance(error, GeneratorExit):  # An abandoned coroutine is closed in another context.
            scope_var.reset(self._token)
        del self._token
        if error is not None and self._error is None:
            self.fail(error)
        self._ended = self._capture.tick()

    def answer(self, value: object) -> None:
        self._answer = self._capture.snapshot(value, self._head)

    def answer_later(self, make: Callable[[], object]) -> None:
        self._later = make

    def request_later(self, make: Callable[[], object]) -> None:
        self._request = make

    def fail(self, error: BaseException) -> None:
        self._error = self._capture.snapshot(error, self._head)

    def grow(self, size: int) -> bool:
        return self._capture.grow(size)

    def discard(self) -> None:
        self._began = 0

    def _close(self) -> Call:
        port, operation, request, reads, task = self._head
        lost = "request"
        try:
            if self._request is not None:
                request = self._capture.snapshot(self._request(), self._head)
            lost = "answer"
            if self._later is not None and self._error is None:
                self.answer(self._later())
        except Exception as error:
            self._capture.incomplete(f"the {lost} of {port}.{operation} was lost ({type(error).__name__})")
        cancelled = self._error is not None and self._error["$error"].endswith("exceptions:CancelledError")
        return Call(
            port,
            operation,
            request,
            self._answer,
            self._error,
            cancelled,
            reads,
            task,
            self._began,
            self._ended,
            self._site,
        )


class Capture(Run):
    def __init__(
        self, kind: Kind, entry: str, max_calls: int = MAX_CALLS, max_bytes: int = MAX_BYTES
    ) -> None:
        super().__init__()
        self.kind, self.entry = kind, entry
        self.starting_up = kind == "startup"
        self.max_calls, self.max_bytes = max_calls, max_bytes
        self.size = 0
        self.at = time()
        self.input: Tree = None
        self.outcome = Outcome()
        self.startup: Capture | None = None
        self.file: tuple[str, bytes] | None = None  # A start-up's name and content, once it is finished.
        # Runs off the request's path, before redaction, for entry points that put off their own encoding.
        self.complete: Callable[[], None] | None = None
        self._calls: list[LiveCall] = []
        self._readings: list[TapedValue] = []
        self._opaque: dict[str, None] = {}
        self._incomplete: dict[str, None] = {}
        self._full = False

    def snapshot(self, value: object, where: tuple[Any, ...]) -> Tree:
        """`where` begins with the two parts of a name for the value's place."""
        if self._full:
            return None
        try:
            tree = encode(value)
            return tree if self.grow(len(_to_json(tree))) else None
        except Exception as error:
            what = error if isinstance(error, UnencodableError) else f"a value ({type(error).__name__})"
            self.incomplete(f"{where[0]}.{where[1]} has {what}, which cannot be encoded")
            return None

    def grow(self, size: int) -> bool:
        self.size += size
        if self.size > self.max_bytes:
            self._fill(f"it outgrew max_bytes={self.max_bytes:,}")
        return not self._full

    def _fill(self, why: str) -> None:
        self.incomplete(why)
        self._full = True
        self.over = True

    def record(self, scope: Scope, port: str, operation: str, request: object, reads: bool) -> LiveCall:
        tree = None if request is None else self.snapshot(request, (port, operation))
        call = LiveCall(self, (port, operation, tree, reads, scope.task))
        if len(self._calls) >= self.max_calls:
            self._fill(f"it made more than max_calls={self.max_calls:,} calls")
        elif not self.over:
            self._calls.append(call)
        return call

    def read(self, scope: Scope, source: str, module: str, line: str, live: Any) -> Any:
        if self.grow(_READING_BYTES):
            self._readings.append(TapedValue(source, scope.task, module, line, live))
        return live

    def incomplete(self, what: str) -> None:
        if len(self._incomplete) < 20:
            self._incomplete[what] = None

    def opaque(self, name: str) -> None:
        self._opaque[name] = None

    def end(self) -> None:
        """From here on, a task that outlives the invocation is no longer part of it."""
        self.over = True
        self._last_tick = self.tick()

    @property
    def empty(self) -> bool:
        return not (self._calls or self._readings or self._opaque or self._incomplete or self.notes)

    def finish(self, startup: str | None = None) -> Recording:
        """Builds the recording, which is not yet redacted."""
        if self.complete is not None:
            self.complete()
        calls = []
        for call in self._calls:
            if call._began and 0 < call._ended < self._last_tick:
                calls.append(call._close())
            elif call._began and not self.starting_up:
                self.incomplete("{}.{} was still under way when the invocation ended".format(*call._head))
        tasks = {
            task: (began, ended if ended and ended < self._last_tick else None)
            for task, (began, ended) in self.tasks().items()
        }
        at = datetime.fromtimestamp(self.at, UTC).isoformat(timespec="microseconds")
        notes = self.snapshot(self.notes, ("recording", "notes")) if self.notes else None
        return Recording(
            format="rewound-recording",
            version=1,
            startup=startup,
            environment=Environment(
                os.environ.get("TZ") or _system_zone(), os.environ.get("PYTHONHASHSEED") or None
            ),
            invocation=Invocation(self.kind, self.entry, self.input, at),
            outcome=self.outcome,
            calls=calls,
            tasks=tasks,
            readings=self._readings,
            notes=notes or {},
            opaque=list(self._opaque),
            incomplete=list(self._incomplete),
        )
