"""Django's signing, passwords and CSRF tokens."""

import sys
from collections.abc import Callable
from operator import itemgetter
from typing import Any

from rewound.effects.adapters.credentials import credential_port
from rewound.effects.adapters.intercepting import Described
from rewound.effects.codec import Secret

PORT = "django"
Arguments = dict[str, Any]


def _port(
    owner: Any, method: str, operation: str, request: Callable[[Arguments], object], *, issues: bool = False
) -> None:
    """`request` picks what is compared from the arguments. `issues` says that the answer is itself a secret."""
    name = "token" if issues else "value"
    forms: Any = {"save": lambda result: {name: result}, "load": itemgetter(name)}
    credential_port(owner, method, lambda given: Described(PORT, operation, request(given), **forms))


def _secrets(*names: str) -> Callable[[Arguments], object]:
    return lambda given: {name: Secret(given[name]) for name in names}


def _signing(given: Arguments) -> object:
    return {"value": given["obj"] if "obj" in given else str(given["value"])}


def _checking(given: Arguments) -> object:
    token = next(given[name] for name in ("signed_obj", "signed_value", "value") if name in given)
    return {"token": token, "max_age": given.get("max_age")}


def install_signing() -> None:
    signing = sys.modules["django.core.signing"]
    _port(signing.Signer, "sign_object", "sign", _signing, issues=True)
    _port(signing.Signer, "unsign_object", "unsign", _checking)
    for signer in (signing.Signer, signing.TimestampSigner):
        _port(signer, "sign", "sign", _signing, issues=True)
        _port(signer, "unsign", "unsign", _checking)


def install_passwords() -> None:
    hashers = sys.modules["django.contrib.auth.hashers"]
    _port(hashers, "verify_password", "verify_password", _secrets("password", "encoded"))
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
