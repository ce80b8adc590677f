import json
import random

import numpy as np
import polars as pl
import pytest

from rewound import ReplayRefusedError
from rewound.limiter import build_strategy
from rewound.report.limits.suggest import suggestion_text
from rewound.whatif import Loading, plan, suggest
from rewound.whatif.engine import group, run
from rewound.whatif.questions.suggest.needs import backlogs
from tests.support import run_cli
from tests.whatif.scraped import site, write_log

PEOPLE = pl.col("role").is_in(["visitor", "office"])


def denied_shares(table, suggestion):
    """Of the people's requests and of the scrapers', as `plan` decides them."""
    lines = plan(table, None, suggestion.policies).decisions().filter(allowed=False)["line"]
    denied = table.with_columns(denied=pl.row_index().add(1).is_in(lines.cast(pl.UInt32).implode()))
    return tuple(denied.filter(each)["denied"].mean() for each in (PEOPLE, ~PEOPLE))


def keys_of(table, *roles):
    return set(table.filter(pl.col("role").is_in(roles))["client"])


@pytest.fixture(scope="module")
def table():
    return site(11, visitors=500, hours=2, scrapers=("fast", "steady", "bursty", "guesser"))


@pytest.fixture(scope="module")
def log(table, tmp_path_factory):
    return write_log(table, tmp_path_factory.mktemp("suggest") / "access.log")


@pytest.mark.parametrize(
    ("seed", "options"),
    [(1, {}), (2, {"agents": False}), (3, {"assets": 0}), (4, {"visitors": 30, "offices": 1})],
)
def test_scrapers_are_turned_away_and_people_are_not(seed, options):
    table = site(seed, **{"visitors": 600, "hours": 3} | options)
    found = suggest(table)
    assert {each.key for each in found.outliers} == keys_of(table, "fast", "steady", "bursty")
    people, scrapers = denied_shares(table, found)
    assert people == 0
    assert scrapers >= 0.7
    assert sum(each.denied for each in found.limits) == round(scrapers * table.filter(~PEOPLE).height)
    early = pl.col("time") < (pl.col("time").min() + pl.col("time").max()) / 2
    assert denied_shares(table.filter(~early), suggest(table.filter(early)))[0] < 0.001


def test_nobody_stands_apart_among_visitors_and_offices():
    found = suggest(site(5, visitors=500, hours=2, scrapers=()))
    assert not (found.outliers or found.limits)
    assert "looks like several people" in found.left_alone[0].why
    assert "nobody stands apart" in suggestion_text(found)


def test_the_margin_holds(table):
    found = suggest(table, margin=3)
    tripled = pl.concat([table.filter(PEOPLE)] * 3)
    assert found.limits
    assert plan(tripled, None, found.policies).newly_denied == 0


def test_a_backlog_is_the_least_burst_that_denies_nothing():
    draw = random.Random(6)
    for _ in range(50):
        at = np.array(sorted(draw.randrange(draw.choice([50, 5000, 90_000])) for _ in range(40)), float)
        groups, rate = group(np.zeros(40, int), at, by_time=True), draw.choice([1, 10, 50])
        burst = int(np.ceil(backlogs(groups, np.array([0]), [rate / 1000]).item() - 1e-9))
        denied = [
            run(build_strategy(f"gcra {rate}/1s burst={n}"), groups).denied for n in (burst, burst - 1) if n
        ]
        assert denied[0] == 0
        assert all(denied[1:])


@pytest.mark.parametrize("dialect", ["nginx", "drf", "flask-limiter", "sliding-window", "token-bucket"])
def test_any_limiter_can_be_suggested_for(table, dialect):
    found = suggest(table, dialect)
    assert {each.policy.strategy for each in found.limits} == {dialect}
    people, scrapers = denied_shares(table, found)
    assert people == 0
    assert scrapers > 0.5


def test_a_protected_outlier_is_ordinary(table):
    (steady,) = keys_of(table, "steady")
    found = suggest(table, protect=[f"{steady}/32"])
    assert [(each.why, each.denied) for each in found.clients if each.key == steady] == [("is protected", 0)]
    assert found.limits


@pytest.mark.parametrize("ending", ["yaml", "json", "toml"])
def test_plan_gives_the_same_figures_for_the_policy_file(log, ending, tmp_path):
    file = tmp_path / f"limits.{ending}"
    found = json.loads(run_cli("suggest", log, "--json", "--output", file, "--where", "status = 200").stdout)
    assert [each["kind"] for each in found["limits"]] == ["pages", "logins"]
    assert found["outliers"][0]["paths"] == [{"path": "/product/*", "share": 1.0}]
    assert plan(log, None, file).newly_denied == found["summary"]["denied"] > 0


def test_the_nginx_settings_are_the_limits_that_were_replayed(log, tmp_path):
    found = suggest(log, "nginx")
    in_http, in_server = found.settings.split("# In the server block:")
    (tmp_path / "nginx.conf").write_text(f"events {{}}\nhttp {{\n{in_http}server {{ {in_server} }}\n}}\n")
    assert plan(log, None, tmp_path / "nginx.conf").newly_denied == sum(each.denied for each in found.limits)


def test_redacted_reports_name_nobody(log, tmp_path):
    page = tmp_path / "page.html"
    shown = run_cli("suggest", log, "--redact-keys", "--html", page).stdout + page.read_text()
    assert "2 limits would deny" in shown
    assert not any(word in shown for word in ("10.0.", "Mozilla", "/product"))
    assert "abus" not in shown


def test_a_pipe_and_a_page(log, tmp_path):
    done = run_cli(
        "suggest", "-", "--html", tmp_path / "page.html", input=log.read_text().replace("Mac", "<b>")
    )
    assert "/account/login (100%)" in done.stdout
    assert "(&lt;b&gt;)" in (page := (tmp_path / "page.html").read_text())
    assert "(<b>)" not in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"margin": "0.5"}, "--margin is a factor"),
        ({"dialect": "none"}, "not a rate and a period"),
        ({"protect": ["192.0.2.1"]}, "no request came from"),
        ({"loading": Loading(memory="1MB")}, "a larger --memory"),
    ],
)
def test_refusals(table, options, message):
    with pytest.raises(ReplayRefusedError, match=message):
        suggest(table, **options)


def test_a_few_proxies_are_too_few_to_judge(table):
    with pytest.raises(ReplayRefusedError, match="--trusted-proxies"):
        suggest(table.with_columns(client=pl.col("client").str.slice(0, 6)))
