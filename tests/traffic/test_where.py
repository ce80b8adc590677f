import numpy as np
import pytest

from rewound.traffic import ReadOptions, Selection, open_traffic, read_traffic
from tests.traffic.reading import combined, keys, refusal

LOG = (
    combined("a", 0, "GET /login?next=/api/x HTTP/1.1", 429)
    + combined("b", 1, "POST /api/x HTTP/1.1", user="007")
    + combined("c", 2, "GET http://shop.example/api/y HTTP/1.1", 99, user="7")
)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("path = '/login'", "a"),
        ("path LIKE '/api/%' AND NOT method = 'POST'", "c"),
        ("url LIKE '%next=%'", "a"),
        ("status = 429", "a"),
        ("status = '429'", "a"),
        ("STATUS IN (200, 99)", "bc"),
        ("status > 100 AND user = '007'", "b"),
        ("lower(user_agent) ~ '^curl' AND $status < 100", "c"),
        ("time >= '2024-06-01 10:00:01'", "bc"),
        ("time BETWEEN '2024-06-01' AND '2024-06-01T12:00:01+02:00'", "ab"),
        ("EXTRACT(second FROM time) = 2 -- a comment", "c"),
    ],
)
def test_where_keeps_the_rows_that_match(read, where, expected):
    arrivals = read(LOG, where=where)
    assert ("".join(keys(arrivals)), arrivals.reading.rows) == (expected, 3)


def test_text_cells_compare_as_what_they_hold(read):
    text = f"time,key,id,denied,User Name\n1717236000,a,{2**60},True,x\n1717236001,b,{2**60 + 1},false,y\n"
    for where in (
        f"id = {2**60}",
        "denied",
        "denied = true",
        "time < 1717236001",
        "`User Name` = 'x'",
        "user_name = 'x'",
    ):
        assert keys(read(text, where=where)) == ["a"]


@pytest.mark.parametrize(
    ("where", "advice"),
    [
        ("path = ", "not a SQL condition"),
        ("", "not a SQL condition"),
        ("status = 200 extra", "not a SQL condition"),
        ("staus = 200", "Did you mean status?"),
        ('path = "/login"', "single quotes"),
        ("status", "not true or false"),
        ("path > 5", "cannot be evaluated"),
        ("bytes > AVG(bytes)", "other rows"),
        ("time > 1717236000", "with a date"),
        ("(" * 5000 + "true" + ")" * 5000, "too long"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_condition_says_why(saved, where, advice):
    assert advice in refusal(saved(LOG), "usage", where=where)


def test_nothing_left_is_a_refusal(saved):
    assert "none of the 3 requests" in refusal(saved(LOG), "trace-empty", where="path = '/nowhere'")


def test_selections_share_their_arrays_and_differ_by_mask(saved):
    selections = [
        Selection(where="path LIKE '/api/%'"),
        Selection(key="client", cost="bytes"),
        Selection(key="user", where="path = '/nowhere'"),
    ]
    scan = open_traffic(saved(LOG), ReadOptions(where="client != 'c'"), selections, flags=["status = 429"])
    api, everything, nothing = scan.read()
    assert (keys(api), keys(everything), len(nothing)) == (["b"], ["a", "b"], 0)
    assert api.at is everything.at is nothing.at and api.key_ids is everything.key_ids
    assert (everything.selected, api.cost, everything.cost.tolist()) == (None, None, [12, 12])
    assert api.flags[0].tolist() == [True, False]


def test_each_selection_gets_what_it_would_get_alone(saved):
    path = saved(
        "time,ip,user,tokens\n" + "".join(f"1717236000,{row}\n" for row in ("a,u,1", "b,,2", "c,v,0", "d,w,"))
    )
    selections = [
        Selection("ip"),
        Selection("user"),
        Selection("ip", "tokens"),
        Selection("user", where="ip <> 'b'"),
    ]
    together = open_traffic(path, ReadOptions(max_bad_lines="2"), selections).read()
    for selection, arrivals in zip(selections, together, strict=True):
        assert keys(arrivals) == keys(read_traffic(path, **vars(selection)))
        assert arrivals.cost is None or np.all(arrivals.cost >= 0)
