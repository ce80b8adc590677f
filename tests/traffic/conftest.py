import pytest

from rewound.traffic import blocks, read_traffic


@pytest.fixture
def saved(tmp_path):
    def save(content, name="traffic"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(saved):
    return lambda content, **options: read_traffic(saved(content), **options)


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Makes a few kilobytes cross as many boundaries as gigabytes do."""
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 700)
    monkeypatch.setattr(blocks, "PORTION_BYTES", 2000)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 7)
