"""itsdangerous, which signs the session cookies of Flask and Starlette. Signing and checking are ports.

Payloads are recorded as the JSON inside them, so that redaction and diffs reach into a session.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from operator import itemgetter
from typing import Any

import msgspec
from itsdangerous import BadSignature, Serializer, Signer, TimedSerializer, TimestampSigner

from rewound.effects.adapters import credentials
from rewound.effects.adapters.intercepting import Described
from rewound.effects.codec import Secret
from rewound.effects.secrets.masking import CONFIGURED

PORT = "itsdangerous"
_PUBLIC_SALTS = (None, b"itsdangerous", b"itsdangerous.Signer", b"cookie-session", "cookie-session")


Opened = Callable[[Any, Any], dict[str, Any]]


def install() -> None:
    port = partial(credentials.credential_port, signer=_signer)
    for cls in (Serializer, TimedSerializer):
        port(cls, "loads", partial(_checking, "loads", "s", _opened, _closed))
    port(Serializer, "dumps", partial(_signing, "dumps", "obj", _opened))
    for signer in (Signer, TimestampSigner):
        port(signer, "unsign", partial(_checking, "unsign", "signed_value", _opened_bytes, _closed_bytes))
        port(signer, "sign", partial(_signing, "sign", "value", _opened_bytes))


def _signer(given: dict[str, Any]) -> credentials.Signer:
    """Of several keys the newest signs. The older ones are the environment's affair."""
    owner = given["self"]
    options = getattr(owner, "signer_kwargs", vars(owner))
    digest = re.search(r"sha\w+|md5|blake\w+", getattr(options.get("digest_method"), "__name__", "sha1"))
    scheme = f"{options.get('key_derivation') or 'django-concat'} {digest[0] if digest else 'other'}"
    return credentials.Signer(owner.secret_keys[-1], given.get("salt") or owner.salt, scheme)


def _options(owner: Any, given: dict[str, Any]) -> dict[str, Any]:
    """As version 1 had them."""
    salt = given.pop("salt", None) or owner.salt
    return given | {"salt": salt if salt in _PUBLIC_SALTS else CONFIGURED, "key": CONFIGURED}


def _signing(method: str, subject: str, opened: Opened, given: dict[str, Any]) -> Described:
    owner = given.pop("self")
    request = opened(owner, given.pop(subject)) | _options(owner, given)
    if "json" in request:
        request["json"] = msgspec.json.decode(request["json"])
    return Described(PORT, method, request, save=lambda token: {"token": token}, load=itemgetter("token"))


def _checking(
    method: str, subject: str, opened: Opened, closed: Callable[[Any, Any], Any], given: dict[str, Any]
) -> Described:
    owner, dated = given.pop("self"), given.get("return_timestamp")

    def save(result: Any) -> dict[str, Any]:
        return opened(owner, result[0]) | {"signed_at": result[1]} if dated else opened(owner, result)

    def load(answer: dict[str, Any]) -> Any:
        return (closed(owner, answer), answer["signed_at"]) if dated else closed(owner, answer)

    request = {"token": given.pop(subject)} | _options(owner, given)
    return Described(PORT, method, request, save=save, load=load, save_error=_without_payload)


def _without_payload(error: BaseException) -> BaseException:
    """The payload of an expired session is still a session, in base64."""
    if not isinstance(error, BadSignature):
        return error
    hidden = copy(error)
    hidden.payload = error.payload and Secret(error.payload)
    return hidden


def _opened(serializer: Any, payload: Any) -> dict[str, Any]:
    """Only JSON is ever handed back to the app's serializer, which might be pickle."""
    if serializer.is_text_serializer:
        with suppress(TypeError, ValueError, msgspec.DecodeError):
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
