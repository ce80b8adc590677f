"""A generator works while it is iterated, so ports and entry points follow it one step at a time."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Any, NamedTuple, Protocol

from rewound.effects.codec import Tree
from rewound.effects.recording import Outcome

Step = dict[str, Any]  # {"yield": item}, or {"return": value} for the last.


class Resumption(NamedTuple):
    sent: Any = None
    thrown: BaseException | None = None

    @property
    def closes(self) -> bool:
        return isinstance(self.thrown, GeneratorExit)


class Follower(Protocol):
    """Sees each step of one generator. `live` really takes it."""

    def step(self, how: Resumption, live: Callable[[], Step]) -> Step: ...

    async def astep(self, how: Resumption, live: Callable[[], Awaitable[Step]]) -> Step: ...


def generates(function: Callable[..., Any]) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def _resume(inner: Any, how: Resumption) -> Step:
    try:
        return {"yield": inner.send(how.sent) if how.thrown is None else inner.throw(how.thrown)}
    except StopIteration as stop:
        return {"return": stop.value}


async def _aresume(inner: Any, how: Resumption) -> Step:
    try:
        return {"yield": await (inner.asend(how.sent) if how.thrown is None else inner.athrow(how.thrown))}
    except StopAsyncIteration:
        return {"return": None}


def followed(
    function: Callable[..., Any], follow: Callable[[tuple[Any, ...], dict[str, Any]], Follower]
) -> Callable[..., Any]:
    @wraps(function)
    def generate(*args: Any, **kwargs: Any) -> Any:
        inner, follower, how = function(*args, **kwargs), follow(args, kwargs), Resumption()
        while "yield" in (step := follower.step(how, partial(_resume, inner, how))):
            try:
                how = Resumption((yield step["yield"]))
            except BaseException as error:
                how = Resumption(thrown=error)
        return step["return"]

    @wraps(function)
    async def agenerate(*args: Any, **kwargs: Any) -> Any:
        inner, follower, how = function(*args, **kwargs), follow(args, kwargs), Resumption()
        while "yield" in (step := await follower.astep(how, partial(_aresume, inner, how))):
            try:
                how = Resumption((yield step["yield"]))
            except BaseException as error:
                how = Resumption(thrown=error)

    return agenerate if inspect.isasyncgenfunction(function) else generate


class Yields:
    """A generator's outcome: the list of its items, and beside them whatever it returned or raised."""

    def __init__(self, snapshot: Callable[[object], Tree]) -> None:
        self._snapshot = snapshot
        self._items: list[Tree] = []
        self._ending: dict[str, Tree] = {}

    def note(self, step: Step) -> bool:
        """False after the last step."""
        if "yield" in step:
            self._items.append(self._snapshot(step["yield"]))
        elif step["return"] is not None:
            self._ending["returned"] = self._snapshot(step["return"])
        return "yield" in step

    def fail(self, error: BaseException) -> None:
        self._ending["raised"] = self._snapshot(error)

    def outcome(self) -> Outcome:
        return Outcome({"yielded": self._items, **self._ending} if self._ending else self._items)

    def drain(self, generator: Any) -> Awaitable[None] | None:
        if inspect.isasyncgen(generator):
            return self._adrain(generator)
        while self.note(_resume(generator, Resumption())):
            pass
        return None

    async def _adrain(self, generator: Any) -> None:
        while self.note(await _aresume(generator, Resumption())):
            pass
