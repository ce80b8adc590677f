"""The password hashers that do not go through `hashlib`, or that read a hash from configuration.

pwdlib uses argon2-cffi and bcrypt. The password, the scheme and its costs are compared, and the salt is not.
"""

import sys
from collections.abc import Callable
from operator import itemgetter
from typing import Any

from rewound.effects.adapters.credentials import credential_port
from rewound.effects.adapters.intercepting import Described
from rewound.effects.codec import Secret

Arguments = dict[str, Any]


def _hashing(
    port: str, owner: Any, name: str, password: str, costs: Callable[[Arguments], Arguments]
) -> None:
    def describe(given: Arguments) -> Described:
        request = {"password": Secret(given.get(password))} | costs(given)
        return Described(
            port, "hash", request, save=lambda made: {"hash": Secret(made)}, load=itemgetter("hash")
        )

    credential_port(owner, name, describe, since=2)


def _checking(port: str, owner: Any, name: str, password: str, stored: str) -> None:
    def describe(given: Arguments) -> Described:
        request = {"password": Secret(given.get(password)), "hash": Secret(given.get(stored))}
        return Described(port, "verify", request)

    credential_port(owner, name, describe, since=2)


def _named(*names: str) -> Callable[[Arguments], Arguments]:
    return lambda given: {name: given[name] for name in names if name in given}


def install_werkzeug() -> None:
    security = sys.modules["werkzeug.security"]
    _hashing("werkzeug", security, "generate_password_hash", "password", _named("method", "salt_length"))
    _checking("werkzeug", security, "check_password_hash", "password", "pwhash")


def install_argon2() -> None:
    low_level = sys.modules["argon2.low_level"]
    costs = _named("time_cost", "memory_cost", "parallelism", "hash_len", "type")
    _hashing("argon2", low_level, "hash_secret", "secret", costs)
    _checking("argon2", low_level, "verify_secret", "secret", "hash")


def install_bcrypt() -> None:
    bcrypt = sys.modules["bcrypt"]
    _hashing("bcrypt", bcrypt, "hashpw", "password", lambda given: {"cost": given.get("salt", b"")[:7]})
    _checking("bcrypt", bcrypt, "checkpw", "password", "hashed_password")


def install_passlib() -> None:
    def scheme(given: Arguments) -> Arguments:
        return {"scheme": given["cls"].name, "rounds": getattr(given["cls"], "default_rounds", None)}

    handler = sys.modules["passlib.utils.handlers"].GenericHandler
    _hashing("passlib", handler, "hash", "secret", scheme)
    _checking("passlib", handler, "verify", "secret", "hash")
