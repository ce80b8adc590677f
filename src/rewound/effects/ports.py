"""The three decorators: where code touches the outside, where it cannot be followed, and where it begins."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, Literal, TypeVar, cast

from rewound.effects.capture import Capture
from rewound.effects.codec import UnencodableError, encode
from rewound.effects.gateway import Process, current, scope_var, unrecorded
from rewound.effects.loaded_types import module_name
from rewound.effects.recorder import Recorder
from rewound.effects.recording import Outcome
from rewound.effects.stubs import stub_for

F = TypeVar("F", bound=Callable[..., Any])
Shadow = Literal["stub", "deny"]
_Parameter = inspect.Parameter
_POSITIONAL = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)

# Every `@recorded` function that the app has loaded, by "module:name".
entry_points: dict[str, Callable[..., Any]] = {}


def port(
    name: str,
    *,
    shadow: Shadow | None = None,
    reads: bool = False,
    stub: Callable[..., Any] | None = None,
    operation: str | None = None,
) -> Callable[[F], F]:
    """Marks a function that touches the outside.

    `shadow` says what a harness does with it: "stub" answers, "deny" refuses, and so does leaving it out.
    `reads` says that it changes nothing. `stub` takes its arguments and gives a shadow run's answer.
    `operation` is its name in recordings, which is the function's own unless given.
    """
    _check_name(name, "port")
    if shadow not in ("stub", "deny", None):
        raise ValueError(f'shadow is "stub" or "deny", not {shadow!r}')

    def decorate(function: F) -> F:
        label = operation or _short_name(function)
        bind = _binder(function)
        by_annotation = partial(stub_for, function)

        def how(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
            own = stub and (lambda digest: stub(*args, **kwargs))
            return {"reads": reads, "shadow": shadow, "stub": own or by_annotation}

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            scope = scope_var.get(Process.ambient)
            if scope is None or scope.run.over:
                return function(*args, **kwargs)
            if scope.replaying:
                return scope.serve(name, label, bind(args, kwargs), **how(args, kwargs))
            with scope.run.record(scope, name, label, bind(args, kwargs), reads) as live:
                result = function(*args, **kwargs)
                live.answer(result)
            return result

        @wraps(function)
        async def acall(*args: Any, **kwargs: Any) -> Any:
            scope = scope_var.get(Process.ambient)
            if scope is None or scope.run.over:
                return await function(*args, **kwargs)
            live = partial(function, *args, **kwargs)
            return await scope.acall(name, label, bind(args, kwargs), live, **how(args, kwargs))

        return cast(F, acall if inspect.iscoroutinefunction(function) else call)

    return decorate


def opaque(name: str) -> Callable[[F], F]:
    """Marks a function whose effects cannot go through a port. No invocation that reaches it is ever replayed."""
    _check_name(name, "opaque")

    def decorate(function: F) -> F:
        def reach() -> None:
            if scope := current():
                scope.run.opaque(name)

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            reach()
            with unrecorded():
                return function(*args, **kwargs)

        @wraps(function)
        async def acall(*args: Any, **kwargs: Any) -> Any:
            reach()
            with unrecorded():
                return await function(*args, **kwargs)

        return cast(F, acall if inspect.iscoroutinefunction(function) else call)

    return decorate


def recorded(function: F) -> F:
    """Marks an entry point: while a `Recorder` is active, each call of it is an invocation."""
    entry = f"{module_name(function.__module__)}:{_short_name(function)}"
    names = [p.name for p in inspect.signature(function).parameters.values() if p.kind in _POSITIONAL]

    @contextmanager
    def recording(recorder: Recorder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Capture]:
        capture = recorder.begin("function", entry)
        # Positional arguments keep their names, for redaction and for people; a replay passes them by position.
        named = {names[at] if at < len(names) else str(at): value for at, value in enumerate(args)}
        capture.input = capture.snapshot({"args": named, "kwargs": kwargs}, (entry, "input"))
        token = scope_var.set(capture.root)
        try:
            yield capture
        except BaseException as error:
            capture.outcome = Outcome(raised=capture.snapshot(error, (entry, "outcome")))
            if not isinstance(error, Exception | SystemExit):
                capture.incomplete(f"it was interrupted by {type(error).__name__}")
            raise
        finally:
            recorder.keep(capture)
            if scope_var.get(None) is capture.root:  # Not so when an abandoned coroutine is closed elsewhere.
                scope_var.reset(token)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if (recorder := _recorder()) is None:
            return function(*args, **kwargs)
        with recording(recorder, args, kwargs) as capture:
            result = function(*args, **kwargs)
            capture.outcome = Outcome(capture.snapshot(result, (entry, "outcome")))
        return result

    @wraps(function)
    async def acall(*args: Any, **kwargs: Any) -> Any:
        if (recorder := _recorder()) is None:
            return await function(*args, **kwargs)
        with recording(recorder, args, kwargs) as capture:
            result = await function(*args, **kwargs)
            capture.outcome = Outcome(capture.snapshot(result, (entry, "outcome")))
        return result

    entry_points[entry] = acall if inspect.iscoroutinefunction(function) else call
    return cast(F, entry_points[entry])


def _recorder() -> Recorder | None:
    """The recorder that wants an invocation beginning here. An entry point inside another belongs to the outer."""
    for recorder in Recorder.active[-1:]:
        scope = current()
        if (scope is None or scope.run.starting_up) and recorder.sampled():
            return recorder
    return None


def _check_name(name: object, decorator: str) -> None:
    if not isinstance(name, str) or not name:
        raise TypeError(f'@{decorator} needs a name, as in @{decorator}("payments")')


def _short_name(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__qualname__", type(function).__name__)).rpartition("<locals>.")[2]


def _encodable(value: object) -> bool:
    try:
        encode(value)
    except UnencodableError:
        return False
    return True


def _binder(function: Callable[..., Any]) -> Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]:
    """Arguments by name, defaults included, so that every way of writing one call gives one request."""
    signature = inspect.signature(function)
    parameters = signature.parameters
    positional = [name for name, p in parameters.items() if p.kind in _POSITIONAL]
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    sentinels = {name: default for name, default in defaults.items() if not _encodable(default)}
    receiver = positional[0] if positional[:1] in (["self"], ["cls"]) else None

    def bind(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        request = dict(zip(positional, args, strict=False))
        if len(args) > len(positional):
            request["*"] = list(args[len(positional) :])
        if kwargs or defaults:
            request = {**defaults, **request, **kwargs}
            for name, sentinel in sentinels.items():
                if request[name] is sentinel:
                    del request[name]
        if receiver in request and not _encodable(request[receiver]):
            del request[receiver]  # A client object is how the call is made, not what it asks.
        return request

    return bind
