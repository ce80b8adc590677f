"""Django's caches in memory, in files and in memcached: each operation is a call. The others go through a driver.

A recording holds no pickle, so it cannot hold a cached model or response. Keys with such values are left out of it. A
replay keeps those in memory, where the earlier recordings of the process put them.
"""

import inspect
import sys
from collections import defaultdict
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.codec import encodable, plain_text
from rewound.effects.gateway import OpenCall, Run, Scope, current, unrecorded
from rewound.effects.gateway.boundary import MUTED, Watching
from rewound.effects.patching import Function

PORT = "cache"
_LEFT_OUT = "cache.keys_left_out"
_READS = ("get", "get_many", "has_key")
_WRITES = ("set", "set_many", "add", "touch", "incr", "delete", "delete_many", "clear")
_BACKENDS = {"locmem": "LocMemCache", "filebased": "FileBasedCache", "memcached": "BaseMemcachedCache"}
_calls_by_key: WeakKeyDictionary[Run, dict[str, list[OpenCall]]] = WeakKeyDictionary()


def _request(
    names: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The arguments that are not left at their defaults, and the keys among them."""
    given = dict(zip(names, args, strict=False)) | kwargs
    request = {name: value for name, value in given.items() if name not in ("self", "default")}
    if request.get("version") is None:
        request.pop("version", None)
    if type(request.get("timeout")) is object:
        del request["timeout"]
    if "key" in request:
        request["key"] = plain_text(request["key"])
        return request, [request["key"]]
    keys = request.get("keys", request.get("data", ()))
    if iter(keys) is keys:
        raise TypeError("an iterator would be used up")
    if "keys" in request:
        request["keys"] = list(map(plain_text, keys))
    return request, list(map(plain_text, keys))


def _watch(operation: str, names: list[str], scope: Scope, /, *args: Any, **kwargs: Any) -> Watching:
    request, keys = _request(names, args, kwargs)
    if not (_are_recorded(scope, keys) and _holds(scope, keys, request)):
        yield MUTED
        return
    call = scope.record(PORT, operation, request, reads=operation in _READS)
    for key in keys:
        _calls_by_key.setdefault(scope.run, defaultdict(list))[key].append(call)
    result, error = yield call
    if error is None and operation == "get" and result is _default(args, kwargs):
        call.answer({})
    elif error is None and _holds(scope, keys, result):
        call.answer({"value": result})


def _default(args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    return args[2] if len(args) > 2 else kwargs.get("default")


def _are_recorded(scope: Scope, keys: list[str]) -> bool:
    return not any(key in scope.notes.get(_LEFT_OUT, ()) for key in keys)


def _holds(scope: Scope, keys: list[str], value: object) -> bool:
    """Whether a recording can hold `value`. If not, the keys are left out of it, with their calls so far."""
    if encodable(value):
        return True
    for key in keys:
        scope.notes.setdefault(_LEFT_OUT, {})[key] = True
        for call in _calls_by_key.get(scope.run, {}).pop(key, ()):
            call.discard()
    return False


def _serve(
    operation: str, names: list[str], live: Function, backend: Any, /, *args: Any, **kwargs: Any
) -> Any:
    scope: Any = current()
    if scope.housekeeping or not scope.run.has_recording or scope.run.version < 2:
        return live(backend, *args, **kwargs)
    request, keys = _request(names, (backend, *args), kwargs)
    in_memory = partial(_in_memory, backend, operation, args, kwargs)
    if not (_are_recorded(scope, keys) and encodable(request)):
        return in_memory()
    answer = scope.serve(PORT, operation, request, reads=operation in _READS)
    if operation in ("delete", "delete_many", "clear"):
        in_memory()
    return answer["value"] if "value" in answer else _default((backend, *args), kwargs)


def _in_memory(backend: Any, operation: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from django.core.cache.backends.locmem import LocMemCache  # type: ignore[import-untyped]

    if not isinstance(backend, LocMemCache):
        place = getattr(backend, "_servers", None) or getattr(backend, "_dir", "")
        backend = LocMemCache(f"rewound {place}", {"TIMEOUT": backend.default_timeout})
    with unrecorded():
        return getattr(backend, operation)(*args, **kwargs)


def _install(module: str) -> None:
    backend = getattr(sys.modules[f"django.core.cache.backends.{module}"], _BACKENDS[module])
    for operation in vars(backend).keys() & {*_READS, *_WRITES}:
        names = list(inspect.signature(getattr(backend, operation)).parameters)
        intercept(backend, operation, partial(_watch, operation, names), partial(_serve, operation, names))


install_locmem, install_filebased, install_memcached = (partial(_install, module) for module in _BACKENDS)
