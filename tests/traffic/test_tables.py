import csv
import io
import json
from datetime import UTC, datetime, timedelta

import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewound import ReplayRefusedError
from rewound.traffic import blocks, read_traffic
from tests.support import SHARED, needs_shared_data
from tests.traffic.reading import T0, keys, refusal, requests

TABLE = "time,client,path\n1717236000,ann,/a\n1717236001,bob,/b\n"
EXPECTED = [("ann", 0), ("bob", 1000)]


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.rstrip(),
        TABLE.replace(",", "\t"),
        "sep=;\n" + TABLE.replace(",", ";"),
        TABLE.replace(",", " | "),
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE.replace("\n", ",,\n") + ",,,,\n\n",
        "Requests, by time\nExported,2024-06-02\n\n" + TABLE,
        TABLE.replace("time,client", '"Time Stamp", "Client IP"').replace(",ann", ', "ann"'),
        TABLE.replace("/a\n", "/a\n\ufefftime,client,path\n"),
        TABLE.replace("/a", '"/a\n""b"""'),
        TABLE.replace("/a", '/5" disk').replace("/b", '"/b'),
        TABLE.replace("/a", "/a,b").replace(",/b", ""),
        "# " + TABLE,
        '{"time":1717236000,"client":"ann"}\n\n{"client":"bob","time":"1717236001","x":NaN,"y":"\\ud800\t"}',
        '{"@timestamp":"2024-06-01T10:00:00Z","source":{"ip":"ann"}}\n{"@timestamp":"2024-06-01T10:00:01Z","source":{"ip":"bob"}}',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    arrivals = read(text)
    assert (requests(arrivals), arrivals.reading.skipped_lines) == (EXPECTED, 0)


def test_a_note_names_the_columns_that_were_chosen(read):
    assert read(TABLE).reading.notes == ("Took the key from client, the time from time (in seconds).",)


@pytest.mark.parametrize(
    ("header", "advice"),
    [
        ("time,user_id,ip", "user_id, ip. Choose one with --key"),
        ("time,client,client", "Choose one with --key"),
        ("time,model,tokens", "--key none"),
        ("time,client,timestamp", "time, timestamp. Choose one with --time"),
        ("a,client,b", "with --time"),
    ],
)
def test_an_ambiguous_column_names_the_option(saved, header, advice):
    assert advice in refusal(saved(f"{header}\n1717236000,ann,1717236000\n"), "traffic-ambiguous")


def test_a_misspelt_column_gets_the_nearest(saved):
    assert "Did you mean client?" in refusal(saved(TABLE), "usage", key="cleint")


def test_a_table_without_a_header_has_numbered_columns(read):
    assert requests(read(TABLE.split("\n", 1)[1], time="column_1", key="column_2")) == EXPECTED


def test_keys_are_text_even_when_they_look_like_numbers(read):
    assert keys(read("time,user\n1717236000,007\n1717236000,7\n1717236000,7.0\n")) == ["007", "7", "7.0"]
    lines = [f'{{"time":1717236000,"user":{user}}}\n' for user in (2**64, 2**64 + 1, "1.10", "true")]
    assert keys(read("".join(lines))) == [str(2**64), str(2**64 + 1), "1.10", "true"]


def test_only_real_addresses_lose_their_port(read):
    clients = ["192.0.2.7:1", "[::1]:2", "tenant:1", "tenant:2", "Lee, Ann"]
    text = "time,client\n" + "".join(f'1717236000,"{client}"\n' for client in clients)
    assert keys(read(text)) == ["192.0.2.7", "::1", "tenant:1", "tenant:2", "Lee, Ann"]


@settings(max_examples=30)
@given(
    st.lists(st.tuples(*[st.text("a,\\", min_size=1, max_size=3)] * 2), min_size=1, max_size=40, unique=True)
)
def test_composite_keys_never_merge(pairs):
    frame = pl.DataFrame(pairs, schema=["a", "b"], orient="row").with_columns(time=T0)
    assert len(read_traffic(frame, key="a,b").keys) == len(pairs)


def test_an_empty_key_is_a_bad_line_unless_it_is_left_out(saved):
    table = saved(TABLE + "1717236002,,/c\n" * 2)
    assert """--where "client <> ''\"""" in refusal(table, "too-many-bad-lines")
    assert requests(read_traffic(table, where="client <> ''")) == EXPECTED


def test_a_surplus_cell_never_shifts_a_key_silently(read):
    arrivals = read("time,path,client\n1717236000,/a,ann\n1717236001,/b,c,bob\n")
    assert keys(arrivals) == ["ann"]
    assert [(bad.line, bad.why) for bad in arrivals.reading.bad_lines] == [
        (3, "it has more cells than the header")
    ]


@settings(max_examples=25)
@given(st.lists(st.text('ab"\n é', max_size=12), min_size=1, max_size=12))
def test_quoted_cells_survive_any_block_boundary(tmp_path_factory, notes):
    text = io.StringIO()
    rows = [(note, T0 + number, f"k{number}") for number, note in enumerate(notes)]
    csv.writer(text).writerows([("note", "at", "key"), *rows, ("", "never", "k")])
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    path.write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", 60)
        arrivals = read_traffic(path)
    assert requests(arrivals) == [(key, at - T0) for _, at, key in rows]
    assert [bad.line for bad in arrivals.reading.bad_lines] == [text.getvalue().count("\n")]


def test_costs_add_up_and_free_requests_are_counted_in_a_note(read):
    arrivals = read(
        "time,key,in,out\n1717236000,a,1,2.5\n1717236000,b,0,0\n1717236000,c,4,0\n", cost="in+out"
    )
    assert (keys(arrivals), arrivals.cost.tolist(), arrivals.cost_label) == (
        list("abc"),
        [3.5, 0, 4],
        "in+out",
    )
    assert arrivals.reading.skipped_lines == 0
    assert any("in+out is 0" in note and note.endswith(": 1.") for note in arrivals.reading.notes)


@pytest.mark.parametrize("cost", ["", "-1", "nan", "inf", "1e17", "many", '"1,234"'])
def test_an_impossible_cost_is_a_bad_line(read, cost):
    arrivals = read(f"time,key,cost\n1717236000,a,2\n1717236000,b,{cost}\n")
    assert (arrivals.cost.tolist(), arrivals.reading.skipped_lines) == ([2], 1)


def test_costs_may_be_written_as_people_do_but_are_never_guessed(read):
    costs = ["1,5", "0,125", "1.200,5", "1,200.5", "1\u00a0200", "1,200,000", "1.5", "1.200", "1,200"]
    arrivals = read("time;key;cost\n" + "".join(f"{T0};a;{cost}\n" for cost in costs), max_bad_lines=2)
    assert arrivals.cost.tolist() == [1.5, 0.125, 1200.5, 1200.5, 1200, 1_200_000, 1.5]
    assert [bad.line for bad in arrivals.reading.bad_lines] == [9, 10]


def test_a_column_named_cost_can_be_ignored(read):
    assert read("time,key,cost\n1717236000,a,2\n", cost="none").cost is None


@needs_shared_data
def test_the_azure_trace_reads_as_tokens_on_one_key():
    path = SHARED / "traffic/azure-llm-code.csv"
    arrivals = read_traffic(path, key="none", cost="ContextTokens+GeneratedTokens")
    assert (len(arrivals), len(arrivals.keys), arrivals.cost[0]) == (8_819, 1, 4818)
    assert arrivals.at[0] == datetime(2023, 11, 16, 18, 17, 3, tzinfo=UTC).timestamp() * 1000 + 979


def test_nested_json_fields_are_addressed_with_dots(read):
    records = [
        {"t": T0, "http": {"who": {"id": 7}, "code": 429}, "a.b": "x"},
        {"t": T0, "http": {"who": {"id": 8}, "code": 200}, "a.b": "x"},
        {"t": T0, "http": "absent", "a.b": "x"},
    ]
    text = "\n".join(map(json.dumps, records))
    assert keys(read(text, key="http.who.id,a.b", where="http.code = 429 AND a.b = 'x'")) == ["7,x"]


def test_a_json_field_that_first_appears_late_is_found(read):
    text = json.dumps({"t": T0, "pad": "x" * 2000}) + "\n"
    assert keys(read(text * 100 + json.dumps({"t": T0, "plan": "pro"}), key="plan", where="plan <> ''")) == [
        "pro"
    ]


def test_a_broken_json_line_loses_only_itself(read):
    good = json.dumps({"t": T0, "key": "a"}) + "\n"
    arrivals = read(good + '{"t": 17\n[1]\n' + "[" * 100_000 + "\n" + good, max_bad_lines=3)
    assert (len(arrivals), [bad.line for bad in arrivals.reading.bad_lines]) == (2, [2, 3, 4])


def test_one_json_document_is_refused_with_a_way_out(saved):
    document = json.dumps({"data": [{"t": T0, "key": "a"}] * 3}, indent=2)
    assert "jq .data" in refusal(saved(document), "traffic-unreadable")


MOMENTS = [datetime(2024, 6, 1, 10, tzinfo=UTC) + timedelta(seconds=second) for second in (0, 1)]


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame({"time": MOMENTS, "user": ["ann", "bob"]}),
        pl.LazyFrame({"at": [T0, T0 + 1000], "user": pl.Series(["ann", "bob"], dtype=pl.Categorical)}),
        pl.DataFrame(
            {
                "time": pl.Series(MOMENTS).dt.convert_time_zone("Asia/Tokyo"),
                "r": [{"ip": "ann"}, {"ip": "bob"}],
            }
        ),
        pd.DataFrame(
            {"time": pd.to_datetime(MOMENTS).tz_convert("Asia/Tokyo"), "user": ["ann", "bob"], 0: [1, "x"]}
        ),
        pd.DataFrame({"user": pd.Categorical(["ann", "bob"])}, index=pd.DatetimeIndex(MOMENTS, name="time")),
        pd.DataFrame({"user": ["ann", "bob"]}, index=pd.DatetimeIndex(MOMENTS)),
        pd.DataFrame({"ts": pd.array([T0, T0 + 1000], dtype="Int64"), "user": ["ann", "bob"]}),
    ],
)
def test_dataframes_read_like_files(frame):
    assert requests(read_traffic(frame, where="true")) == EXPECTED


def test_parquet_is_read_in_slices_with_true_row_numbers(tmp_path, tiny_blocks):
    path = tmp_path / "[a]*.data"
    pl.DataFrame(
        {"at": range(T0, T0 + 30), "user": [None if n == 17 else n % 3 for n in range(30)]}
    ).write_parquet(path)
    arrivals = read_traffic(path)
    assert requests(arrivals) == [(str(n % 3), n) for n in range(30) if n != 17]
    assert (arrivals.reading.format, arrivals.reading.bad_lines[0].line) == ("parquet", 18)
    path.write_bytes(path.read_bytes()[:-20])
    assert "cannot be read" in refusal(path, "traffic-unreadable")


@pytest.mark.parametrize("lines", [3, 2000])
def test_rows_inside_a_quoted_cell_are_never_taken_for_requests(lines, read):
    cell = "\n".join(["1717236000,inner,x"] * lines)
    with pytest.raises(ReplayRefusedError, match=r":3: it .* quote"):
        read(f'time,key,note\n1717236000,a,x\n1717236000,b,"{cell}"\n1717236000,c,x\n')
