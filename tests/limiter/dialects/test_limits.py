"""Against the `limits` library itself, and the two extensions built on it."""

import asyncio
import logging
import os
import subprocess
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import flask
import flask_limiter
import limits
import numpy as np
import pytest
import redis
import slowapi
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from rewound.limiter import parse_spec
from rewound.limiter.dialects.limits_windows import remainder
from tests.limiter.dialects.traffic import (
    EPOCH,
    arrivals,
    assert_both_verdicts_are_common,
    assert_same,
    modelled,
    verdicts,
)
from tests.support import redis_server, require

WINDOWS = {"fixed": "fixed-window", "moving": "moving-window", "sliding": "sliding-window-counter"}
STORAGES = ["memory", "redis"]


@pytest.fixture(scope="module")
def frozen_redis(tmp_path_factory):
    """A Redis whose clock, which expires its keys, is the one number in the array."""
    folder = tmp_path_factory.mktemp("frozen-redis")
    source, library = Path(__file__).with_name("frozen_clock.c"), folder / "frozen_clock.so"
    subprocess.run([require("gcc"), "-shared", "-fPIC", "-o", library, source], check=True)
    clock = np.memmap(folder / "clock", np.int64, "w+", shape=1)
    clock[0] = EPOCH
    env = os.environ | {"LD_PRELOAD": str(library), "FROZEN_CLOCK": str(folder / "clock")}
    with redis_server(folder, env=env) as port:
        yield f"redis://127.0.0.1:{port}", clock


@pytest.fixture
def world(request, storage, monkeypatch):
    """Where the real software keeps its counts, and the instant that it sees."""
    uri, clock = request.getfixturevalue("frozen_redis") if storage == "redis" else ("memory://", [EPOCH])
    if storage == "redis":
        with redis.from_url(uri) as client:
            client.flushall()
    monkeypatch.setattr(time, "time", lambda: float(clock[0] / 1000))
    # Memory storage cleans up from a timer, which races with a hit that is exactly one period old.
    cleaners = []

    def timer(delay, clean):
        cleaners.append(clean)
        return SimpleNamespace(start=lambda: None, is_alive=lambda: True)

    monkeypatch.setattr(
        "limits.storage.memory.threading", SimpleNamespace(Timer=timer, RLock=threading.RLock)
    )

    def set_clock(now):
        if cleaners:
            clock[0] = now - 0.5
            cleaners[-1]()
        clock[0] = now

    logging.disable()
    yield SimpleNamespace(uri=uri, set_clock=set_clock)
    logging.disable(logging.NOTSET)


def snap(ms, ours):
    """Ours, if it is this instant rounded up to a whole millisecond."""
    return ours if -0.002 < ours - ms < 1 else ms


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("rate", ["3/second", "20 per minute", "7/90 second"])
def test_decision_remaining_and_reset_are_those_of_limits(rate, window, storage, world):
    policy = f"limits {rate} window={window} storage={storage}"
    timeline = arrivals(policy, 2500 if storage == "memory" else 800, keys=("a", "b", ""), costs=True)
    limiter = limits.strategies.STRATEGIES[WINDOWS[window]](limits.storage.storage_from_string(world.uri))
    item, decisions, real = limits.parse(rate), modelled(policy, timeline), []
    for (key, now, cost), ours in zip(timeline, decisions, strict=True):
        world.set_clock(now)
        allowed = limiter.hit(item, key, cost=cost)
        stats = limiter.get_window_stats(item, key)
        real.append((allowed, stats.remaining, snap(stats.reset_time * 1000, ours.reset_at)))
    assert_same([(each.allowed, each.remaining, each.reset_at) for each in decisions], real, timeline)
    assert_both_verdicts_are_common(decisions)


def flask_app(rates, **options):
    app = flask.Flask(__name__)
    limiter = flask_limiter.Limiter(lambda: flask.request.args["key"], app=app, **options)
    app.get("/")(limiter.limit(rates, cost=lambda: int(flask.request.args["cost"]))(lambda: "ok"))
    client = app.test_client(use_cookies=False)

    def get(query):
        response = client.get(f"/?{query}")
        return response.status_code, response.headers.get("X-RateLimit-Remaining")

    get.limiter = limiter  # the app holds it only weakly
    return get


def slowapi_app(rates, **options):
    limiter = slowapi.Limiter(lambda request: request.query_params["key"], **options)

    @limiter.limit(rates, cost=lambda request: int(request.query_params["cost"]))
    async def view(request):
        return Response("ok")

    async def refuse(request, error):
        return slowapi._rate_limit_exceeded_handler(request, error)

    app = Starlette(routes=[Route("/", view)], exception_handlers={slowapi.errors.RateLimitExceeded: refuse})
    app.state.limiter = limiter

    def get(query):
        sent = []

        async def send(message):
            sent.append(message)

        scope = {"type": "http", "method": "GET", "path": "/", "headers": [], "query_string": query.encode()}
        asyncio.run(app(scope, None, send))
        return sent[0]["status"], dict(sent[0]["headers"]).get(b"x-ratelimit-remaining")

    return get


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(
    ("window", "rates"),
    [
        ("fixed", "12/minute;3/second"),
        ("moving", "8/minute; 11/120 second; 3 per 2 seconds"),
        ("sliding", "15/minute,4/second"),
    ],
)
@pytest.mark.parametrize(("name", "app"), [("flask-limiter", flask_app), ("slowapi", slowapi_app)])
def test_stacked_limits_are_hit_as_the_extension_hits_them(name, app, window, rates, storage, world):
    policy = f"{name} {rates} window={window} storage={storage}"
    timeline = arrivals(policy, 700 if storage == "memory" else 300, keys=("a", "b", ""), costs=True)
    get = app(rates, strategy=WINDOWS[window], storage_uri=world.uri, headers_enabled=True)
    real = []
    for key, now, cost in timeline:
        world.set_clock(now)
        status, remaining = get(f"key={key}&cost={cost}")
        real.append(({200: True, 429: False}[status], int(remaining or 0)))
    decisions = modelled(policy, timeline)
    assert_same([(each.allowed, each.remaining) for each in decisions], real, timeline)
    assert_both_verdicts_are_common(decisions)


@pytest.mark.parametrize("storage", ["memory"])
def test_settings_for_limits_run_as_written(world):
    settings = parse_spec("limits 0/second window=moving")
    names = {"limits": limits, "key": "a"}
    exec(settings.model.configure(settings), names)
    assert isinstance(names["limiter"], limits.strategies.MovingWindowRateLimiter)
    assert names["allowed"] is False


@pytest.mark.parametrize("storage", ["memory"])
@pytest.mark.parametrize(("name", "extension"), [("flask-limiter", flask_limiter), ("slowapi", slowapi)])
def test_settings_for_an_extension_run_as_written(name, extension, world):
    spec = parse_spec(f"{name} 5/90s; 100/1d window=sliding")
    names = {"Limiter": extension.Limiter, "get_remote_address": str, "app": flask.Flask(__name__)}
    with mock.patch.object(extension.Limiter, "limit") as limit:
        exec(f"{spec.model.configure(spec)}\ndef view(request): ...", names)
    assert isinstance(names["limiter"].limiter, limits.strategies.SlidingWindowCounterRateLimiter)
    assert limits.parse_many(*limit.call_args.args) == limits.parse_many("5 per 90 seconds, 100 per day")


def test_fixed_window_opens_at_the_first_hit_and_closes_a_millisecond_later_on_redis():
    assert verdicts("limits 1/second", [500, 1000, 1499, 1500]) == "+--+"
    assert verdicts("limits 1/second storage=redis", [500, 1500, 1501]) == "+-+"


def test_slowapi_uses_up_a_long_limit_that_is_written_first():
    timeline = [0, 0, 0, 1000]
    assert verdicts("slowapi 3/minute;1/second", timeline) == "+---"
    assert verdicts("flask-limiter 3/minute;1/second", timeline) == "+--+"


def test_remainder_is_exactly_that_of_floating_point():
    cases = [(ms / 1000, 60 / count) for ms in range(0, 60_001, 125) for count in (*range(1, 50), 10**7 + 1)]
    assert [remainder(*case) for case in cases] == [value % divisor for value, divisor in cases]
