"""Fernet, with which apps encrypt their columns and cookies. What it hides is a secret, unless it is a word or JSON."""

from typing import Any

from cryptography.fernet import Fernet

from rewound.effects.adapters.credentials import credential_port
from rewound.effects.adapters.intercepting import Described
from rewound.effects.codec import Secret

PORT = "fernet"


def install() -> None:
    for name in ("encrypt", "encrypt_at_time"):
        credential_port(Fernet, name, _encrypting, since=2)
    credential_port(Fernet, "decrypt", _decrypting, since=2)


def _hidden(data: Any) -> Any:
    return {"text": data} if data[:1] in (b"{", b"[") else Secret({"text": data})


def _encrypting(given: dict[str, Any]) -> Described:
    return Described(PORT, "encrypt", _hidden(given["data"]), save=Secret)


def _decrypting(given: dict[str, Any]) -> Described:
    request = {"token": given["token"], "ttl": given.get("ttl")}
    return Described(PORT, "decrypt", request, save=_hidden, load=lambda saved: saved["text"])
