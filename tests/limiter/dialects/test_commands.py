"""The dialects through `plan`, `score`, `tune` and `verify`, and in recorded traces."""

import asyncio
import csv
import random

import pytest

from rewound.limiter import parse_spec
from rewound.trace import parse_trace, record_limiter, serialize_trace
from rewound.whatif import candidate_field, replay
from tests.limiter.dialects import real_nginx
from tests.limiter.dialects.traffic import arrivals, live

POLICIES = [
    "nginx rate=7r/s burst=5 delay=2",
    "nginx rate=2r/m burst=3; rate=1r/s burst=2 nodelay",
    "limits 6/90 second window=sliding storage=redis",
    "flask-limiter 8/minute;11/120 second window=moving",
    "slowapi 12/minute;3/second",
    "drf 6/month",
    "express-rate-limit 7/90s",
    "rack-attack 12/1m; 3/1s",
    "django-ratelimit 9/1m",
    "haproxy 10/2s expire=3s",
    "sliding-window 8/1m ban=90s count_denied=true",
]


def denials(policy, timeline):
    return sum(not decision.allowed for decision in live(policy, timeline))


def table(folder, timeline):
    """As a log has it: `-` for an empty key."""
    path = folder / "requests.csv"
    path.write_text("key,time\n" + "".join(f"{key or '-'},{now}\n" for key, now, _ in timeline))
    return path


@pytest.mark.parametrize("policy", POLICIES)
def test_plan_gives_the_live_decisions_and_the_notes(policy, cli, tmp_path):
    timeline, written = arrivals(policy, 600, keys=("a", "b", "c", ""), new_keys=0.1), tmp_path / "out.csv"
    report = cli("plan", table(tmp_path, timeline), "--to", policy, "--decisions", written, "--json").json
    assert report["policies"][0]["denied_after"] == denials(policy, timeline) > 0
    rows = csv.DictReader(written.read_text().splitlines())
    planned = [(row["allowed"] == "true", int(row.get("delay_ms", 0))) for row in rows]
    assert planned == [(each.allowed, each.delay_ms) for each in live(policy, timeline)]
    spec = parse_spec(policy)
    assert set(spec.model.build(spec).notes) <= set(report["notes"])


@pytest.mark.parametrize(
    ("edit", "edited"),
    [
        (["--set", "rate=20r/s"], "nginx rate=20r/s burst=3"),
        (["--scale", "rate=0.5"], "nginx rate=5r/s burst=3"),
        (["--scale", "limit=2"], "nginx rate=20r/s burst=3"),
        (["--set", "nodelay=true"], "nginx rate=10r/s burst=3 nodelay"),
    ],
)
def test_plan_edits_a_policy_in_its_own_spelling(edit, edited, cli, tmp_path):
    timeline = arrivals("nginx rate=10r/s burst=3", 400)
    report = cli(
        "plan", table(tmp_path, timeline), "--from", "nginx rate=10r/s burst=3", *edit, "--json"
    ).json
    assert (report["policies"][0]["to"], report["policies"][0]["denied_after"]) == (
        edited,
        denials(edited, timeline),
    )


def test_edit_that_nginx_would_refuse_is_refused(cli, tmp_path):
    path = table(tmp_path, arrivals("nginx rate=5r/s", 10))
    outcome = cli("plan", path, "--from", "nginx rate=5r/s", "--scale", "rate=0.5", "--json")
    assert (outcome.status, outcome.json["refusal"]["reason"]) == (2, "candidate-invalid")
    assert "rate=150r/m" in outcome.json["refusal"]["message"]


def test_score_sets_all_dialects_side_by_side(cli, tmp_path):
    timeline = arrivals(POLICIES[4], 600)
    candidates = [word for policy in POLICIES for word in ("--to", policy)]
    rows = cli("score", table(tmp_path, timeline), *candidates, "--json").json["rows"]
    assert [row["columns"]["deny-count"] for row in rows] == [denials(each, timeline) for each in POLICIES]


def test_tune_finds_the_smallest_burst_that_rejects_nothing(cli, tmp_path):
    timeline = arrivals("nginx rate=10r/s", 400)
    options = ["--to", "nginx rate=10r/s nodelay", "--vary", "burst", "--max-denied", 0, "--json"]
    burst = cli("tune", table(tmp_path, timeline), *options).json["value"]
    assert denials(f"nginx rate=10r/s burst={burst}", timeline) == 0
    assert denials(f"nginx rate=10r/s burst={burst - 1}", timeline) > 0


@pytest.mark.parametrize("policy", POLICIES)
def test_recorded_trace_replays_identically(policy):
    timeline = arrivals(policy, 500, keys=("a", "b", ""), new_keys=0.1, costs=True, goes_back=True)
    recorder = record_limiter(policy)
    for key, now, cost in timeline:
        recorder.clock.set(now)
        recorder.limiter.check(key, cost)
    trace = parse_trace(serialize_trace(recorder.trace()))
    assert replay(trace).divergence.divergent == 0
    assert replay(trace, candidate=candidate_field(trace, "limit.1", 1)).divergence.flipped > 0


def test_redacted_trace_replays_identically_where_windows_depend_on_the_key():
    policy = "django-ratelimit 9/1m"
    recorder = record_limiter(policy, redact_key=lambda key: f"hidden {ord(key[0])} {key[3:]}")
    for key, now, cost in arrivals(policy, 300):
        recorder.clock.set(now)
        recorder.limiter.check(key, cost)
    assert replay(recorder.trace()).divergence.divergent == 0


async def send_load(port):
    """3,000 requests in about three seconds: six clients' page loads, each from its own loopback address."""
    rng = random.Random(7)

    async def request(client):
        reader, writer = await asyncio.open_connection("127.0.0.1", port, local_addr=(client, 0))
        writer.write(b"GET / HTTP/1.0\r\n\r\n")
        await reader.read()
        writer.close()

    async with asyncio.TaskGroup() as tasks:
        for _ in range(200):
            client = f"127.0.0.{rng.randint(2, 7)}"
            for _ in range(15):
                tasks.create_task(request(client))
            await asyncio.sleep(rng.uniform(0, 0.025))


def test_verify_reproduces_the_rejections_that_a_loaded_nginx_logged(cli, tmp_path):
    """The later requests of a burst are delayed, so the log's order is not that of arrival."""
    policy, log_format = (
        "nginx rate=50r/s burst=10 delay=4",
        '$remote_addr "$request" $status $msec $request_time',
    )
    spec = parse_spec(policy)
    with real_nginx.nginx(tmp_path, spec.model.configure(spec).splitlines(), log_format) as port:
        asyncio.run(send_load(port))
    log = tmp_path / "access.log"
    rejected = log.read_text().count('" 429 ')
    options = ["--log-format", log_format, "--json"]

    modelled = cli("plan", log, "--to", policy, *options).json["policies"][0]["denied_after"]
    assert rejected > 500  # a page load overflows the burst however slowly a busy machine gets to the next
    assert abs(modelled - rejected) <= 0.02 * rejected
    options += ["--denied-where", "status = 429"]
    assert cli("verify", log, "--from", policy, *options).status == 0
    assert cli("verify", log, "--from", "nginx rate=100r/s burst=20", *options).status == 1
