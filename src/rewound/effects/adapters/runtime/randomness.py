"""Taps on `random`, `uuid`, `secrets` and `os.urandom`, at the few places where all their functions draw."""

import os
import random
import sys
import uuid
from collections.abc import Callable
from functools import wraps
from types import SimpleNamespace
from typing import Any

from rewound.effects.adapters.runtime.taps import read, replace_function
from rewound.effects.gateway import Process, current, scope_var, unrecorded
from rewound.effects.recording import SECRET_BYTES, SECRET_DRAW, UUID_SOURCE

_urandom = os.urandom


def install() -> None:
    shared = random._inst
    for name, tap in (("random", _fraction(shared.random)), ("getrandbits", _bits(shared.getrandbits))):
        replace_function(random, name, tap)
        setattr(shared, name, tap)
    replace_function(os, "urandom", _secret_bytes)
    _tap_generators()
    for name in ("uuid1", "uuid6", "uuid7"):
        if hasattr(uuid, name):
            replace_function(uuid, name, _timed_uuid(getattr(uuid, name)))


def _fraction(live: Callable[..., float]) -> Callable[..., float]:
    def tap(*generator: Any) -> Any:
        value = live(*generator)
        scope = scope_var.get(Process.ambient)
        return value if scope is None or scope.run.over else read(scope, "random", value, sys._getframe(1))

    return tap


def _bits(live: Callable[..., int]) -> Callable[..., int]:
    def tap(count: int, /) -> Any:
        value = live(count)
        scope = scope_var.get(Process.ambient)
        if scope is None or scope.run.over:
            return value
        return int(read(scope, f"bits-{count}", f"{value:x}", sys._getframe(1)), 16)

    return tap


def _secret_bytes(size: int, /) -> bytes:
    live = _urandom(size)
    scope = scope_var.get(Process.ambient)
    if scope is None or scope.run.over:
        return live
    caller = sys._getframe(1)
    if caller.f_code.co_name == "uuid4":
        return uuid.UUID(read(scope, UUID_SOURCE, str(uuid.UUID(bytes=live, version=4)), caller)).bytes
    taped = bytes.fromhex(read(scope, SECRET_BYTES, live.hex(), caller))
    return taped if len(taped) == size else live


def _timed_uuid(live: Callable[..., uuid.UUID]) -> Callable[..., uuid.UUID]:
    def tap(*args: Any, **kwargs: Any) -> uuid.UUID:
        if (scope := current()) is None:
            return live(*args, **kwargs)
        with unrecorded():
            value = live(*args, **kwargs)
        return uuid.UUID(read(scope, live.__name__, str(value), sys._getframe(1)))

    return tap


def _tap_generators() -> None:
    """A new `Random()` gets a taped seed. `SystemRandom` is what `secrets` draws from."""
    system: Any = random.SystemRandom
    seed, below, choice, bits = random.Random.seed, system._randbelow, system.choice, system.getrandbits
    untapped = SimpleNamespace(getrandbits=lambda count: bits(None, count))

    @wraps(seed)
    def seed_from_tape(generator: random.Random, a: Any = None, version: int = 2) -> None:
        if a is None and (scope := current()):
            a = int(read(scope, "seed", _urandom(16).hex(), sys._getframe(1)), 16)
        seed(generator, a, version)

    def secret_choice(generator: random.Random, seq: Any) -> Any:
        # A character is taped as itself, so that redaction can tell when the draws spell a secret.
        if (scope := current()) is None or not isinstance(seq, str) or not seq.isascii() or not seq:
            return choice(generator, seq)
        live = seq[below(untapped, len(seq))]
        taped = read(scope, SECRET_DRAW, live, sys._getframe(1))
        return taped if len(taped) == 1 and taped in seq else live

    random.Random.seed = seed_from_tape  # type: ignore[method-assign,assignment]
    system.randbytes = lambda generator, n: _secret_bytes(n)
    system.getrandbits = lambda generator, k: _drawn(bits(generator, k), 1 << k)
    system.random = _fraction(system.random)
    system._randbelow = lambda generator, bound: _drawn(below(untapped, bound), bound)
    system.choice = secret_choice
    if secrets := sys.modules.get("secrets"):  # It has bound these two already.
        replace_function(secrets, "choice", lambda seq: secrets._sysrand.choice(seq))
        replace_function(secrets, "randbits", lambda k: secrets._sysrand.getrandbits(k))


def _drawn(live: int, bound: int) -> int:
    scope = current()
    taped = live if scope is None else read(scope, SECRET_DRAW, live, sys._getframe(1))
    return taped if 0 <= taped < bound else live
