import resource

import pytest

from rewound.whatif.workloads.partitions.memory import default_budget, read_size, write_size

SIZES = {
    "1GB": 10**9,
    "1g": 10**9,
    " 1.5 GB ": 1_500_000_000,
    "1\N{NO-BREAK SPACE}GB": 10**9,
    "512MiB": 512 << 20,
    "2Gi": 2 << 30,
    "1,500 MB": 1_500_000_000,
    "100kb": 100_000,
    5_000_000: 5_000_000,
}


@pytest.mark.parametrize("text", SIZES)
def test_a_size_is_read_as_people_type_it(text):
    assert read_size(text) == SIZES[text]
    assert read_size(write_size(SIZES[text])) == pytest.approx(SIZES[text], rel=1e-3)


@pytest.mark.parametrize("text", ["", "0", "4", "-1GB", "lots", "1,5GB", "1 5GB", "50%", "nan", "9" * 5000])
def test_a_nonsensical_size_is_refused_before_anything_is_read(cli, text):
    outcome = cli("plan", "absent.log", "--to", "gcra 1/1s", f"--memory={text}", "--json")
    assert (outcome.status, outcome.json["refusal"]["reason"]) == (2, "usage")
    assert "such as 500MB" in outcome.err


@pytest.mark.parametrize(
    ("groups", "limits"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "8000000"}),
        ("0::/", {"memory.max": "9000000", "memory.high": "8000000"}),
        ("5:cpu:/x\n4:memory:/docker/1\n0::/", {"memory/memory.limit_in_bytes": "8000000"}),
    ],
)
def test_the_default_is_half_of_the_tightest_cgroup(tmp_path, groups, limits):
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{k}": v for k, v in limits.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert default_budget(tmp_path) == 4_000_000


def test_the_default_is_half_of_a_resource_limit(tmp_path, monkeypatch):
    assert default_budget(tmp_path) > 100_000_000
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (6_000_000, resource.RLIM_INFINITY))
    assert default_budget(tmp_path) == 3_000_000
