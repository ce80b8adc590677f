"""The order in which `wait` and a thread pool's `as_completed` hand futures back is an input.

Both keep futures in sets, whose order comes from addresses. A future is known by the name of its task.
"""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from rewound.effects.gateway import Scope, current, virtual_time
from rewound.effects.gateway.boundary import safely
from rewound.effects.patching import Function, redirect

_NAME = "_rewound_task"
_FIRST, _ALL = "FIRST_COMPLETED", "ALL_COMPLETED"
_PATIENCE_SECONDS = 60  # On the replay's clock, for a future that a change has made wait for the caller.


def name_future(future: object, child: Scope) -> None:
    setattr(future, _NAME, child.task)


def _name(future: object) -> str:
    return getattr(future, _NAME, "")


def _taped(scope: Scope, source: str, futures: Iterable[object] = ()) -> list[str]:
    """Notes the futures' names while recording. Gives production's in a replay."""
    names = safely(
        scope.run, lambda: scope.run.read(scope, source, __name__, "", " ".join(map(_name, futures)))
    )
    return (names or "").split()


class _InOrder(set[Any]):
    """A set that gives its members in the order of `names`."""

    def __init__(self, futures: Iterable[object], names: list[str]) -> None:
        super().__init__(futures)
        self._places = {name: at for at, name in enumerate(names)}

    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=lambda future: self._places.get(_name(future), -1)))

    def pop(self) -> Any:
        for future in self:
            self.remove(future)
            return future
        return super().pop()


class _Waited:
    """What one call of `wait` gave. In a replay, `late` are the futures that production's had too."""

    def __init__(self, result: Any, return_when: str) -> None:
        self._result, self._names, self.late = result, list[str](), list[Any]()
        done, pending = result
        if (scope := current()) and done:
            names = _taped(scope, f"done-{return_when}", done)
            self._names = names if scope.replaying else []
        self._is_a_race = bool(self._names) and return_when == _FIRST
        if self._is_a_race:
            self.late = [future for future in pending if _name(future) in self._names]

    def result(self) -> Any:
        if not self._names:
            return self._result
        done, pending = self._result
        if self._is_a_race:
            futures = done | pending
            done = {each for each in futures if each.done() and _name(each) in ("", *self._names)} or done
            pending = futures - done
        parts = _InOrder(done, self._names), pending
        return parts if type(self._result) is tuple else self._result._make(parts)


def install() -> None:
    base = sys.modules["concurrent.futures._base"]

    def waiting(live: Function) -> Function:
        def wait(fs: Any, timeout: float | None = None, return_when: str = _ALL) -> Any:
            result = live(fs, timeout, return_when)
            if current() is None:
                return result
            if (waited := _Waited(result, return_when)).late:
                live(waited.late, _PATIENCE_SECONDS if timeout is None else timeout)
            return waited.result()

        return wait

    def completing(live: Function) -> Function:
        def as_completed(fs: Any, timeout: float | None = None) -> Any:
            if (scope := current()) is None:
                return live(fs, timeout)
            if scope.replaying:
                return _as_recorded(scope, live, base.wait.__wrapped__, fs, timeout)
            return _noted(scope, live(fs, timeout))

        return as_completed

    redirect(base.wait, waiting)
    redirect(base.as_completed, completing)


def install_asyncio() -> None:
    def waiting(live: Function) -> Function:
        async def wait(fs: Any, *, timeout: float | None = None, return_when: str = _ALL) -> Any:
            result = await live(fs, timeout=timeout, return_when=return_when)
            if current() is None:
                return result
            if (waited := _Waited(result, return_when)).late:
                await live(waited.late, timeout=_PATIENCE_SECONDS if timeout is None else timeout)
            return waited.result()

        return wait

    redirect(sys.modules["asyncio.tasks"].wait, waiting)


def _noted(scope: Scope, futures: Iterator[Any]) -> Iterator[Any]:
    def note(future: object) -> object:
        if not scope.run.over:
            _taped(scope, "completed", [future])
        return future

    return map(note, futures)


def _as_recorded(
    scope: Scope, live: Function, wait: Function, fs: Any, timeout: float | None
) -> Iterator[Any]:
    end = virtual_time.monotonic() + (_PATIENCE_SECONDS if timeout is None else timeout)
    pending = set(fs)
    named = {_name(future): future for future in pending}
    while pending:
        left = max(0, end - virtual_time.monotonic())
        names = _taped(scope, "completed")
        future = named.get(names[0]) if names else None
        if future not in pending or not wait([future], left).done:
            future = next(live(pending, None if timeout is None else max(0, end - virtual_time.monotonic())))
        pending.remove(future)
        yield future
