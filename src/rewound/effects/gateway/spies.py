"""Proxies that let a stream pass, and report what goes through it. They are part of the boundary."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Container, Iterable, Iterator
from contextlib import suppress
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

from rewound.effects.gateway.boundary import safely
from rewound.effects.gateway.scope import Run, Scope, scope_var
from rewound.effects.patching import Function

# Takes a method's name, its arguments, its result, and what it raised.
Report = Callable[[str, tuple[Any, ...], dict[str, Any], Any, BaseException | None], object]
# Takes each item and None, and last None and what ended the iteration: StopIteration, or an error.
Note = Callable[[Any, BaseException | None], object]


class Spy:
    """Stands for `target`, and reports each call of the `methods`. It has only the attributes that `target` has.

    With a `scope`, the target is the app's own code, and its methods and its iteration run in that scope.
    """

    __slots__ = ("_spy_methods", "_spy_report", "_spy_run", "_spy_scope", "_spy_target")

    def __init__(
        self, target: Any, run: Run, methods: Container[str], report: Report, scope: Scope | None = None
    ) -> None:
        put = object.__setattr__
        put(self, "_spy_target", target)
        put(self, "_spy_run", run)
        put(self, "_spy_methods", methods)
        put(self, "_spy_report", report)
        put(self, "_spy_scope", scope)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._spy_target.__class__

    def __getattr__(self, name: str) -> Any:
        found = getattr(object.__getattribute__(self, "_spy_target"), name)
        return self._spy_on(name, found) if name in self._spy_methods else found

    def _spy_on(self, name: str, found: Function) -> Function:
        if self._spy_scope:
            found = partial(within, self._spy_scope, found)

        def reported(*args: Any, **kwargs: Any) -> Any:
            try:
                result = found(*args, **kwargs)
            except BaseException as error:
                safely(self._spy_run, self._spy_report, name, args, kwargs, None, error)
                raise
            safely(self._spy_run, self._spy_report, name, args, kwargs, result, None)
            return result

        return reported

    def __dir__(self) -> list[str]:
        return dir(self._spy_target)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._spy_target, name, value)

    def __iter__(self) -> Iterator[Any]:
        def note(item: Any, error: BaseException | None) -> None:
            self._spy_report("__next__", (), {}, item, error)

        return passing(iter(self._spy_target), self._spy_run, note, self._spy_scope)

    def __next__(self) -> Any:
        return self.__getattr__("__next__")()

    def __enter__(self) -> Any:
        entered = self._spy_target.__enter__()
        return self if entered is self._spy_target else entered

    def __exit__(self, *error: Any) -> Any:
        return self._spy_target.__exit__(*error)


class AsyncSpy(Spy):
    """A spy that also reports coroutine methods, once they end, and each step of `async for` as `__anext__`."""

    __slots__ = ()

    def _spy_on(self, name: str, found: Function) -> Function:
        if iscoroutinefunction(found):
            return partial(self._spy_await, name, found)
        return super()._spy_on(name, found)

    async def _spy_await(self, name: str, found: Function, /, *args: Any, **kwargs: Any) -> Any:
        scope = self._spy_scope
        try:
            result = await (awithin(scope, found, *args, **kwargs) if scope else found(*args, **kwargs))
        except BaseException as error:
            safely(self._spy_run, self._spy_report, name, args, kwargs, None, error)
            raise
        safely(self._spy_run, self._spy_report, name, args, kwargs, result, None)
        return result

    def __aiter__(self) -> Any:
        return AsyncSpy(aiter(self._spy_target), self._spy_run, (), self._spy_report, self._spy_scope)

    def __anext__(self) -> Any:
        return self._spy_await("__anext__", self._spy_target.__anext__)


def stored(name: str) -> property:
    """A property that acts as the plain attribute `name` would, so that reading it can be tapped."""

    def get(owner: object) -> Any:
        if name not in vars(owner):
            raise AttributeError(name)
        return vars(owner)[name]

    return property(
        get, lambda owner, value: vars(owner).update({name: value}), lambda owner: vars(owner).pop(name)
    )


def within(scope: Scope | None, work: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Runs the app's `work` in `scope`."""
    token = scope_var.set(scope)
    try:
        return work(*args, **kwargs)
    finally:
        scope_var.reset(token)


async def awithin(scope: Scope, work: Function, /, *args: Any, **kwargs: Any) -> Any:
    token = scope_var.set(scope)
    try:
        return await work(*args, **kwargs)
    finally:
        with suppress(ValueError):  # An abandoned coroutine is closed in another context.
            scope_var.reset(token)


def passing(source: Iterable[Any], run: Run, note: Note, scope: Scope | None = None) -> Iterator[Any]:
    """Yields the items of `source`. With a `scope`, the source is the app's own code, and runs in it."""
    items = None
    while True:
        token = scope and scope_var.set(scope)
        try:
            if items is None:
                items = iter(source)
            item = next(items)
        except BaseException as error:
            safely(run, note, None, error)
            if isinstance(error, StopIteration):
                return
            raise
        finally:
            if token:
                scope_var.reset(token)
        safely(run, note, item, None)
        yield item


async def apassing(
    source: AsyncIterable[Any], run: Run, note: Note, scope: Scope | None = None
) -> AsyncIterator[Any]:
    items = aiter(source)
    while True:
        token = scope and scope_var.set(scope)
        try:
            item = await anext(items)
        except StopAsyncIteration:
            safely(run, note, None, StopIteration())
            return
        except BaseException as error:
            safely(run, note, None, error)
            raise
        finally:
            if token and scope_var.get(None) is scope:
                scope_var.reset(token)
        safely(run, note, item, None)
        yield item
