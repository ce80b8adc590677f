"""Django's signing, passwords and CSRF tokens. A stand-in does not verify, so each check is a port."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from rewound.effects import adapters
from rewound.effects.adapters.credentials import credential_scope
from rewound.effects.adapters.patching import Function, around, redirect
from rewound.effects.codec import Secret

PORT = "django"
Arguments = dict[str, Any]


def _port(operation: str, request: Callable[[Arguments], object], *, issues: bool = False) -> Function:
    """`request` picks what is compared from the arguments. `issues` says that the answer is itself a secret."""

    def call(live: Function, *args: Any, **options: Any) -> Any:
        if (scope := credential_scope()) is None:
            return live(*args, **options)
        try:
            bound = inspect.signature(live).bind(*args, **options)
        except TypeError:
            return live(*args, **options)
        name = "token" if issues else "value"
        asked = request(bound.arguments)
        return scope.call(PORT, operation, asked, lambda: {name: live(*args, **options)}, reads=True)[name]

    return call


def _secrets(*names: str) -> Callable[[Arguments], object]:
    return lambda given: {name: Secret(given[name]) for name in names}


def _signing(given: Arguments) -> object:
    return {"value": given["obj"] if "obj" in given else str(given["value"])}


def _checking(given: Arguments) -> object:
    token = given["signed_obj"] if "signed_obj" in given else given["signed_value"]
    return {"token": token, "max_age": given.get("kwargs", given).get("max_age")}


def _sign(signing: Any) -> None:
    around(signing.Signer, "sign_object", _port("sign", _signing, issues=True))
    around(signing.Signer, "unsign_object", _port("unsign", _checking))
    for signer in (signing.Signer, signing.TimestampSigner):
        around(signer, "sign", _port("sign", _signing, issues=True))
        around(signer, "unsign", _port("unsign", _checking))


def _passwords(hashers: Any) -> None:
    redirect(hashers.verify_password, _port("verify_password", _secrets("password", "encoded")))
    redirect(hashers.make_password, _port("make_password", _secrets("password"), issues=True))


def _sessions(base_user: Any) -> None:
    digest = _port("session_hash", lambda given: {"password": given["self"].password}, issues=True)
    around(base_user.AbstractBaseUser, "_get_session_auth_hash", digest)


def _csrf(csrf: Any) -> None:
    redirect(csrf._mask_cipher_secret, _port("csrf_token", _secrets("secret"), issues=True))
    redirect(csrf._does_token_match, _port("csrf_check", _secrets("request_csrf_token", "csrf_secret")))


def _patch(module: str, patch: Callable[[Any], None]) -> None:
    patch(sys.modules[module])


def install() -> None:
    """Some of these cannot be imported before `django.setup()`, so each waits for the app to import it."""
    for module, patch in (
        ("django.core.signing", _sign),
        ("django.contrib.auth.hashers", _passwords),
        ("django.contrib.auth.base_user", _sessions),
        ("django.middleware.csrf", _csrf),
    ):
        adapters.register(module, partial(_patch, module, patch))
