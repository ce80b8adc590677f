"""Zstandard, with each of the packages that a client may have decoded it with."""

import os
import sys

import pytest
import zstandard

from rewound.effects.adapters.http import codings


@pytest.fixture(autouse=True, params=[(), ("compression.zstd", "backports.zstd")], ids=["any", "zstandard"])
def missing_modules(request, monkeypatch):
    for name in request.param:
        monkeypatch.setitem(sys.modules, name, None)


@pytest.mark.parametrize("step", [1, 64, 100, 10_000])
def test_frames_in_a_row_expand_however_they_are_split(step):
    parts = [os.urandom(300), b"second" * 50]
    body = b"".join(map(zstandard.compress, parts))
    pieces = [body[at : at + step] for at in range(0, len(body), step)]
    assert b"".join(codings.expand(pieces, ["zstd"])) == b"".join(parts)


def test_each_piece_leaves_a_clients_decoder_as_it_went_in():
    decoder, pieces = zstandard.ZstdDecompressor().decompressobj(), [b"one", b"two"]
    assert list(map(decoder.decompress, codings.compress(pieces, ["zstd"], finish=True))) == pieces
    assert decoder.eof


def test_a_body_that_expands_too_far_is_given_up(monkeypatch):
    monkeypatch.setattr(codings, "MAX_EXPANDED_BYTES", 1 << 20)
    with pytest.raises(OverflowError):
        codings.expand([zstandard.compress(bytes(8 << 20))], ["zstd"])
