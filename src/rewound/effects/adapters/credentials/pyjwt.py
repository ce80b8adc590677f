"""PyJWT's checking and signing, and the fetching of an issuer's keys."""

import inspect
from contextlib import suppress
from typing import Any

import jwt
import msgspec
from jwt import api_jws, api_jwt

from rewound.effects.adapters.credentials import Signer, credential_port
from rewound.effects.adapters.intercepting import Described
from rewound.effects.patching import put
from rewound.effects.secrets.masking import CONFIGURED

PORT = "jwt"


def install() -> None:
    _make_port(api_jwt.PyJWT, "decode_complete", "decode", save=lambda found: {**found, "signature": b""})
    _make_port(api_jws.PyJWS, "get_unverified_header", "header")
    _make_port(
        api_jws.PyJWS,
        "encode",
        "encode",
        save=lambda token: {"token": token},
        load=lambda saved: saved["token"],
    )
    # The client caches the issuer's keys, so only a cold process would fetch them.
    _make_port(jwt.PyJWKClient, "get_signing_key", "key", save=lambda key: key._jwk_data, load=jwt.PyJWK)
    for module in (jwt, api_jws, api_jwt):  # Their functions are methods, bound at import.
        for name, value in list(vars(module).items()):
            if inspect.ismethod(value) and isinstance(value.__self__, api_jwt.PyJWT | api_jws.PyJWS):
                put(module, name, getattr(value.__self__, value.__name__))


def _make_port(cls: type, method: str, operation: str, **forms: Any) -> None:
    credential_port(
        cls, method, lambda given: Described(PORT, operation, _request(given), **forms), signer=_signer
    )


def _signer(given: dict[str, Any]) -> Signer | None:
    if "key" not in given:
        return None
    key = getattr(given["key"], "key", given["key"])  # A PyJWK holds one.
    if key is None or isinstance(key, str | bytes):
        return Signer(key)
    if not hasattr(key := key.public_key() if hasattr(key, "public_key") else key, "public_bytes"):
        return Signer(NotImplemented)
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    return Signer(f"public {key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo).hex()}")


def _request(arguments: dict[str, Any]) -> dict[str, Any]:
    request = {
        name: value
        for name, value in arguments.items()
        if isinstance(value, str | bytes | int | float | list | tuple | set | dict) or name == "leeway"
    }
    if "key" in arguments:
        request["key"] = CONFIGURED  # As version 1 had it.
    if isinstance(request.get("payload"), bytes):
        with suppress(ValueError, msgspec.DecodeError):
            request["payload"] = msgspec.json.decode(request["payload"])
    return request
