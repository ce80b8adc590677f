"""Who a key is, where each request lies in its file, and results in a notebook."""

import gzip
import json
import random

import polars as pl
import pytest

from rewound import ReplayRefusedError
from rewound.traffic import ReadOptions, blocks
from rewound.whatif import Loading, plan, scorecard, suggest, tune
from tests.support import run_cli
from tests.whatif.scraped import site

POLICY = "gcra 1/1m burst=3"


def requests(count, seed=1):
    draw = random.Random(seed)
    for number in range(count):
        who = draw.randrange(6) if number < count - 40 else 9  # The last key is only at the end.
        yield {
            "client": f"10.0.0.{who}",
            "time": 1_700_000_000 + number,
            "path": f"/of-{'abcdefghij'[who]}?token=hush{number}",
            "user_agent": f"agent {who}",
            "status": draw.choice([200, 200, 404]),
        }


def as_log(row):
    time = (
        f"14/Nov/2023:{row['time'] // 3600 % 24:02}:{row['time'] // 60 % 60:02}:{row['time'] % 60:02} +0000"
    )
    return f'{row["client"]} - - [{time}] "GET {row["path"]} HTTP/1.1" {row["status"]} 1 "-" "{row["user_agent"]}"'


def write(folder, form):
    """Two files, with lines that are no requests. Gives their paths, and the client at each place."""
    rows, places, paths = list(requests(900)), {}, []
    for number, part in enumerate((rows[:100], rows[100:])):
        paths.append(path := folder / f"{number}.{form}")
        if form == "parquet":
            pl.DataFrame(part).write_parquet(path)
            places |= {(str(path), line): row for line, row in enumerate(part, 1)}
            continue
        lines = [",".join(part[0])] if form == "csv" else []
        for at, row in enumerate(part):
            lines += [""] * (at % 70 == 69)
            spelt = {"csv": ",".join(map(str, row.values())), "jsonl": json.dumps(row)}
            lines.append(spelt.get(form, as_log(row)))
            places[str(path), len(lines)] = row
        data = "\n".join(lines).encode() + b"\n"
        path.write_bytes(gzip.compress(data) if form.endswith("gz") else data)
    return paths, places


@pytest.mark.parametrize("small_blocks", [False, True])
@pytest.mark.parametrize("form", ["log", "log.gz", "csv", "jsonl", "parquet"])
def test_each_request_is_found_again(form, small_blocks, tmp_path, monkeypatch):
    for name, size in (
        {"BLOCK_BYTES": 5000, "PORTION_BYTES": 21_000, "BLOCK_ROWS": 64}.items() if small_blocks else ()
    ):
        monkeypatch.setattr(blocks, name, size)
    paths, places = write(tmp_path, form)
    result = plan(paths, None, POLICY, loading=Loading(options=ReadOptions(where="status = 200")))
    decisions = result.decisions().select("file", "line", "key").rows()
    assert decisions == [(*place, row["client"]) for place, row in places.items() if row["status"] == 200]
    for who in (*range(6), 9):
        found = result.identity(f"10.0.0.{who}")
        assert (found.user_agent, found.user_agents) == (f"agent {who}", 1)
        assert found.paths == ((f"/of-{'abcdefghij'[who]}", 1),)


def test_traffic_on_disk_is_found_again(tmp_path):
    table = site(1, visitors=400, hours=1, offices=1, scrapers=("steady",))
    table.write_csv(tmp_path / "site.csv")
    result = plan(tmp_path / "site.csv", None, POLICY, loading=Loading(memory="1MB"))
    assert result.traffic.is_partitioned
    assert result.decisions()["line"].to_list() == list(range(2, table.height + 2))
    assert result.identity(table.filter(role="steady")["client"][0]).paths == (("/product/*", 1),)


@pytest.mark.parametrize(
    "command",
    [
        ["plan", "--to", POLICY],
        ["plan", "--to", POLICY, "--top", "0", "--key-detail", "10.0.0.9", "--json"],
        ["plan", "--to", POLICY, "--markdown"],
        ["tune", "--to", POLICY, "--vary", "burst", "--max-denied", "850"],
        ["tune", "--to", POLICY, "--vary", "burst", "--max-denied", "850", "--json"],
    ],
)
def test_reports_say_who_unless_keys_are_redacted(command, tmp_path):
    paths, page = write(tmp_path, "log")[0], tmp_path / "page.html"
    for redact in ([], ["--redact-keys"]):
        printed = run_cli(*command, *paths, *redact, "--html", page).stdout
        for shown in (printed, page.read_text()):
            assert [word in shown for word in ("agent 9", "/of-j", "hush")] == [not redact, not redact, False]


def test_tune_names_the_ignored_keys_that_it_denies(tmp_path):
    busiest = plan(write(tmp_path, "log")[0], None, POLICY).top_keys()[0]["key"]
    found = tune(write(tmp_path, "log")[0], POLICY, "burst", max_denied=0, ignore_keys=[busiest])
    assert [(each.key, each.is_ignored) for each in found.denied_keys] == [(busiest, True)]


def test_decisions_of_a_log_that_has_changed_are_refused(tmp_path):
    paths, _ = write(tmp_path, "log")
    result = plan(paths, None, POLICY)
    paths[0].write_text(paths[1].read_text())
    with pytest.raises(ReplayRefusedError, match="plan again"):
        result.decisions()


def test_results_show_as_tables():
    table = site(2, visitors=100, hours=1, offices=0).with_columns(client="<i>" + pl.col("client"))
    results = [plan(table, None, POLICY), suggest(table), tune(table, POLICY, "burst", max_denied="5%")]
    for result in results:
        assert "&lt;i&gt;10.0." in (shown := result._repr_html_())
        assert "<i>" not in shown
    assert results[0].table()["newly_denied"].to_list() == [results[0].newly_denied]
    card = scorecard(table, [POLICY, "gcra 0/1m"])
    assert card.table()["status"].to_list() == ["ok", "ok", "refused"]
    assert "<table" in card._repr_html_()
