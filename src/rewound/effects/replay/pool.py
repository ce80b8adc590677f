"""Runs workers, one per core, and supervises them all from one loop."""

import os
import select
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory
from time import monotonic

import msgspec
from msgspec.structs import replace

from rewound.effects.guard import channel, confine
from rewound.effects.guard.confine import Confinement
from rewound.effects.guard.supervisor import Supervisor
from rewound.effects.guard.writable import Writable, empty_folder
from rewound.effects.reasons import EffectReason
from rewound.effects.recording import Environment
from rewound.effects.replay.examine import Examined
from rewound.effects.replay.forked import end_process_group, plan_confinement
from rewound.effects.replay.worker import Job, Setup, Started
from rewound.effects.serve.result import stopped
from rewound.effects.serve.rules import Rules

_START_SECONDS = 120
_JOBS_WORTH_A_WORKER = 4
_JOBS_WORTH_A_LATE_WORKER = 200
_WORKER = "from rewound.effects.replay.worker import main; main()"
_decode_examined = msgspec.json.Decoder(Examined).decode


@dataclass
class Group:
    """Recordings that one worker can replay: they share a start-up and an environment."""

    setup: Callable[[Confinement], Setup]
    environment: Environment
    folder: str
    jobs: deque[Job] = field(default_factory=deque)
    starts: list[Started] = field(default_factory=list)
    late_attempts: list[str] = field(default_factory=list)  # By threads that the app started at import.


class _Worker:
    def __init__(self, group: Group, rules: Rules) -> None:
        self.group, self._rules = group, rules
        self.job: Job | None = None
        self.supervisor: Supervisor | None = None
        self.deadline = monotonic() + max(_START_SECONDS, rules.timeout_seconds)
        self.confined = self.started = False
        with ExitStack() as self._cleanup:
            scratch = self._cleanup.enter_context(
                TemporaryDirectory(prefix="rewound-", ignore_cleanup_errors=True)
            )
            self._confinement = plan_confinement(rules, scratch, inherits_descriptors=False)
            self._writable = Writable(self._confinement.scratch, rules.allow_write)
            self.socket, theirs = socket.socketpair()
            self._cleanup.enter_context(self.socket)
            with theirs:
                self.socket.setblocking(True)
                theirs.setblocking(True)
                self._process = _spawn(group, theirs.fileno())
            self._cleanup.callback(self._end)
            self._inbox = channel.Inbox(self.socket.fileno())
            channel.send(self.socket.fileno(), msgspec.json.encode(group.setup(self._confinement)))
            self._cleanup = self._cleanup.pop_all()

    def _end(self) -> None:
        self._process.returncode = self._status = end_process_group(self._process.pid)

    def close(self) -> None:
        if self.supervisor:
            self.group.late_attempts += self.supervisor.take_attempts()
        self._cleanup.close()
        if self.supervisor:
            self.supervisor.close()
            self.supervisor = None

    def hear(self) -> tuple[Job, Examined] | None:
        """Call it when the socket is readable. Raises EOFError if the worker is gone."""
        if not self.confined:
            if (listener := confine.take_listener(self.socket)) is not None:
                self.supervisor = Supervisor(listener, self._process.pid, self._writable, {})
            self.confined = True
            return None
        if (message := self._inbox.poll()) is None:
            return None
        job = self.job
        if job is None:
            self._note_start(msgspec.json.decode(message, type=Started))
            self._kept = os.listdir(self._confinement.scratch)
            self._next_job()
            return None
        attempts = self.supervisor.take_attempts(of_children=True) if self.supervisor else []
        if self._writable.scratch_used or not self.supervisor:
            self._writable.scratch_used = False
            empty_folder(self._confinement.scratch, self._kept)
        self._next_job()
        examined = _decode_examined(message)
        return job, replace(
            examined, result=examined.result.with_attempts(attempts)
        ) if attempts else examined

    def give_up(self) -> tuple[Job, Examined] | None:
        """The worker itself died or hung."""
        attempts = self.supervisor.take_attempts(of_children=True) if self.supervisor else []
        if not self.started:
            self._note_start(Started([], [], "its process ended or hung while the app was starting", []))
        job, self.job = self.job, None
        result = stopped(self._rules.guard, EffectReason.WORKER_CRASHED, "the worker died; replay it again")
        return (job, Examined(result.with_attempts(attempts))) if job else None

    def _note_start(self, started: Started) -> None:
        attempts = self.supervisor.take_attempts() if self.supervisor else []
        self.group.starts.append(replace(started, attempts=[*started.attempts, *attempts]))
        self.started = True

    def _next_job(self) -> None:
        group = self.group
        self.job = group.jobs.popleft() if group.jobs and not _cannot_start(group) else None
        if self.job is not None:
            self.deadline = monotonic() + self._rules.timeout_seconds + _START_SECONDS
            if self.supervisor:
                self.supervisor.may_fork = True
            with suppress(ConnectionError):  # The next read says so.
                channel.send(self.socket.fileno(), msgspec.json.encode(self.job))


def _spawn(group: Group, descriptor: int) -> "subprocess.Popen[bytes]":
    recorded = {"TZ": group.environment.tz, "PYTHONHASHSEED": group.environment.hash_seed}
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _WORKER, str(descriptor)],
        pass_fds=[descriptor],
        stdin=subprocess.DEVNULL,
        stdout=2,  # What the app prints is no part of the report.
        cwd=group.folder,
        env=os.environ | {name: value for name, value in recorded.items() if value is not None},
        start_new_session=True,
    )


def _cannot_start(group: Group) -> bool:
    return any(started.failure for started in group.starts)


def _next_group(groups: list[Group], workers: list[_Worker]) -> Group | None:
    def claim(group: Group) -> tuple[bool, float]:
        busy = sum(worker.group is group for worker in workers)
        worth = _JOBS_WORTH_A_LATE_WORKER if group.starts else _JOBS_WORTH_A_WORKER
        return not busy, len(group.jobs) / (busy + 1) / worth

    best = max(
        (group for group in groups if group.jobs and not _cannot_start(group)), key=claim, default=None
    )
    return best if best and (claim(best)[0] or claim(best)[1] >= 1) else None


def run_pool(groups: list[Group], rules: Rules, size: int) -> Iterator[tuple[Job, Examined]]:
    """Yields results as they come. Jobs whose app could not start stay in their group.

    Raises `GuardUnavailableError`. However it ends, no process is left behind.
    """
    workers: list[_Worker] = []
    try:
        while True:
            while len(workers) < size and (group := _next_group(groups, workers)):
                workers.append(_Worker(group, rules))
            if not workers:
                return
            yield from _serve(workers)
    finally:
        for worker in workers:
            worker.close()


def _serve(workers: list[_Worker]) -> Iterator[tuple[Job, Examined]]:
    """Runs until one of the workers is done."""
    while True:
        poller = select.poll()
        for worker in workers:
            poller.register(worker.socket, select.POLLIN)
            if worker.supervisor:
                poller.register(worker.supervisor.listener, select.POLLIN)
        ready = dict(poller.poll(1000))
        for worker in workers:
            if worker.supervisor and ready.get(worker.supervisor.listener, 0) & select.POLLIN:
                worker.supervisor.answer()
            try:
                if worker.socket.fileno() not in ready and monotonic() > worker.deadline:
                    raise EOFError
                done = worker.hear() if worker.socket.fileno() in ready else None
            except EOFError:
                done = worker.give_up()
            if done:
                yield done
            if worker.started and worker.job is None:
                workers.remove(worker)
                worker.close()
                return
