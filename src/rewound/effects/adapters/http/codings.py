"""Compression and chunked framing. A recording holds neither, so that redaction and people can read its bodies."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

MAX_EXPANDED_BYTES = 256 << 20
_GZIP_BITS = 31
_STEP = 64  # A decoder that takes no limit gets little at a time.
_MAGIC = {"gzip": b"\x1f\x8b", "x-gzip": b"\x1f\x8b", "zstd": b"\x28\xb5\x2f\xfd", "deflate": b"", "br": b""}


def known(content_encoding: str) -> list[str]:
    """The codings that a header names, in the order in which they were applied."""
    return [name for name in content_encoding.lower().replace(" ", "").split(",") if name in _MAGIC]


def expand(pieces: list[bytes], codings: list[str]) -> list[bytes] | None:
    """Decompresses piece by piece. None means that the body is not what its header says."""
    for coding in reversed(codings):
        start = b"".join(piece[:4] for piece in pieces[:4])
        if not _MAGIC[coding].startswith(start[: len(_MAGIC[coding])]):
            return None
        pieces = [piece for piece in _expanded(pieces, coding, start) if piece]
    return pieces


def compress(pieces: list[bytes], codings: list[str], *, finish: bool) -> list[bytes]:
    """Each piece comes out of the client's decoder whole, as it went in."""
    for coding in codings:
        step, end = _compressor(coding)
        pieces = [step(piece) for piece in pieces] or [b""]
        if finish:
            pieces[-1] += end()
    return pieces


def _expanded(pieces: list[bytes], coding: str, start: bytes) -> Iterator[bytes]:
    room = MAX_EXPANDED_BYTES
    decoder = _decoder(coding, start)

    def steps(piece: bytes) -> Iterator[bytes]:
        nonlocal decoder
        if coding == "br":
            for at in range(0, len(piece), _STEP):
                yield decoder.process(piece[at : at + _STEP])
            return
        while piece:
            if decoder.eof:  # gzip and zstd may hold several members in a row.
                decoder = _decoder(coding, start)
            yield decoder.decompress(piece, room)
            piece = decoder.unused_data

    for piece in pieces:
        plain = []
        for step in steps(piece):
            plain.append(step)
            room -= len(step)
            if room <= 0:
                raise OverflowError(f"a body expands to more than {MAX_EXPANDED_BYTES >> 20} MiB")
        yield b"".join(plain)


def _decoder(coding: str, start: bytes) -> Any:
    if coding == "br":
        return _brotli().Decompressor()
    if coding == "zstd":
        return zstd.ZstdDecompressor() if (zstd := _zstd()) else _ZstandardDecoder()
    if coding == "deflate":  # Servers send it with zlib's header and without.
        wrapped = start[:1] and start[0] & 0x0F == 8 and int.from_bytes(start[:2]) % 31 == 0
        return zlib.decompressobj(zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS)
    return zlib.decompressobj(_GZIP_BITS)


def _compressor(coding: str) -> tuple[Callable[[bytes], bytes], Callable[[], bytes]]:
    if coding == "br":
        brotli = _brotli().Compressor(quality=0)
        return lambda piece: brotli.process(piece) + brotli.flush(), brotli.finish
    if coding == "zstd" and (module := _zstd()):
        zstd = module.ZstdCompressor(1)
        return lambda piece: zstd.compress(piece, zstd.FLUSH_BLOCK), zstd.flush
    if coding == "zstd":
        module = import_module("zstandard")
        zstd = module.ZstdCompressor(1).compressobj()
        return lambda piece: zstd.compress(piece) + zstd.flush(module.COMPRESSOBJ_FLUSH_BLOCK), zstd.flush
    stored = zlib.compressobj(0, wbits=zlib.MAX_WBITS if coding == "deflate" else _GZIP_BITS)
    return lambda piece: stored.compress(piece) + stored.flush(zlib.Z_SYNC_FLUSH), stored.flush


def _brotli() -> Any:
    """A client asks for Brotli only where it finds one of these."""
    return import_module("brotli" if find_spec("brotli") else "brotlicffi")


def _zstd() -> Any:
    """Python's own module or its backport. With neither, a client that asks for zstd has `zstandard`."""
    for name in ("compression.zstd", "backports.zstd"):
        with suppress(ImportError):
            return import_module(name)
    return None


class _ZstandardDecoder:
    """Gives the `zstandard` package's decoder the interface of Python's own."""

    eof, unused_data = False, b""

    def __init__(self) -> None:
        self._frame = import_module("zstandard").ZstdDecompressor().decompressobj()

    def decompress(self, data: bytes, room: int) -> bytes:
        plain, at = bytearray(), 0
        while at < len(data) and len(plain) < room and not self.eof:
            plain += self._frame.decompress(data[at : (at := at + _STEP)])
            if self._frame.eof:
                self.eof, self.unused_data = True, self._frame.unused_data + data[at:]
        return bytes(plain)


class Chunks(NamedTuple):
    pieces: list[bytes]
    complete: bool
    missing: int = 0  # Bytes that the last chunk announced and did not bring.


def unframe(data: bytes) -> Chunks:
    """Reads chunked framing, as far as it goes."""
    pieces: list[bytes] = []
    at = 0
    while (line_end := data.find(b"\n", at)) >= 0:
        size = int(data[at:line_end].partition(b";")[0], 16)
        if size <= 0:
            return Chunks(pieces, True)
        piece = data[line_end + 1 : line_end + 1 + size]
        pieces.append(piece)
        if len(piece) < size:
            return Chunks(pieces, False, size - len(piece))
        at = line_end + size + 3
    return Chunks(pieces, False)


def frame(chunks: Chunks) -> bytes:
    whole = chunks.pieces[:-1] if chunks.missing else chunks.pieces
    framed = [b"%x\r\n%b\r\n" % (len(piece), piece) for piece in whole if piece]
    if chunks.missing:
        last = b"".join(chunks.pieces[-1:])
        framed.append(b"%x\r\n%b" % (len(last) + chunks.missing, last))
    return b"".join([*framed, b"0\r\n\r\n" if chunks.complete else b""])
