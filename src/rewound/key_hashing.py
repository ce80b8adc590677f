"""Hashes keys. Without a secret salt, anyone could reverse the hash of an address by trying them all."""

import os
from collections.abc import Callable
from functools import partial
from hashlib import blake2b


def key_hasher(salt: str | None = None) -> Callable[[str], str]:
    """The same `salt` gives the same hashes; without one they are fresh."""
    return partial(
        _hash, blake2b(salt.encode("utf-8", "surrogatepass")).digest()[:16] if salt else os.urandom(16)
    )


def _hash(salt: bytes, key: str) -> str:
    return blake2b(salt + key.encode("utf-8", "surrogatepass"), digest_size=8).hexdigest()
