"""`@recorded`: where an invocation begins and ends."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, TypeVar, cast

from rewound.effects.codec import Deferred, arguments, encodable
from rewound.effects.codec.snapshots import thaw
from rewound.effects.codec.trees import with_computed_fields
from rewound.effects.codec.type_names import module_name
from rewound.effects.gateway import Process, scope_var
from rewound.effects.gateway.boundary import safely
from rewound.effects.gateway.generators import Resumption, Step, Yields, followed, generates
from rewound.effects.gateway.signatures import positional_names, receiver_name, short_name
from rewound.effects.record.capture import Capture
from rewound.effects.record.recorder import Recorder

F = TypeVar("F", bound=Callable[..., Any])

# Every `@recorded` function that the app has loaded, by "module:name".
entry_points: dict[str, Callable[..., Any]] = {}


def recorded(function: F) -> F:
    """Marks an entry point: while a `Recorder` is active, each call of it is an invocation."""
    entry = f"{module_name(function.__module__)}:{short_name(function)}"
    names = positional_names(function)
    receiver = receiver_name(names)

    def given(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        # Positional arguments keep their names, for redaction and for people; a replay passes them by position.
        named = {names[at] if at < len(names) else str(at): value for at, value in enumerate(args)}
        if receiver in named and not encodable(named[receiver]):
            del named[receiver]  # A replay uses the app's own object.
        return {"args": named, "kwargs": kwargs}

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Invocation | None:
        for recorder in Process.recorders[:1]:
            try:
                if number := recorder.sampled(entry, ""):
                    return _Invocation(recorder, entry, number, given(args, kwargs))
            except Exception as error:
                recorder.lost(error)
        return None

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if (invocation := begin(args, kwargs)) is None:
            return function(*args, **kwargs)
        with invocation.running():
            result = function(*args, **kwargs)
            safely(invocation.capture, invocation.returning, result)
        return result

    @wraps(function)
    async def acall(*args: Any, **kwargs: Any) -> Any:
        if (invocation := begin(args, kwargs)) is None:
            return await function(*args, **kwargs)
        with invocation.running():
            result = await function(*args, **kwargs)
            safely(invocation.capture, invocation.returning, result)
        return result

    if generates(function):
        entry_points[entry] = followed(function, lambda args, kwargs: _Iteration(begin(args, kwargs)))
    else:
        entry_points[entry] = acall if inspect.iscoroutinefunction(function) else call
    return cast(F, entry_points[entry])


class _Invocation:
    def __init__(self, recorder: Recorder, entry: str, number: int, given: dict[str, Any]) -> None:
        self._recorder = recorder
        self.capture: Capture = recorder.begin("function", entry, number)
        self.capture.input = self.capture.snapshot(given, (entry, "input"))
        self._snapshot = partial(with_computed_fields, self.capture.snapshot, where=(entry, "outcome"))
        self._given, self._mutable = given, arguments.mutable(given["args"] | given["kwargs"])
        self._yields: Yields | None = None
        self._suspended = False

    @contextmanager
    def running(self) -> Iterator[None]:
        capture = self.capture
        self._suspended = False
        token = scope_var.set(capture.root)
        try:
            yield
        except BaseException as error:
            safely(capture, self._raising, error)
            raise
        finally:
            if not self._suspended:
                if self._mutable:
                    safely(capture, self._leaving)
                self._recorder.keep(capture)
            if scope_var.get(None) is capture.root:  # Not so when an abandoned coroutine is closed elsewhere.
                scope_var.reset(token)

    def _leaving(self) -> None:
        capture = self.capture
        if capture.input and (now := arguments.copied(self._given, capture.max_bytes)) != capture.input:
            left = self._mutable if now else arguments.recordable(self._mutable)
            capture.arguments = capture.snapshot(left, (capture.entry, "arguments"))

    def _raising(self, error: BaseException) -> None:
        if self._yields:
            self._yields.fail(error)
        else:
            self.capture.raised = self._snapshot(error)
        if not isinstance(error, Exception | SystemExit):
            self.capture.incomplete(f"it was interrupted by {type(error).__name__}")

    def returning(self, result: Any) -> None:
        self.capture.returned = self._snapshot(result)

    def resuming(self, how: Resumption) -> None:
        if self._yields is None:
            yields = self._yields = Yields(
                lambda item: (kept := self._snapshot(item)) and Deferred(thaw, kept)
            )
            self.capture.complete = lambda: self.returning(yields.outcome().returned)
        if how.sent is not None or how.thrown is not None:
            self.capture.incomplete("its caller did not simply iterate it to the end")

    def stepping(self, step: Step) -> None:
        self._suspended = self._yields is not None and self._yields.note(step) and not self.capture.over


class _Iteration:
    """Between its steps, a generator's caller is no part of the invocation."""

    def __init__(self, invocation: _Invocation | None) -> None:
        self._invocation = invocation

    def step(self, how: Resumption, live: Callable[[], Step]) -> Step:
        if (invocation := self._invocation) is None or invocation.capture.over:
            return live()
        safely(invocation.capture, invocation.resuming, how)
        with invocation.running():
            step = live()
            safely(invocation.capture, invocation.stepping, step)
        return step

    async def astep(self, how: Resumption, live: Callable[[], Awaitable[Step]]) -> Step:
        if (invocation := self._invocation) is None or invocation.capture.over:
            return await live()
        safely(invocation.capture, invocation.resuming, how)
        with invocation.running():
            step = await live()
            safely(invocation.capture, invocation.stepping, step)
        return step
