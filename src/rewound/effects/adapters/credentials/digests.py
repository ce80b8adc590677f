"""`hashlib` and `hmac`. Within a run, a hash object remembers its message, so that its digest can be looked up."""

import _hashlib
import hashlib
import hmac
import sys
from collections.abc import Callable
from copy import copy
from functools import partial
from pkgutil import resolve_name
from types import BuiltinFunctionType, FrameType
from typing import Any

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.adapters.runtime.taps import replace_function, tap_function
from rewound.effects.gateway import Scope, current
from rewound.effects.gateway.boundary import MUTED, WATCH, Watching, guest, tap
from rewound.effects.patching import Function
from rewound.effects.secrets.digests import COMPARISON

_MAX_HASHED_BYTES, _MAX_SIGNED_BYTES = 1 << 18, 4 << 20


class _Message:
    """What a hash object has been given. `pieces` is None once that is too much."""

    __slots__ = ("key", "name", "pieces", "room")

    def __init__(self, name: str, key: bytes) -> None:
        self.name, self.key = name, key
        self.pieces: list[bytes] | None = []
        self.room = _MAX_SIGNED_BYTES if name.startswith("hmac") else _MAX_HASHED_BYTES

    def add(self, data: Any) -> "_Message":
        self.room -= memoryview(data).nbytes
        if self.room < 0:
            self.pieces = None
        elif self.pieces is not None:
            self.pieces.append(bytes(data))
        return self

    def copy(self) -> "_Message":
        other = _Message(self.name, self.key)
        other.pieces, other.room = copy(self.pieces), self.room
        return other


def _updated(scope: Scope | None, hasher: "_Hash", data: Any) -> Watching:
    _, error = yield MUTED
    if error is None:
        hasher._message.add(data)


def _muted(scope: Scope, /, *args: Any) -> Watching:
    yield MUTED


def _digested(scope: Scope, caller: FrameType, live: bytes, hasher: "_Hash") -> bytes:
    message = hasher._message
    if message.pieces is None:
        return live
    return _digest(scope, message.name, message.key, b"".join(message.pieces), live)


def _digest(scope: Scope, name: str, key: bytes, message: bytes, live: bytes) -> bytes:
    recorded = None if scope.housekeeping else scope.run.digest(name, key, message, live)
    return live if recorded is None else recorded


def _copied(scope: Scope, caller: FrameType, live: Any, hasher: "_Hash") -> "_Hash":
    return _Hash(live, hasher._message.copy())


class _Hash:
    """Stands for a hash object of C, which has no room for its message."""

    __slots__ = ("_message", "_target")

    def __init__(self, target: Any, message: _Message) -> None:
        self._target, self._message = target, message

    update = guest(lambda self, data: self._target.update(data), _updated, WATCH, always=True)
    digest = tap(guest(lambda self: self._target.digest(), _muted, WATCH), _digested)
    copy = tap(guest(lambda self: self._target.copy(), _muted, WATCH), _copied)

    def hexdigest(self) -> Any:
        return _Hash.digest(self).hex()

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._target.__class__

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_target"), name)

    def __repr__(self) -> str:
        return repr(self._target)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._target.__reduce_ex__(protocol)


def _made(scope: Scope, caller: FrameType, live: Any, data: Any = b"", **options: Any) -> Any:
    if not live.digest_size:  # SHAKE gives as many bytes as it is asked for.
        return live
    return _Hash(live, _Message(f"hashlib.{live.name}", b"").add(options.get("string", data)))


def _made_by_name(
    scope: Scope, caller: FrameType, live: Any, /, name: str, *args: Any, **options: Any
) -> Any:
    return _made(scope, caller, live, *args, **options)


def _blake2_made(scope: Scope, caller: FrameType, live: Any, data: Any = b"", **options: Any) -> Any:
    key, message = bytes(options.pop("key", b"")), options.pop("string", data)
    options.pop("usedforsecurity", None)
    name = f"hashlib.{live.name}({live.digest_size})"
    return _Hash(live, _Message(name, key).add(bytes(options.get("salt", b""))).add(message))


def _class_like(real: Any) -> type:
    """BLAKE2's constructors are classes, which take no subclass."""
    members = {
        "__call__": staticmethod(tap(real, _blake2_made)),
        "__instancecheck__": lambda _, value: isinstance(value, real),
        "__getattr__": lambda _, name: getattr(real, name),
    }
    made: type = type("type", (type,), members)(
        real.__name__, (), {"__module__": "hashlib", "__doc__": real.__doc__}
    )
    return made


def _keyed(scope: Scope, signer: Any, key: Any, msg: Any = None, digestmod: Any = "") -> Watching:
    """An HMAC hands all its work to `_hmac`, which becomes a copy of it that remembers."""
    _, error = yield MUTED
    if error is None:
        message = _Message(signer.name.replace("-", ".", 1), bytes(key) or b"\0").add(msg or b"")
        signer._hmac = _Hash(signer.copy(), message)


def _signed(scope: Scope, caller: FrameType, live: bytes, key: Any, msg: Any, digest: Any) -> bytes:
    name = digest if isinstance(digest, str) else digest.__name__.removeprefix("openssl_")
    message = _Message(f"hmac.{name.lower()}", bytes(key) or b"\0").add(msg)
    return live if message.pieces is None else _digest(scope, message.name, message.key, bytes(msg), live)


def _compared(scope: Scope, caller: FrameType, live: bool, first: Any, second: Any) -> bool:
    if scope.housekeeping or not (live or scope.replaying) or len(first) > _MAX_HASHED_BYTES:
        return live
    first, second = (side.encode() if isinstance(side, str) else bytes(side) for side in (first, second))
    return scope.run.digest(COMPARISON, second * scope.replaying, first, b"") is not None or live


_Stretch = tuple[str, bytes, bytes]  # A name with its costs, a salt and a password.


def _pbkdf2(hash_name: str, password: Any, salt: Any, iterations: int, dklen: int | None = None) -> _Stretch:
    return f"hashlib.pbkdf2_hmac({hash_name}, {iterations}, {dklen})", bytes(salt), bytes(password)


def _scrypt(
    password: Any, *, salt: Any, n: int, r: int, p: int, maxmem: int = 0, dklen: int = 64
) -> _Stretch:
    return f"hashlib.scrypt({n}, {r}, {p}, {dklen})", bytes(salt), bytes(password)


def _watch_stretch(describe: Callable[..., _Stretch], scope: Scope, /, *args: Any, **kwargs: Any) -> Watching:
    value, error = yield None
    if error is None:
        scope.run.digest(*describe(*args, **kwargs), value)


def _serve_stretch(describe: Callable[..., _Stretch], live: Function, /, *args: Any, **kwargs: Any) -> Any:
    """These are slow on purpose, so a replay works out only what the recording lacks."""
    scope = current()
    return (scope and _digest(scope, *describe(*args, **kwargs), b"")) or live(*args, **kwargs)


def install() -> None:
    for name in sorted(hashlib.algorithms_guaranteed):
        if type(getattr(hashlib, name)) is BuiltinFunctionType:
            tap_function(hashlib, name, _made)
            # Pickle would look for it under its name in C.
            getattr(hashlib, name).__reduce_ex__ = lambda _, name=name: (resolve_name, (f"hashlib:{name}",))
    for name in ("blake2b", "blake2s"):
        replace_function(hashlib, name, _class_like(getattr(hashlib, name)))
    tap_function(_hashlib, "new", _made_by_name)
    for name, describe in (("pbkdf2_hmac", _pbkdf2), ("scrypt", _scrypt)):
        if live := getattr(hashlib, name, None):
            watch, serve = partial(_watch_stretch, describe), partial(_serve_stretch, describe)
            replace_function(hashlib, name, guest(live, watch, serve))
    intercept(hmac.HMAC, "__init__", _keyed, WATCH)
    tap_function(_hashlib, "hmac_digest", _signed)
    tap_function(hmac, "compare_digest", _compared)
    if secrets := sys.modules.get("secrets"):  # It has bound this already.
        replace_function(secrets, "compare_digest", hmac.compare_digest)
