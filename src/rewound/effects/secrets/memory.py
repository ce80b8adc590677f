"""What a process's earlier recordings showed of its secrets, which its caches may bring into later ones."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

# Stand-ins are derived with this. It never reaches a file, and a fork keeps it.
PROCESS_KEY = os.urandom(32)
# For each start-up that this process recorded, by its file's name: the secrets that arrived, to their stand-ins.
startup_secrets: dict[str, dict[str, str]] = {}

_MAX_SECRETS = 20_000
_MAX_LENGTH = 400
_RUN = 12
_RUN_MARK = b"x" * _RUN
_MARKS = bytes(b"x"[0] if bytes([code]).isalnum() else b" "[0] for code in range(256))
_BLOCK_BYTES, _SHORT_BYTES = 1 << 20, 1 << 13


def _run_ends(text: bytes) -> Iterator[bytes]:
    """The end of each long run of letters and digits. Its beginning may be a prefix, or an escape."""
    for offset in range(0, len(text), _BLOCK_BYTES):
        block = text[offset : offset + _BLOCK_BYTES + _RUN]
        marks, end = block.translate(_MARKS) + b" ", 0
        while (start := marks.find(_RUN_MARK, end)) >= 0:
            end = marks.find(b" ", start)
            yield block[end - _RUN : end]


@lru_cache(maxsize=1024)
def _short_run_ends(text: bytes) -> frozenset[bytes]:
    return frozenset(_run_ends(text))


class Memory:
    """The latest secrets and their stand-ins. A search costs the same however many there are."""

    def __init__(self) -> None:
        self._pairs: dict[bytes, dict[str, str]] = {}

    def learn(self, pairs: Mapping[str, str]) -> None:
        for secret, other in pairs.items():
            if len(secret) <= _MAX_LENGTH and (ends := list(_run_ends(secret.encode(errors="replace")))):
                alike = self._pairs[ends[-1]] = self._pairs.pop(ends[-1], {})
                if len(alike) < 8:
                    alike.setdefault(secret, other)
        while len(self._pairs) > _MAX_SECRETS:
            del self._pairs[next(iter(self._pairs))]

    def recall(self, texts: Iterable[bytes]) -> dict[str, str]:
        """Those that the texts may hold."""
        found: set[bytes] = set()
        for text in texts if self._pairs else ():
            ends = _short_run_ends(text) if len(text) <= _SHORT_BYTES else _run_ends(text)
            found.update(filter(self._pairs.__contains__, ends))
        return {secret: other for end in found for secret, other in self._pairs[end].items()}

    def all(self) -> dict[str, str]:
        return {secret: other for alike in self._pairs.values() for secret, other in alike.items()}
