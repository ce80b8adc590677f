import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from rewound import ManualClock
from rewound.limiter import Limiter
from rewound.live import LiveShadow
from rewound.trace import serialize_trace
from rewound.whatif import replay, scale
from tests.support import ROOT, free_port, serving


def test_what_if_counts_flips_on_the_limiters_own_clock():
    shadow = LiveShadow("fixed-window 4/1s")
    limiter = Limiter("fixed-window 4/1s", clock=(clock := ManualClock()), shadow=shadow)
    assert (shadow.what_if("none").state, shadow.what_if("none").flips) == ("empty", None)
    for now in (0, 1000):
        clock.set(now)
        limiter.check("alice")
        limiter.check_many(["alice"] * 4)
    halved, lifted = shadow.what_if(scale("limit", 0.5)), shadow.what_if("none")
    assert (halved.state, halved.flips.newly_denied, lifted.flips.newly_allowed) == ("ok", 4, 2)
    refused = shadow.what_if(scale("burst", 2))
    assert (refused.state, refused.flips, refused.refusal.reason) == ("refused", None, "candidate-invalid")


def test_keys_are_hashed_with_a_fresh_salt_unless_told_otherwise():
    shadows = [LiveShadow("gcra 1/1s"), LiveShadow("gcra 1/1s"), LiveShadow("gcra 1/1s", redact_key=str)]
    for shadow in shadows:
        shadow.observe("alice")
    assert ["alice" in serialize_trace(shadow.trace()) for shadow in shadows] == [False, False, True]
    assert shadows[0].trace().steps[0].key != shadows[1].trace().steps[0].key


def test_empty_key_stays_exempt_where_the_dialect_skips_it():
    shadow = LiveShadow("nginx rate=1r/s")
    for key in ("", "", "", 7, "7"):
        shadow.observe(key, at=0)
    assert shadow.what_if("none").flips.newly_allowed == 1


def test_a_million_distinct_keys_leave_memory_bounded():
    shadow = LiveShadow("gcra 1/1s", max_steps=2000)
    tracemalloc.start()
    for key in range(20_000):
        shadow.observe(f"{key:>5000}")
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    blocks = sys.getallocatedblocks()
    for key in range(980_000):
        shadow.observe(str(key))
    assert size < 2000 * 1000
    assert sys.getallocatedblocks() - blocks < 1000
    answer = shadow.what_if("none")
    assert (answer.state, answer.steps, answer.dropped, answer.flips.total) == ("truncated", 2000, 998_000, 0)


def test_internal_error_poisons_the_shadow_and_spares_the_request():
    shadow = LiveShadow("gcra 1/1s", redact_key=lambda key: "same")
    limiter = Limiter("gcra 1/1s", shadow=shadow)
    assert [limiter.check(key).allowed for key in "abc"] == [True] * 3
    assert (shadow.what_if("none").state, shadow.what_if("none").flips) == ("poisoned", None)
    assert shadow.trace().truncated
    shadow.restart()
    with pytest.raises(ValueError, match="cost"):
        limiter.check("a", 0)
    limiter.check("a")
    assert (shadow.state, replay(shadow.trace()).divergence.total) == ("ok", 1)


@pytest.mark.parametrize("max_steps", [50_000, 150])
def test_real_server_answers_alike_with_a_shadow_whose_what_if_equals_plan(max_steps, tmp_path, cli):
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "tests.live.service:app",
    ]
    with serving(command, port, cwd=ROOT), httpx.Client(base_url=f"http://127.0.0.1:{port}") as client:
        client.post("/restart", params={"max_steps": max_steps})

        def session(user):
            replies = (
                [client.get(f"/{path}/", headers={"x-user": str(user)}) for path in ("plain", "shadowed")]
                for _ in range(25)
            )
            return [
                [(r.status_code, r.text, r.headers["ratelimit"].split(";t=")[0]) for r in pair]
                for pair in replies
            ]

        with ThreadPoolExecutor(8) as pool:
            pairs = [pair for replies in pool.map(session, range(8)) for pair in replies]
        answer = client.get("/what-if", params={"policy": "gcra 1/1h burst=5"}).json()
        (tmp_path / "trace.json").write_text(client.get("/trace").text)

    assert all(plain == shadowed for plain, shadowed in pairs)
    assert sum(plain[0] == 429 for plain, _ in pairs) == 8 * 5
    command = ["plan", tmp_path / "trace.json", "--to", "gcra 1/1h burst=5", "--json"]
    if max_steps == 150:
        assert (answer["state"], answer["dropped"], cli(*command).status) == ("truncated", 50, 2)
    assert (
        answer["flips"]["newly_denied"] == cli(*command, "--kept-prefix").json["summary"]["newly_denied"] > 0
    )
