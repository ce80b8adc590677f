"""Files for journeys to upload."""

import struct
import zlib


def png(shade: int, width: int = 320, height: int = 240) -> bytes:
    """A gradient. Each `shade` gives another file."""
    row = b"\0" + bytes(value % 256 for x in range(width) for value in (x, shade, shade // 256))
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(row * height), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
