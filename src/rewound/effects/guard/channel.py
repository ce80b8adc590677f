"""Messages between a confined process and its parent: a length, then that many bytes."""

import os

_PREFIX = 8


def send(descriptor: int, payload: bytes) -> None:
    data = memoryview(len(payload).to_bytes(_PREFIX) + payload)
    while data:
        data = data[os.write(descriptor, data) :]


class Inbox:
    """Never reads past the end of a message."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._data = bytearray()

    def poll(self) -> bytes | None:
        """Reads once. Returns the message if it is now whole, and raises EOFError if the sender is gone."""
        data = self._data
        try:
            chunk = os.read(self._descriptor, min(self._size() - len(data), 1 << 20))
        except ConnectionError:
            chunk = b""
        if not chunk:
            raise EOFError
        data += chunk
        if len(data) < self._size():
            return None
        self._data = bytearray()
        return bytes(data[_PREFIX:])

    def _size(self) -> int:
        return _PREFIX + (int.from_bytes(self._data[:_PREFIX]) if len(self._data) >= _PREFIX else 0)

    def receive(self) -> bytes:
        while (message := self.poll()) is None:
            pass
        return message
