"""The settings that `tune` prints, pasted into the real software, deny what the replay said."""

import random

import pytest

from tests.limiter.dialects import real_haproxy
from tests.limiter.dialects.test_counters import ask
from tests.limiter.dialects.traffic import EPOCH

CLIENTS = ["192.0.2.1", "192.0.2.2", "2001:db8:0:1::1", "2001:db8:0:1::2", "2001:db8:0:2::1"]
PATHS = ["/", "/login", "/login2", "/api/a", "/api/b", "/API/a"]
NETWORK, LOGIN, API = "network(client, 32, 64)", "path = '/login'", "path LIKE '/api/%'"


@pytest.fixture
def traffic(tmp_path):
    rng = random.Random(3)
    sent = [(rng.choice(CLIENTS), EPOCH + 90 * tick, 1, rng.choice(PATHS)) for tick in range(300)]
    path = tmp_path / "requests.csv"
    path.write_text("client,time,path\n" + "".join(f"{key},{now},{path}\n" for key, now, _, path in sent))
    return path, sent


def tuned(cli, path, dialect, key, where):
    options = ["--key", key, *(["--where", where] if where else []), "--vary", "limit", "--max-denied", "40%"]
    return cli("tune", path, "--to", f"{dialect} 3/10s", *options, "--json").json


@pytest.mark.parametrize(
    ("dialect", "key", "where"),
    [
        ("express-rate-limit", NETWORK, API),
        ("express-rate-limit", "none", LOGIN),
        ("rack-attack", "client", API),
        ("rack-attack", "none", LOGIN),
        ("django-ratelimit", NETWORK, None),
        ("django-ratelimit", "none", None),
        ("haproxy", NETWORK, API),
        ("haproxy", "none", LOGIN),
    ],
)
def test_settings_have_the_key_and_scope_of_the_replay(dialect, key, where, traffic, cli, tmp_path):
    path, sent = traffic
    found = tuned(cli, path, dialect, key, where)
    if dialect == "haproxy":
        answers = real_haproxy.decide(
            tmp_path, real_haproxy.build_clock(tmp_path), found["configuration"], sent
        )
    else:
        (answers,) = ask(dialect, [(found["configuration"], sent)])
    assert sum(status != 200 for status, *_ in answers) == found["denied"] > 0


@pytest.mark.parametrize(
    ("dialect", "defaults"),
    [
        ("express-rate-limit", "app.use(rateLimit({ windowMs: 10000, limit: 15 }));"),
        ("django-ratelimit", '@ratelimit(key="ip", rate="15/10s")'),
    ],
)
def test_with_no_key_ipv6_clients_are_grouped_as_the_library_does(dialect, defaults, traffic, cli):
    (path, sent), policy = traffic, f"{dialect} 15/10s"
    path.write_text(path.read_text().replace("client,", "ip,"))
    limits = path.with_name("limits.yaml")
    limits.write_text(f"limiters:\n  app: {policy}\n  site: gcra 999/1s\n")
    grouped, in_a_set, apart = (
        cli("plan", path, "--to", *options, "--json").json["summary"]["newly_denied"]
        for options in ([policy], [limits], [policy, "--key", "ip"])
    )
    (answers,) = ask(dialect, [(defaults, sent)])
    assert sum(status != 200 for status, *_ in answers) == grouped == in_a_set != apart
    for options in ([policy, "--vary", "limit"], [limits, "--vary", "app.limit"]):
        settings = cli("tune", path, "--to", *options, "--max-denied", 0, "--json").json["configuration"]
        assert "ipv6Subnet: 56" in settings or "RATELIMIT_IPV6_MASK = 64" in settings


@pytest.mark.parametrize("dialect", ["express-rate-limit", "rack-attack", "django-ratelimit", "haproxy"])
def test_key_that_the_settings_cannot_spell_gets_none(dialect, traffic, cli):
    assert tuned(cli, traffic[0], dialect, "client,path", None)["configuration"] is None
