"""Cookies that servers gave a long-lived client before an invocation began. They are an input of that invocation.

A recording notes them when a task first touches their jar, and a replay puts them in the jar at that point. Whatever
the code then sets or drops shows in its requests. A jar is known by the order in which the task meets it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.gateway import Run, Scope, current, unrecorded
from rewound.effects.gateway.boundary import Watching
from rewound.effects.patching import Function

# `cookie` is `name=value`, which redaction treats as it does the header.
Saved = dict[str, Any]
_NOTE = "http.jars"


class _Jars:
    """Those that one run has met, by id."""

    def __init__(self) -> None:
        self.new: set[int] = set()
        self.old: dict[int, tuple[object, list[Saved]]] = {}  # Holding a jar keeps its id from being reused.
        self.by_task: dict[str, set[int]] = defaultdict(set)


_met: WeakKeyDictionary[Run, _Jars] = WeakKeyDictionary()


def _jars(run: Run) -> _Jars:
    return _met.get(run) or _met.setdefault(run, _Jars())


def carry_over(
    cls: type, methods: str, save: Callable[[Any], Iterable[Saved]], restore: Callable[[Any, Saved], None]
) -> None:
    """Covers a class of jars, each use of which calls one of the `methods`."""

    def create(scope: Scope, jar: Any, /, *args: Any, **kwargs: Any) -> None:
        _jars(scope.run).new.add(id(jar))

    def touch(scope: Scope, jar: Any, /, *args: Any, **kwargs: Any) -> None:
        jars, key = _jars(scope.run), id(jar)
        if key in jars.new or key in (known := jars.by_task[scope.task]):
            return
        known.add(key)
        name = f"{scope.task}#{len(known)}"
        if key not in jars.old:
            jars.old[key] = jar, []
            with unrecorded():
                if scope.replaying:
                    for cookie in scope.notes.get(_NOTE, {}).get(name, ()):
                        restore(jar, cookie)
                else:
                    jars.old[key] = jar, list(save(jar))
        if saved := jars.old[key][1]:
            scope.notes.setdefault(_NOTE, {})[name] = saved

    def serving(note: Function) -> Function:
        def serve(live: Function, /, *args: Any, **kwargs: Any) -> Any:
            if scope := current():
                note(scope, *args, **kwargs)
            return live(*args, **kwargs)

        return serve

    intercept(cls, "__init__", create, serving(create))
    for method in methods.split():
        intercept(cls, method, touch, serving(touch))


def install() -> None:
    """`http.cookiejar`, which httpx, requests and urllib all use."""
    from http.cookiejar import Cookie, CookieJar

    issued: WeakSet[Cookie] = WeakSet()

    def watch_issuing(scope: Scope | None, /, *args: Any, **kwargs: Any) -> Watching:
        cookie, _ = yield None
        if cookie is not None:
            issued.add(cookie)

    def save(jar: CookieJar) -> list[Saved]:
        return [
            {"cookie": f"{one.name}={one.value}", "domain": one.domain, "path": one.path, "tls": one.secure}
            for one in jar
            if one in issued and one.value is not None and not one.is_expired()
        ]

    def restore(jar: CookieJar, saved: Saved) -> None:
        (name, _, value), domain = saved["cookie"].partition("="), saved["domain"]
        scope = (domain, domain.startswith("."), domain.startswith("."), saved["path"], True, saved["tls"])
        jar.set_cookie(Cookie(0, name, value, None, False, *scope, None, True, None, None, {}))

    intercept(CookieJar, "_cookie_from_cookie_tuple", watch_issuing, always=True)
    carry_over(CookieJar, "__iter__ add_cookie_header set_cookie clear", save, restore)
