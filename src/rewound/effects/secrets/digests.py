"""Hashes and signatures. A stand-in hashes to something else, and a replay has other keys, so each is looked up.

While recording, nobody knows yet which message holds a secret, and so every small one is noted. The redactor keeps
those that a replay could not work out, as a table from the redacted message to the digest's stand-in. The table has
no order, since a cache may move a digest. Hashing the wrong thing finds no entry, and leaves one unused.
"""

import re
from base64 import b32encode, b64encode, urlsafe_b64encode
from collections.abc import Callable
from hashlib import blake2b
from typing import NamedTuple

COMPARISON = "hmac.compare_digest"
# The `key` of an entry for a message that has a configured secret in it: the sizes of what lies before and after.
AROUND = re.compile(r"around (\d{1,9}) (\d{1,9})")
_BYTE_SPELLINGS: tuple[Callable[[bytes], str], ...] = (
    bytes.hex,
    lambda data: urlsafe_b64encode(data).decode().rstrip("="),
    lambda data: b64encode(data).decode().rstrip("="),
    lambda data: b32encode(data).decode().rstrip("="),
    lambda data: data.decode("latin-1"),
    lambda data: str(int.from_bytes(data[:32])),
    lambda data: data.hex()[::2],  # As Django shortens the token that resets a password.
    lambda data: urlsafe_b64encode(data[: len(data) // 2]).decode().rstrip("="),  # OpenID's `at_hash`.
)


class Noted(NamedTuple):
    """A digest as it was made. A password's salt is its `key`. A comparison that held has only a `message`."""

    name: str
    key: bytes
    message: bytes
    value: bytes
    site: str = ""

    @property
    def stretches_a_password(self) -> bool:
        return self.name.startswith(("hashlib.pbkdf2", "hashlib.scrypt"))


def fingerprint(name: str, key: bytes, message: bytes) -> str:
    hasher = blake2b(b"%d %s %s" % (len(key), key, name.encode()), digest_size=8)
    hasher.update(message)
    return hasher.hexdigest()


def around(message: bytes, before: int, after: int) -> bytes:
    """A message's two ends, between which it has a configured secret."""
    return message[:before] + b"\0" + message[max(before, len(message) - after) :]


def spellings(data: bytes) -> list[str]:
    """The texts that code makes of random bytes, in a fixed order."""
    texts = [spell(data) for spell in _BYTE_SPELLINGS]
    return [*texts, texts[0].upper(), texts[1].lower(), texts[1].upper(), texts[3].lower()]
