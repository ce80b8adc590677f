import bz2
import gzip
import io
import lzma
import os
import pickle
import subprocess
import sys
import threading

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewound import ReplayRefusedError
from rewound.traffic import ReadOptions, Selection, blocks, expand_sources, open_traffic, read_traffic
from rewound.traffic.text import valid_utf8
from tests.traffic.reading import T0, combined, keys, refusal, requests

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LOG = "".join(combined(f"10.0.0.{n % 7}", n) for n in range(200))
EXPECTED = [(f"10.0.0.{n % 7}", n * 1000) for n in range(200)]


@pytest.fixture
def piped(monkeypatch):
    return lambda data: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


@pytest.mark.parametrize("library", [gzip, zstd, bz2, lzma], ids=lambda library: library.__name__)
def test_compression_is_told_by_content_and_a_cut_file_is_refused(read, saved, library):
    data = library.compress(LOG[:5001].encode()) + library.compress(LOG[5001:].encode())
    assert requests(read(data)) == EXPECTED
    assert "cut short" in refusal(saved(data[:-9]), "traffic-unreadable")


def test_folders_and_globs_name_each_file_once_in_natural_order(saved, tmp_path):
    paths = [saved(combined(name[0]), f"logs/{name}") for name in ("a.2.log", "a.10.log", "b/c.log")]
    saved("junk", "logs/.DS_Store")
    assert expand_sources([tmp_path / "logs", str(tmp_path / "logs/**/*.log"), paths[0]]) == paths
    assert "no such file" in refusal(tmp_path / "*.gz", "traffic-unreadable")


def test_files_of_different_formats_are_read_together(saved, tmp_path):
    saved(combined("a", 1), "logs/1.log")
    saved("", "logs/2.log")
    saved(gzip.compress(f"client,at\nb,{T0 + 5}".encode()), "logs/3.csv.gz")
    saved(f"at,client\n{T0 + 6},a\n", "logs/4.csv")
    saved("2024/06/01 10:00:00 [error] 7#7: *1 limiting requests, client: 10.0.0.1\n" * 9, "logs/error.log")
    arrivals = read_traffic(tmp_path / "logs")
    assert requests(arrivals) == [("a", 1000), ("b", 5), ("a", 6)]
    assert arrivals.keys.to_list() == ["a", "b"]
    assert (arrivals.reading.format, arrivals.reading.resolution_ms) == ("combined, csv", 1000)


@pytest.mark.parametrize("content", ["", "\n\n", "time,client\n", "#Fields: date time c-ip\n"])
def test_no_requests_is_a_refusal(saved, content):
    assert "no requests" in refusal(saved(content), "trace-empty")


def test_standard_input_may_be_compressed_or_parquet(piped):
    piped(gzip.compress(LOG.encode() * 20))
    scan = open_traffic("-")
    assert (scan.size_bytes, requests(scan.read()[0])) == (None, EXPECTED * 20)
    with pytest.raises(ReplayRefusedError, match="only once"):
        scan.read()
    pl.DataFrame({"at": [T0], "key": ["a"]}).write_parquet(table := io.BytesIO())
    piped(table.getvalue())
    assert requests(read_traffic("-")) == [("a", 0)]


def test_a_trace_on_standard_input_is_refused(piped):
    piped(b'{"version": 1, "truncated": false, "fingerprint": {}, "steps": [{"key": "a", "at": 0}]}')
    assert "holds a trace" in refusal("-", "traffic-unreadable")


def test_a_named_pipe_is_read_once_and_whole(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_text, args=[LOG * 20])
    writer.start()
    assert len(read_traffic(pipe)) == 4000
    writer.join()


def test_bad_lines_are_shown_by_file_and_line(saved, tiny_blocks):
    lines = LOG.splitlines(keepends=True)
    paths = [
        saved(combined() + "oops", "a.log"),
        saved("\n" + combined() + "oops\n", "b.log"),
        saved("".join([*lines[:150], "oops\n", *lines[150:]]), "c.log"),
        saved(gzip.compress((LOG + "oops\n").encode()), "d.log.gz"),
        saved(f"title\n\nat,key\n{T0},a\n{T0},a\noops,a\n", "e.csv"),
    ]
    reading = read_traffic(paths, max_bad_lines=5).reading
    assert [(bad.file, bad.line) for bad in reading.bad_lines] == list(
        zip(map(str, paths), (2, 3, 151, 201, 6), strict=True)
    )
    assert (reading.rows, reading.skipped_lines, reading.bad_lines[0].text) == (404, 5, "oops")


@pytest.mark.parametrize(
    ("good", "bad", "allowed", "passes"),
    [
        (2, 1, None, True),
        (2, 2, None, False),
        (198, 2, None, True),
        (197, 2, None, False),
        (200, 1, "0", False),
        (2, 2, "2", True),
        (2, 2, "50%", True),
        (2, 2, "49.9%", False),
    ],
)
def test_too_many_bad_lines_are_refused(saved, good, bad, allowed, passes):
    path = saved(combined() * good + "oops\n" * bad)
    if passes:
        assert read_traffic(path, max_bad_lines=allowed).reading.skipped_lines == bad
    else:
        message = refusal(path, "too-many-bad-lines", max_bad_lines=allowed)
        assert f"{path}:{good + 1}: " in message and f"--max-bad-lines {bad}" in message


def test_undecodable_keys_stay_apart_and_an_encoding_mends_them(read):
    data = "time,user\n1717236000,José\n1717236000,Josè\n".encode("latin-1")
    arrivals = read(data)
    assert len(arrivals.keys) == 2
    assert any("--encoding" in note and note.endswith(": 2.") for note in arrivals.reading.notes)
    assert keys(read(data, encoding="latin-1")) == ["José", "Josè"]


@settings(max_examples=50)
@given(
    st.sets(
        st.lists(st.sampled_from([b"\xe9", b"\xc3", b"\xa9", b"e9", b"\\x", "\ufffd".encode()])).map(b"".join)
    )
)
def test_different_bytes_give_different_text(texts):
    assert len({valid_utf8(text)[0].decode() for text in texts}) == len(texts)


def test_utf_16_is_read_when_named(read, saved):
    assert "--encoding utf-16" in refusal(saved(LOG.encode("utf-16")), "traffic-unreadable")
    assert requests(read(LOG.encode("utf-16"), encoding="utf-16")) == EXPECTED
    assert "unknown" in refusal(saved(LOG), "usage", encoding="rot13")


def test_text_that_starts_like_a_zlib_stream_is_text(read):
    assert keys(read(f"key,at\nx^a,{T0}\n")) == ["x^a"]
    assert keys(read("x^a 1717236000.000\n", log_format="$remote_addr $msec")) == ["x^a"]


def test_a_line_past_the_limit_is_refused(saved, tiny_blocks, monkeypatch):
    monkeypatch.setattr(blocks, "MOST_LINE_BYTES", 5000)
    assert "a line of more than" in refusal(saved(LOG + "x" * 9000), "traffic-unreadable")


def test_portions_read_in_other_processes_give_the_same_rows(saved, tiny_blocks):
    path = saved(LOG + "oops\n" + combined("long", agent="x" * 5000) + LOG)
    scan = open_traffic(path, ReadOptions(where="status = 200"), [Selection(where="path = '/'")])
    copy, portions = pickle.loads(pickle.dumps((scan, scan.portions)))
    batches = [batch for portion in portions for batch in copy.batches(portion)]
    frame = pl.concat(batch.frame for batch in batches)
    rows = frame.select(scan.views[0].key, pl.col("at") - T0).rows()
    assert len(portions) > 10 and rows == [*EXPECTED, ("long", 0), *EXPECTED]
    reading = scan.finish(pickle.loads(pickle.dumps([batch.tally for batch in batches])))
    assert reading == scan.read()[0].reading and reading.bad_lines[0].line == 201


def test_progress_runs_to_the_size_of_the_files(saved, tiny_blocks):
    scan = open_traffic([saved(LOG, "a"), saved(gzip.compress(LOG.encode()), "b")])
    steps = []
    scan.read(lambda label, done, total: steps.append((done, total)))
    assert steps == sorted(steps) and steps[-1] == (scan.size_bytes, scan.size_bytes)
    assert 300 < scan.estimated_rows < 500


def test_importing_the_readers_loads_neither_numba_nor_rich():
    code = "import sys, rewound.traffic; assert not {'numba', 'rich', 'pandas'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
