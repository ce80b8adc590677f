"""PyJWT. A redacted token no longer verifies and a replay has no production key, so checking and signing are ports."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import jwt
import msgspec
from jwt import api_jws, api_jwt

from rewound.effects.adapters.credentials import credential_scope
from rewound.effects.secrets.masking import CONFIGURED

PORT = "jwt"


def install() -> None:
    _make_port(api_jwt.PyJWT, "decode_complete", "decode", lambda found: {**found, "signature": b""})
    _make_port(api_jws.PyJWS, "get_unverified_header", "header")
    _make_port(
        api_jws.PyJWS, "encode", "encode", lambda token: {"token": token}, lambda saved: saved["token"]
    )
    # The client caches the issuer's keys, so only a cold process would fetch them.
    _make_port(jwt.PyJWKClient, "get_signing_key", "key", lambda key: key._jwk_data, jwt.PyJWK)
    for module in (jwt, api_jws, api_jwt):  # Their functions are methods, bound at import.
        for name, value in list(vars(module).items()):
            if inspect.ismethod(value) and isinstance(value.__self__, api_jwt.PyJWT | api_jws.PyJWS):
                setattr(module, name, getattr(value.__self__, value.__name__))


def _make_port(
    cls: type,
    method: str,
    operation: str,
    save: Callable[[Any], Any] = lambda answer: answer,
    load: Callable[[Any], Any] = lambda answer: answer,
) -> None:
    live = getattr(cls, method)
    names = list(inspect.signature(live).parameters)[1:]

    @wraps(live)
    def call(self: object, *args: Any, **kwargs: Any) -> Any:
        if (scope := credential_scope()) is None:
            return live(self, *args, **kwargs)
        request = _request(dict(zip(names, args, strict=False)) | kwargs)
        if scope.replaying:
            return load(scope.serve(PORT, operation, request, reads=True))
        with scope.record(PORT, operation, request, reads=True) as recorded:
            result = live(self, *args, **kwargs)
            recorded.answer(save(result))
        return result

    setattr(cls, method, call)


def _request(arguments: dict[str, Any]) -> dict[str, Any]:
    request = {
        name: value
        for name, value in arguments.items()
        if isinstance(value, str | bytes | int | float | list | tuple | set | dict) or name == "leeway"
    }
    if "key" in arguments:
        request["key"] = CONFIGURED
    if isinstance(request.get("payload"), bytes):
        with suppress(ValueError, msgspec.DecodeError):
            request["payload"] = msgspec.json.decode(request["payload"])
    return request
