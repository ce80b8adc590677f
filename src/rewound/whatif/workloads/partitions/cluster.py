"""Partitions on a Dask cluster. Dask moves the parts, and runs again whatever a lost worker held."""

import copy
import pkgutil
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import StrEnum
from functools import cache
from importlib.metadata import version
from itertools import count
from operator import getitem, itemgetter
from typing import Any, TypeAlias, TypeVar
from uuid import uuid4

import cloudpickle  # type: ignore[import-untyped]
import dask
import dask.bag
import polars as pl
from distributed import Client, KilledWorker

from rewound.refusal import ReplayRefusedError
from rewound.whatif.workloads.partitions.site import Memo, Site, Stored, Task, Work, pack, unpack

T = TypeVar("T")
# The partition that a part is meant for, the number of the task that made it, and the part as bytes, whose size
# Dask can tell when it decides what to move and what to spill.
_Packed: TypeAlias = tuple[int, int, list[bytes]]

CONNECT_SECONDS = 10
WORKERLESS_SECONDS = 60
_RETRIES = 2
_MOST_REPEATED_BYTES = 100_000
_SAME_SOFTWARE = "install the same version of rewound[dask] here, on the scheduler and on every worker"


class ClusterReason(StrEnum):
    UNAVAILABLE = "cluster-unavailable"


@contextmanager
def open_cluster(address: str) -> Iterator["Cluster"]:
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False, name="rewound")  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError) as error:
        raise _unavailable(
            f"no Dask scheduler answers at {address} ({error}); "
            "give --scheduler the address that `dask scheduler` prints, such as tcp://10.0.0.5:8786"
        ) from None
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"}):
        try:
            _check_imports(client)
            yield Cluster(client)
        except KilledWorker:
            message = "one task keeps killing its worker, most likely for want of memory; lower --memory"
            raise _unavailable(message) from None
        except CancelledError as error:
            raise _unavailable(
                f"the scheduler at {address} dropped the work ({error}); run it again"
            ) from None
        except Exception:
            if client.status != "running":
                raise _unavailable(f"the scheduler at {address} went away; run it again") from None
            raise


def _check_imports(client: Any) -> None:
    """A worker that is sent a task which it cannot unpickle shuts down."""
    probe = pkgutil.resolve_name, f"{__name__}:CONNECT_SECONDS"
    try:
        client.run_on_scheduler(*probe)
        outcomes = client.run(*probe, on_error="return")
    except ImportError as error:
        outcomes = {"the scheduler": error}
    for name, outcome in outcomes.items():
        if isinstance(outcome, ImportError):
            raise _unavailable(f"{name} cannot import rewound ({outcome}); {_SAME_SOFTWARE}")


def _unavailable(message: str) -> ReplayRefusedError:
    return ReplayRefusedError(ClusterReason.UNAVAILABLE, message)


@cache
def _software() -> dict[str, object]:
    """Workers that hashed differently would send one key to two partitions."""
    probes = pl.Series(["k" * length for length in (1, 5, 12, 13, 40, 300)])
    return {"version of rewound": version("rewound"), "version or build of Polars": probes.hash(1).to_list()}


class Cluster(Site):
    def __init__(self, client: Any) -> None:
        self._client = client
        self._numbers = count()
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        self.lanes = max(1, sum(worker["nthreads"] for worker in workers))
        limits = [each["memory_limit"] // each["nthreads"] for each in workers if each["memory_limit"]]
        self.lane_memory: int | None = min(limits, default=None)

    def run(self, work: Work[T], tasks: Sequence[Task]) -> Iterator[tuple[T, Stored]]:
        pending = deque(self._start(work, tasks))
        while pending:
            answer, stored = pending.popleft()
            yield cloudpickle.loads(self._result(answer)), stored

    def _start(self, work: Work[T], tasks: Sequence[Task]) -> Iterator[tuple[Any, Stored]]:
        shared = cloudpickle.dumps((_software(), cloudpickle.dumps(work)))
        # Sent once, it is a dependency of every task, which draws them all towards the worker that holds it.
        if len(shared) > _MOST_REPEATED_BYTES:
            shared = self._submit(bytes, shared)
        step = getattr(work, "func", work).__name__  # Dask learns how long tasks take by their name
        outcome = None
        for task in tasks:
            memo = self._submit(getitem, outcome, 2) if task.continues else {}
            argument = cloudpickle.dumps(task.argument)
            outcome = self._submit(
                _perform, shared, next(self._numbers), memo, argument, *task.inputs, name=step
            )
            yield self._submit(getitem, outcome, 0), self._submit(getitem, outcome, 1)

    def shuffle(self, stored: Sequence[Stored], count: int) -> list[Stored]:
        # A bag keeps its number of partitions, so it is padded to as many as are to come out.
        padding = [self._submit(list) for _ in range(count - len(stored))]
        bag = dask.bag.from_delayed([*stored, *padding]).groupby(itemgetter(0), shuffle="tasks")  # type: ignore[no-untyped-call]
        grouped = self._client.compute(bag.to_delayed(), retries=_RETRIES)
        listings = [self._submit(_targets, each) for each in grouped]
        holders = {
            target: each
            for each, listing in zip(grouped, listings, strict=True)
            for target in self._result(listing)
        }
        return [self._submit(_pick, holders.get(target, []), target) for target in range(count)]

    def scratch(self) -> AbstractContextManager[Site]:
        """Dask frees a part once nothing refers to it."""
        return nullcontext(self)

    def _submit(self, function: Any, *arguments: Any, name: str | None = None) -> Any:
        key = f"rewound_{(name or function.__name__).lstrip('_')}-{uuid4().hex}"
        return self._client.submit(function, *arguments, key=key, retries=_RETRIES)

    def _result(self, future: Any) -> Any:
        """Dask itself would wait for ever for a worker."""
        deadline = time.monotonic() + WORKERLESS_SECONDS
        while True:
            try:
                return future.result(timeout=1)
            except TimeoutError:
                if future.status == "error":
                    raise
            if self._client.nthreads():
                deadline = time.monotonic() + WORKERLESS_SECONDS
            elif time.monotonic() > deadline:
                raise _unavailable(
                    f"the scheduler has had no worker for {WORKERLESS_SECONDS} s; start some with `dask worker`"
                )


def _perform(
    shared: bytes, number: int, memo: Memo, argument: bytes, *inputs: list[_Packed]
) -> tuple[bytes, list[_Packed], Memo]:
    software, work = cloudpickle.loads(shared)
    for what, own in _software().items():
        if own != software.get(what):
            raise _unavailable(f"a worker has another {what}; {_SAME_SOFTWARE}")
    memo = copy.deepcopy(memo)  # a second attempt must find it as the first did
    unpacked = (map(unpack, map(itemgetter(2), parts)) for parts in inputs)
    answer, parts = cloudpickle.loads(work)(memo, cloudpickle.loads(argument), *unpacked)
    packed = [(target, number, list(map(bytes, pack(part)))) for target, part in parts]
    return cloudpickle.dumps(answer), packed, memo


def _targets(grouped: list[tuple[int, list[_Packed]]]) -> list[int]:
    return [target for target, _ in grouped]


def _pick(grouped: list[tuple[int, list[_Packed]]], target: int) -> list[_Packed]:
    return sorted(dict(grouped).get(target, []), key=itemgetter(1))
