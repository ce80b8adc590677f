"""The app's codecs for asyncpg. A value that a recording cannot hold is kept as its codec's encoder gives it."""

from collections.abc import Mapping, Sequence
from typing import Any

import asyncpg
from asyncpg.protocol.protocol import BUILTIN_TYPE_NAME_MAP, BUILTIN_TYPE_OID_MAP

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.adapters.sql.asyncpg.connections import AsyncpgSession
from rewound.effects.adapters.sql.converters import fingerprint
from rewound.effects.adapters.sql.offline import replace_offline
from rewound.effects.codec import encodable
from rewound.effects.gateway import Scope
from rewound.effects.gateway.boundary import MUTED, WATCH, Watching
from rewound.effects.patching import Function

Codecs = Mapping[str, tuple[Function, Function]]  # A type's encoder and decoder, by its name.


def _apply(convert: Function, kind: str, value: Any) -> Any:
    if value is None:
        return None
    if kind.endswith("[]") and type(value) is list:
        return [_apply(convert, kind, item) for item in value]
    return convert(value)


def element(kind: str) -> str:
    """The catalog's name for the type, or for an array's elements: `int4` for `int[]`."""
    name = kind.removesuffix("[]")
    return str(BUILTIN_TYPE_OID_MAP.get(BUILTIN_TYPE_NAME_MAP.get(name.lower()), name))


def encoded(codecs: Codecs, kind: str, values: Sequence[Any]) -> list[Any] | None:
    """None if the values can be kept as they are."""
    if element(kind) not in codecs or encodable(values):
        return None
    return [_apply(codecs[element(kind)][0], kind, value) for value in values]


def decoded(codecs: Codecs, kind: str, values: Sequence[Any]) -> list[Any]:
    return [_apply(codecs[element(kind)][1], kind, value) for value in values]


def _watch_new(scope: Scope | None, connection: Any, /, protocol: Any, *_: Any, **options: Any) -> None:
    AsyncpgSession.of(protocol).converters = {}


def _change(connection: Any, /, typename: str, **options: Any) -> None:
    session = AsyncpgSession.of(connection._protocol)
    name = element(typename)
    codec = (options["encoder"], options["decoder"]) if "encoder" in options else None
    # Both are replaced, since calls that have been recorded hold the old ones.
    session.codecs = {key: each for key, each in {**session.codecs, name: codec}.items() if each}
    if session.converters is not None:
        known = fingerprint(codec) if codec else options.get("codec_name")
        session.converters = {key: each for key, each in {**session.converters, name: known}.items() if each}


def _watch_change(scope: Scope | None, /, *args: Any, **options: Any) -> Watching:
    _, error = yield MUTED
    if error is None:
        _change(*args, **options)


def install() -> None:
    intercept(asyncpg.Connection, "__init__", _watch_new, WATCH, always=True)
    for method in ("set_type_codec", "set_builtin_type_codec", "reset_type_codec"):
        intercept(asyncpg.Connection, method, _watch_change, always=True)
        replace_offline(asyncpg.Connection, **{method: _change})
