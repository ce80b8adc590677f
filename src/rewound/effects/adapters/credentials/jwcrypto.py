"""jwcrypto's signing and checking. A token's stand-in keeps its claims, so everything else runs as it did."""

from base64 import urlsafe_b64decode
from contextlib import suppress
from typing import Any

import msgspec
from jwcrypto.jws import JWSCore

from rewound.effects.adapters.credentials import Signer, credential_port
from rewound.effects.adapters.intercepting import Described

PORT = "jwcrypto"


def install() -> None:
    credential_port(JWSCore, "sign", _signing, since=2, signer=_signer)
    credential_port(
        JWSCore,
        "verify",
        lambda given: Described(PORT, "verify", _signed(given["self"])),
        since=2,
        signer=_signer,
    )


def _signer(given: dict[str, Any]) -> Signer:
    key = given["self"].key
    if not isinstance(key, dict) or "kty" not in key:
        return Signer(NotImplemented)
    if key["kty"] == "oct":
        return Signer(urlsafe_b64decode(key["k"] + "=="))
    return Signer(f"public {key.get('n') or key.get('x')}")


def _signed(core: Any) -> dict[str, Any]:
    payload = core.payload
    with suppress(ValueError, msgspec.DecodeError):
        payload = urlsafe_b64decode(payload + b"==")
        payload = msgspec.json.decode(payload)
    return {"algorithm": core.alg, "payload": payload}


def _signing(given: dict[str, Any]) -> Described:
    core = given["self"]
    return Described(
        PORT,
        "sign",
        _signed(core),
        save=lambda made: {"signature": made["signature"]},
        load=lambda saved: {"protected": core.protected, "payload": core.payload} | saved,
    )
