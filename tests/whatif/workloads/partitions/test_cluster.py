import gzip
import io
import os
import signal
import sys
from pathlib import Path

import pytest
from distributed import Client

from rewound import ReplayRefusedError
from rewound.limiter import build_strategy
from rewound.traffic import ReadOptions
from rewound.whatif import Loading, plan
from rewound.whatif.workloads.loading import open_workload
from rewound.whatif.workloads.partitions import cluster, distributing
from tests.support import ROOT, free_port
from tests.whatif.workloads.partitions import real_dask
from tests.whatif.workloads.partitions.cases import SWEEP, answer, awkward_traffic, questions

GCRA = ("--to", "gcra 20/1m burst=4")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="module")
def address(home):
    with real_dask.scheduler(home) as (address, _), real_dask.worker(address, home):
        yield address


def wait_for_two_workers(address):
    with Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=60)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The traffic in three files of three kinds."""
    folder, thirds = tmp_path_factory.mktemp("files"), list(awkward_traffic().iter_slices(1400))
    thirds[0].write_parquet(folder / "1.parquet")
    (folder / "2.csv.gz").write_bytes(gzip.compress(thirds[1].write_csv().encode()))
    thirds[2].write_ndjson(folder / "3.jsonl")
    return folder


def on_cluster(address, **options):
    return Loading(options=ReadOptions(key="client"), scheduler=address, memory="100KB", **options)


def refusal(outcome):
    assert outcome.status == 2 and "Traceback" not in outcome.err
    return outcome.json["refusal"]["reason"], outcome.json["refusal"]["message"]


class TestTwoWorkers:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def second(address, home):
        with real_dask.worker(address, home) as process:
            wait_for_two_workers(address)
            yield process

    @pytest.mark.parametrize("name", questions(Path()))
    def test_every_command_answers_as_one_process_does(self, cli, folder, files, tmp_path, address, name):
        question = questions(folder)[name]
        alone, _ = answer(cli, tmp_path, [files], *question)
        together, note = answer(cli, tmp_path, [files], *question, "--scheduler", address)
        assert together == alone
        assert address in note and ("does not split by key" in note) == (name != "tune")

    def test_replicas_count_as_they_do_in_one_process(self, cli, files, tmp_path, address):
        question = [[files], "plan", "--from", SWEEP, "--to", "django-ratelimit 5/m", "--replicas", 3]
        assert (
            answer(cli, tmp_path, *question, "--scheduler", address)[0] == answer(cli, tmp_path, *question)[0]
        )

    def test_workers_read_a_log_by_a_relative_path(self, cli, tmp_path, address, monkeypatch):
        monkeypatch.chdir(ROOT / "examples")
        question = [["access.log"], "plan", *GCRA, "--where", "status < 500"]
        assert (
            answer(cli, tmp_path, *question, "--scheduler", address)[0] == answer(cli, tmp_path, *question)[0]
        )

    def test_a_worker_killed_in_mid_run_changes_no_figure(self, files, address, second):
        """It dies while it holds partitions, and while a job is under way."""
        expected = plan(files, candidate=SWEEP, loading=Loading(options=ReadOptions(key="client")))
        victim = second.pid

        def replay_or_die(piece):
            if os.getpid() == victim:
                os.kill(victim, signal.SIGKILL)
            return len(piece.groups)

        with open_workload(files, on_cluster(address)) as workload:
            while second.poll() is None:  # Dask may give the other worker all of one round
                assert workload.fold(replay_or_die, int.__add__, [build_strategy(SWEEP)]) == 4000
            assert second.returncode == -signal.SIGKILL
            found = plan(workload, candidate=SWEEP)
        assert found.summary == expected.summary
        assert found.top_keys(found.policies[0], 1000) == expected.top_keys(expected.policies[0], 1000)


def test_a_large_csv_file_is_cut_only_between_records(cli, tmp_path, address, monkeypatch):
    remark = '"' + ("1700000000,impostor," + "x" * 67 + "\n") * 500 + '"'
    rows = [f"{1_700_000_000 + n},key{n % 3},{remark}\n" for n in range(450)]
    rows[440] = "soon,key0,\n"
    (path := tmp_path / "quoted.csv").write_text("time,client,remark\n" + "".join(rows))
    monkeypatch.setattr(distributing, "PORTION_BYTES", 1000)
    tasks = []
    with open_workload(path, on_cluster(address, progress=lambda *now: tasks.append(now))) as workload:
        assert ("Reading", 2, 2) in tasks
        alone = plan(path, candidate=SWEEP, loading=Loading(options=ReadOptions(key="client")))
        assert plan(workload, candidate=SWEEP).summary == alone.summary
        assert (workload.facts.keys, workload.facts.reading.bad_lines) == (3, alone.traffic.reading.bad_lines)


def test_a_refusal_on_a_worker_reaches_the_user_as_it_is(cli, tmp_path, address):
    data = gzip.compress(awkward_traffic(20_000).write_csv().encode())
    (cut := tmp_path / "cut.csv.gz").write_bytes(data[:-100])
    question = ["plan", cut, "--key", "client", *GCRA, "--json"]
    assert refusal(cli(*question, "--scheduler", address)) == refusal(cli(*question))


@pytest.mark.parametrize(("there", "problem"), [(None, "No such file"), ("time,key\n" * 50, "another file")])
def test_a_file_that_workers_do_not_share_is_refused(
    cli, tmp_path, address, home, monkeypatch, there, problem
):
    """Through /proc/self/cwd, one path names a different file in each process."""
    if sys.platform != "linux":
        pytest.skip("needs /proc")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.csv").write_text("time,key\n1700000000,a\n")
    if there:
        (home / "own.csv").write_text(there)
    reason, message = refusal(cli("plan", "/proc/self/cwd/own.csv", *GCRA, "--scheduler", address, "--json"))
    assert reason == "traffic-unreadable" and problem in message and "every worker" in message


def test_workers_that_hash_differently_are_refused(files, address, monkeypatch):
    monkeypatch.setattr(cluster, "_software", dict)
    with pytest.raises(ReplayRefusedError, match="cluster-unavailable: a worker has another version"):
        plan(files, candidate=SWEEP, loading=on_cluster(address))


def test_a_worker_without_rewound_is_refused_and_left_running(files, address, tmp_path):
    (tmp_path / "rewound.py").write_text("raise ImportError('not installed')")
    with real_dask.worker(address, tmp_path) as process:
        wait_for_two_workers(address)
        with pytest.raises(ReplayRefusedError, match=r"cluster-unavailable: tcp.* cannot import rewound"):
            plan(files, candidate=SWEEP, loading=on_cluster(address))
        assert process.poll() is None


def test_a_scheduler_without_workers_or_that_dies_is_refused(files, tmp_path, monkeypatch):
    with real_dask.scheduler(tmp_path) as (address, process):
        monkeypatch.setattr(cluster, "WORKERLESS_SECONDS", 0)
        with pytest.raises(ReplayRefusedError, match=r"cluster-unavailable: .* no worker"):
            plan(files, candidate=SWEEP, loading=on_cluster(address))
        monkeypatch.setattr(cluster, "WORKERLESS_SECONDS", 60)
        monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
        result = cluster.Cluster._result
        monkeypatch.setattr(cluster.Cluster, "_result", lambda *given: process.kill() or result(*given))
        with pytest.raises(ReplayRefusedError, match="cluster-unavailable: the scheduler at"):
            plan(files, candidate=SWEEP, loading=on_cluster(address))


@pytest.mark.parametrize(
    "spelling", ["tcp://127.0.0.1:{}", "carrier-pigeon://127.0.0.1:{}", "127.0.0.1:port"]
)
def test_an_unreachable_scheduler_is_refused(cli, files, monkeypatch, spelling):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    address = spelling.format(free_port())
    reason, message = refusal(cli("plan", files, "--key", "client", *GCRA, "--scheduler", address, "--json"))
    assert reason == "cluster-unavailable" and address in message


def test_what_workers_cannot_read_is_refused_before_connecting(cli, monkeypatch):
    nobody = f"tcp://127.0.0.1:{free_port()}"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"time,key\n1700000000,a\n")))
    assert (
        "cannot read standard input" in refusal(cli("plan", "-", *GCRA, "--scheduler", nobody, "--json"))[1]
    )
    trace = ROOT / "tests/trace/fixtures/v1/gcra.json"
    assert "leave out --scheduler" in refusal(cli("plan", trace, *GCRA, "--scheduler", nobody, "--json"))[1]
    with pytest.raises(ReplayRefusedError, match="cannot read DataFrame"):
        plan(awkward_traffic(), candidate=SWEEP, loading=on_cluster(nobody))


def test_a_missing_extra_is_named(files, monkeypatch):
    monkeypatch.setattr(distributing, "find_spec", lambda name: None)
    with pytest.raises(ReplayRefusedError, match=r"pip install 'rewound\[dask\]'"):
        plan(files, candidate=SWEEP, loading=on_cluster(f"tcp://127.0.0.1:{free_port()}"))
