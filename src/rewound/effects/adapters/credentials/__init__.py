"""Checks of credentials. A stand-in does not verify and a replay has no production key, so each check is a port."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from rewound.effects.adapters.intercepting import Described, as_port
from rewound.effects.gateway import Scope, manners
from rewound.effects.gateway.signatures import positional_names
from rewound.effects.secrets.rules import looks_random

_PUBLIC = re.compile(rb"PUBLIC KEY|BEGIN CERTIFICATE|^ssh-|^public ")


class Signer(NamedTuple):
    key: (
        object  # Text or bytes. For one of a pair, "public " and its digest; NotImplemented if it is unknown.
    )
    salt: str | bytes | None = None
    scheme: str = ""


def credential_port(
    owner: Any,
    name: str,
    describe: Callable[[dict[str, Any]], Described],
    *,
    since: int = 1,
    signer: Callable[[dict[str, Any]], Signer | None] | None = None,
) -> None:
    """`describe` takes the arguments by name. A shadow run makes the real check: its input is not redacted.

    So does a replay of a recording older than the format `since`, and for a port that is newer, a start-up: what
    that hashes comes from configuration, and recording may begin only after it.

    `signer` takes the arguments too, and says what the call signs or checks with.
    """
    found = getattr(owner, name)
    names = positional_names(getattr(found, "__func__", found))

    def described(scope: Scope, /, *args: Any, **kwargs: Any) -> Described | None:
        run = scope.run
        if (
            (scope.replaying and not run.has_recording)
            or run.version < since
            or (since > 1 and run.starting_up)
        ):
            return None
        given = dict(zip(names, args, strict=False)) | kwargs
        how = signer(given) if signer and run.version > 1 else None
        what = describe(given)._replace(reads=True)
        return what if how is None else what._replace(request=_signed_with(how, scope, what.request))

    as_port(owner, name, described)


def _signed_with(signer: Signer, scope: Scope, request: object) -> object:
    key = signer.key.encode(errors="replace") if isinstance(signer.key, str) else signer.key
    if isinstance(key, bytes) and key and not scope.replaying and not _PUBLIC.search(key):
        scope.run.digest("key", key, b"", b"")  # So that it is masked wherever else it turns up.
    if type(request) is dict:  # Version 1 had placeholders there.
        request = {name: value for name, value in request.items() if name not in ("key", "salt")}
    return manners.in_manner(request, manners.manner(_facts, *signer))


def _facts(key: object, salt: str | bytes | None, scheme: str) -> manners.Facts:
    facts = {"key": manners.UNKNOWN if key is NotImplemented else manners.key(key or "")}
    if salt is not None:
        fact = manners.setting(salt)
        facts["salt"] = (
            manners.key(salt) if looks_random(fact["is"]) or not fact["is"].isprintable() else fact
        )
    return facts | ({"scheme": scheme} if scheme else {})
