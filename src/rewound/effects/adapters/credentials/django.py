"""Django's signing, passwords and CSRF tokens."""

import sys
import zlib
from base64 import urlsafe_b64decode
from collections.abc import Callable
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

from rewound.effects.adapters.credentials import Signer, credential_port
from rewound.effects.adapters.intercepting import Described, intercept
from rewound.effects.codec import Secret, encodable
from rewound.effects.gateway import Scope, current
from rewound.effects.gateway.boundary import Instead, Watching, guest
from rewound.effects.gateway.spies import within
from rewound.effects.patching import Function

PORT = "django"
Arguments = dict[str, Any]


def _port(
    owner: Any, method: str, operation: str, request: Callable[[Arguments], object], *, issues: bool = False
) -> None:
    """`request` picks what is compared from the arguments. `issues` says that the answer is itself a secret."""
    name = "token" if issues else "value"
    forms: Any = {"save": lambda result: {name: result}, "load": itemgetter(name)}
    credential_port(
        owner, method, lambda given: Described(PORT, operation, request(given), **forms), signer=_signer
    )


def _signer(given: Arguments) -> Signer | None:
    owner = given.get("self")
    if not isinstance(owner, getattr(sys.modules.get("django.core.signing"), "Signer", ())):
        return None
    key, salt, algorithm = attrgetter("key", "salt", "algorithm")(owner)
    return Signer(
        key if isinstance(key, bytes) else str(key), salt if isinstance(salt, bytes) else str(salt), algorithm
    )


def _secrets(*names: str) -> Callable[[Arguments], object]:
    return lambda given: {name: Secret(given[name]) for name in names}


def _signing(given: Arguments) -> object:
    return {"value": given["obj"] if "obj" in given else str(given["value"])}


def _checking(given: Arguments) -> object:
    token = next(given[name] for name in ("signed_obj", "signed_value", "value") if name in given)
    return {"token": token, "max_age": given.get("max_age")}


def _unsigning_object(given: Arguments) -> Described:
    """What the app's serializer makes, such as a flash message, is recorded as the JSON that it was made from."""

    def save(result: object) -> dict[str, Any]:
        if encodable(result):
            return {"value": result}
        payload = given["signed_obj"].partition(given["self"].sep)[0]
        data = urlsafe_b64decode(payload.removeprefix(".") + "==")
        text = (zlib.decompress(data) if payload.startswith(".") else data).decode("latin-1")
        return {"json": text} if _is_json(text) else {"value": result}

    def load(saved: dict[str, Any]) -> Any:
        if "json" in saved and _is_json(saved["json"]):
            return given["serializer"]().loads(saved["json"].encode("latin-1"))
        return saved["value"]

    return Described(PORT, "unsign", _checking(given), save=save, load=load)


def _is_json(text: str) -> bool:
    """Only JSON is ever handed back to a serializer, which might be pickle. No pickle begins like this."""
    return text.startswith(("[", "{"))


def install_signing() -> None:
    signing = sys.modules["django.core.signing"]
    _port(signing.Signer, "sign_object", "sign", _signing, issues=True)
    credential_port(signing.Signer, "unsign_object", _unsigning_object, signer=_signer)
    for signer in (signing.Signer, signing.TimestampSigner):
        _port(signer, "sign", "sign", _signing, issues=True)
        _port(signer, "unsign", "unsign", _checking)


def _watch_check(
    scope: Scope, /, password: Any, encoded: Any, setter: Any = None, preferred: Any = "default"
) -> Watching:
    """Django 4.2 has no `verify_password`, so this records its answer: whether correct, and whether out of date.

    `check_password` shows the second by calling `setter`, whose own calls are the app's.
    """
    call = scope.record(
        PORT, "verify_password", {"password": Secret(password), "encoded": Secret(encoded)}, reads=True
    )
    updates: list[object] = []
    noted = setter and partial(within, scope, guest(setter, lambda scope, password: updates.append(password)))
    correct, error = yield Instead(call, (password, encoded, noted, preferred), {})
    if updates or error is None:
        call.answer({"value": (True, True) if updates else (correct, False)})


def _serve_check(
    live: Function, /, password: Any, encoded: Any, setter: Any = None, preferred: Any = "default"
) -> Any:
    scope: Any = current()
    if not scope.run.has_recording:
        return live(password, encoded, setter, preferred)
    request = {"password": Secret(password), "encoded": Secret(encoded)}
    correct, outdated = scope.serve(PORT, "verify_password", request, reads=True)["value"]
    if setter and correct and outdated:
        setter(password)
    return correct


def install_passwords() -> None:
    hashers = sys.modules["django.contrib.auth.hashers"]
    if hasattr(hashers, "verify_password"):
        _port(hashers, "verify_password", "verify_password", _secrets("password", "encoded"))
    else:
        intercept(hashers, "check_password", _watch_check, _serve_check)
    _port(hashers, "make_password", "make_password", _secrets("password"), issues=True)


def install_sessions() -> None:
    user = sys.modules["django.contrib.auth.base_user"].AbstractBaseUser
    _port(
        user,
        "_get_session_auth_hash",
        "session_hash",
        lambda given: {"password": given["self"].password},
        issues=True,
    )


def install_csrf() -> None:
    csrf = sys.modules["django.middleware.csrf"]
    _port(csrf, "_mask_cipher_secret", "csrf_token", _secrets("secret"), issues=True)
    _port(csrf, "_does_token_match", "csrf_check", _secrets("request_csrf_token", "csrf_secret"))
