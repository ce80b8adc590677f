"""Fernet, with which apps encrypt their columns and cookies. What it hides is a secret, unless it is a word or JSON."""

from base64 import urlsafe_b64encode
from typing import Any

from cryptography.fernet import Fernet, MultiFernet

from rewound.effects.adapters.credentials import Signer, credential_port
from rewound.effects.adapters.intercepting import Described
from rewound.effects.codec import Secret
from rewound.effects.gateway import Scope
from rewound.effects.gateway.boundary import WATCH, guest
from rewound.effects.patching import put

PORT = "fernet"
_MAX_KEYS = 4096
# By the address of an object, which takes no weak reference. A later one at that address replaces it.
_keys: dict[int, object] = {}


def install() -> None:
    # Newer releases are written in Rust, and do not show their keys.
    for cls in (Fernet, MultiFernet):
        if "__init__" not in vars(cls):
            put(cls, "__init__", guest(lambda self, /, *args, **kwargs: None, _note_key, WATCH, always=True))
        for name in ("encrypt", "encrypt_at_time"):
            credential_port(cls, name, _encrypting, since=2, signer=_signer)
        credential_port(cls, "decrypt", _decrypting, since=2, signer=_signer)


def _note_key(scope: Scope | None, fernet: Any, /, *args: Any, **kwargs: Any) -> None:
    given = args[0] if args else kwargs.get("key") or kwargs.get("fernets")
    if len(_keys) >= _MAX_KEYS:
        _keys.clear()
    _keys[id(fernet)] = _key_of(given[0]) if isinstance(given, list | tuple) else given


def _key_of(fernet: Any) -> object:
    """Of several keys the first encrypts."""
    fernet = getattr(fernet, "_fernets", [fernet])[0]
    if hasattr(fernet, "_signing_key"):
        return urlsafe_b64encode(fernet._signing_key + fernet._encryption_key)
    key = _keys.get(id(fernet))
    return key if isinstance(key, str | bytes) else NotImplemented


def _signer(given: dict[str, Any]) -> Signer:
    return Signer(_key_of(given["self"]))


def _hidden(data: Any) -> Any:
    return {"text": data} if data[:1] in (b"{", b"[") else Secret({"text": data})


def _encrypting(given: dict[str, Any]) -> Described:
    return Described(
        PORT, "encrypt", _hidden(given["data"] if "data" in given else given["msg"]), save=Secret
    )


def _decrypting(given: dict[str, Any]) -> Described:
    request = {"token": given.get("token") or given.get("msg"), "ttl": given.get("ttl")}
    return Described(PORT, "decrypt", request, save=_hidden, load=lambda saved: saved["text"])
