"""itsdangerous, which signs the session cookies of Flask and Starlette. Signing and checking are ports.

Payloads are recorded as the JSON inside them, so that redaction and diffs reach into a session.
"""

import inspect
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import wraps
from typing import Any

import msgspec
from itsdangerous import BadSignature, Serializer, Signer, TimedSerializer, TimestampSigner

from rewound.effects.adapters.credentials import credential_scope
from rewound.effects.codec import Secret
from rewound.effects.secrets.masking import CONFIGURED

PORT = "itsdangerous"
_PUBLIC_SALTS = (None, b"itsdangerous", b"itsdangerous.Signer", b"cookie-session", "cookie-session")


def install() -> None:
    for cls in (Serializer, TimedSerializer):
        _make_port(cls, "loads", _checking(_opened, _closed))
    _make_port(Serializer, "dumps", _signing(_opened))
    for signer in (Signer, TimestampSigner):
        _make_port(signer, "unsign", _checking(_opened_bytes, _closed_bytes))
        _make_port(signer, "sign", _signing(_opened_bytes))


# From (the object, the first argument, the other arguments, the live call) to the call's result.
_Port = Callable[[Any, str, Any, dict[str, Any], Callable[[], Any]], Any]


def _make_port(cls: type, method: str, through: _Port) -> None:
    live = vars(cls)[method]
    names = list(inspect.signature(live).parameters)[1:]

    @wraps(live)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if credential_scope() is None:
            return live(self, *args, **kwargs)
        options = dict(zip(names, args, strict=False)) | kwargs
        subject = options.pop(names[0], None)
        salt = options.pop("salt", None) or self.salt
        options |= {"salt": salt if salt in _PUBLIC_SALTS else CONFIGURED, "key": CONFIGURED}
        return through(self, method, subject, options, lambda: live(self, *args, **kwargs))

    setattr(cls, method, call)


def _signing(opened: Callable[[Any, Any], dict[str, Any]]) -> _Port:
    def through(
        owner: Any, method: str, payload: Any, options: dict[str, Any], live: Callable[[], Any]
    ) -> Any:
        scope: Any = credential_scope()
        request = opened(owner, payload) | options
        if "json" in request:
            request["json"] = msgspec.json.decode(request["json"])
        return scope.call(PORT, method, request, lambda: {"token": live()}, reads=True)["token"]

    return through


def _checking(
    opened: Callable[[Any, Any], dict[str, Any]], closed: Callable[[Any, dict[str, Any]], Any]
) -> _Port:
    def through(owner: Any, method: str, token: Any, options: dict[str, Any], live: Callable[[], Any]) -> Any:
        scope: Any = credential_scope()
        request, dated = {"token": token, **options}, options.get("return_timestamp")
        if scope.replaying:
            answer = scope.serve(PORT, method, request, reads=True)
            return (closed(owner, answer), answer["signed_at"]) if dated else closed(owner, answer)
        with scope.record(PORT, method, request, reads=True) as call:
            try:
                result = live()
            except BadSignature as error:
                call.fail(_without_payload(error))
                raise
            call.answer(
                opened(owner, result[0]) | {"signed_at": result[1]} if dated else opened(owner, result)
            )
        return result

    return through


def _without_payload(error: BadSignature) -> BadSignature:
    """The payload of an expired session is still a session, in base64."""
    hidden = copy(error)
    hidden.payload = error.payload and Secret(error.payload)
    return hidden


def _opened(serializer: Any, payload: Any) -> dict[str, Any]:
    """Only JSON is ever handed back to the app's serializer, which might be pickle."""
    if serializer.is_text_serializer:
        with suppress(Exception):
            text = serializer.serializer.dumps(payload, **serializer.serializer_kwargs)
            msgspec.json.decode(text)
            return {"json": text}
    return {"value": payload}


def _closed(serializer: Any, saved: dict[str, Any]) -> Any:
    return (
        serializer.serializer.loads(saved["json"])
        if "json" in saved and serializer.is_text_serializer
        else saved["value"]
    )


def _opened_bytes(signer: Any, payload: Any) -> dict[str, Any]:
    with suppress(ValueError, TypeError, msgspec.DecodeError):
        text = b64decode(payload, validate=True).decode()
        if text[:1] == "{" and msgspec.json.decode(text) is not None:
            return {"json": text}
    return {"value": payload}


def _closed_bytes(signer: Any, saved: dict[str, Any]) -> Any:
    return b64encode(saved["json"].encode()) if "json" in saved else saved["value"]
