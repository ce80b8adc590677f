"""Runs workers, one per core, and supervises them all from one loop."""

import os
import select
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from tempfile import TemporaryDirectory
from time import monotonic

import msgspec
from msgspec.structs import replace

from rewound.effects.guard import channel, confine, hash_key
from rewound.effects.guard.supervisor import Supervisor
from rewound.effects.guard.writable import Writable, empty_folder
from rewound.effects.reasons import EffectReason
from rewound.effects.replay.examine import Examined, Job
from rewound.effects.replay.forked import end_process_group, plan_confinement
from rewound.effects.replay.schedule import Group, Lane, Schedule
from rewound.effects.replay.worker import Started
from rewound.effects.serve.result import stopped
from rewound.effects.serve.rules import Rules

_START_SECONDS = 120
_WORKER = "from rewound.effects.replay.worker import main; main()"
_decode_examined = msgspec.json.Decoder(Examined).decode


class _Worker:
    def __init__(self, schedule: Schedule, lane: Lane, rules: Rules) -> None:
        self.lane, self._schedule, self._rules = lane, schedule, rules
        self.group = group = lane if isinstance(lane, Group) else lane.group
        self._forks = lane is group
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
            database = self._cleanup.enter_context(_scratch_database(rules))
            self.socket, theirs = socket.socketpair()
            self._cleanup.enter_context(self.socket)
            with theirs:
                self.socket.setblocking(True)
                theirs.setblocking(True)
                key = group.environment.hash_key
                launcher = hash_key.launcher(theirs.fileno()) if key else []
                self._process = _spawn(launcher, group, theirs.fileno(), database)
            self._cleanup.callback(self._end)
            if key and launcher:
                hash_key.give_key(self.socket, bytes.fromhex(key))
            self._inbox = channel.Inbox(self.socket.fileno())
            setup = replace(group.setup(self._confinement, self._forks), database=database)
            channel.send(self.socket.fileno(), msgspec.json.encode(setup))
            self._cleanup = self._cleanup.pop_all()

    def _end(self) -> None:
        if self._process.returncode is None:
            self._process.returncode = end_process_group(self._process.pid)

    def close(self) -> None:
        if self.supervisor:
            self.group.late_attempts += self.supervisor.take_attempts()
        self._cleanup.close()
        if self.supervisor:
            self.supervisor.close()
            self.supervisor = None

    def hear(self) -> None:
        """Call it when the socket is readable. Raises EOFError if the worker is gone."""
        if not self.confined:
            if (listener := confine.take_listener(self.socket)) is not None:
                self.supervisor = Supervisor(listener, self._process.pid, self._writable, {})
            self.confined = True
        elif (message := self._inbox.poll()) is not None:
            if self.job is None:
                self._note_start(msgspec.json.decode(message, type=Started))
                self._kept = os.listdir(self._confinement.scratch)
            else:
                self._report(self.job, _decode_examined(message))
            self._next_job()

    def give_up(self, *, timed_out: bool) -> None:
        """The worker itself died or hung."""
        if not self.started:
            self._note_start(Started([], [], "its process ended or hung while the app was starting", []))
        self._end()
        reason, why = EffectReason.WORKER_CRASHED, confine.describe_exit(self._process.returncode)
        if timed_out:
            reason, why = EffectReason.WORKER_TIMEOUT, confine.describe_timeout(self._rules.timeout_seconds)
        if job := self.job:
            self.job = None
            self._report(job, Examined(stopped(self._rules.guard, reason, why)))

    def _report(self, job: Job, examined: Examined) -> None:
        attempts = self.supervisor.take_attempts(of_children=self._forks) if self.supervisor else []
        self._schedule.report(
            self.lane, job, replace(examined, result=examined.result.with_attempts(attempts))
        )
        if self._forks and (self._writable.scratch_used or not self.supervisor):
            self._writable.scratch_used = False
            empty_folder(self._confinement.scratch, self._kept)

    def _note_start(self, started: Started) -> None:
        attempts = self.supervisor.take_attempts() if self.supervisor else []
        self.group.starts.append(replace(started, attempts=[*started.attempts, *attempts]))
        self.started = True

    def _next_job(self) -> None:
        self.job = self._schedule.next_job(self.lane)
        if self.job is not None:
            # A worker that forks keeps its child's time itself.
            self.deadline = monotonic() + self._rules.timeout_seconds + _START_SECONDS * self._forks
            if self.supervisor:
                self.supervisor.may_fork = self._forks
            with suppress(ConnectionError):  # The next read says so.
                channel.send(self.socket.fileno(), msgspec.json.encode(self.job))


def _scratch_database(rules: Rules) -> AbstractContextManager[int | None]:
    if rules.database is None:
        return nullcontext()
    from rewound.effects.queries.server import serving

    return serving(rules.database, rules.timeout_seconds)


def _spawn(
    launcher: list[str], group: Group, descriptor: int, database: int | None
) -> "subprocess.Popen[bytes]":
    recorded = {
        "TZ": group.environment.tz,
        "PYTHONHASHSEED": "random" if launcher else group.environment.hash_seed,
    }
    return subprocess.Popen(
        [*launcher, sys.executable, "-P", "-c", _WORKER, str(descriptor)],
        pass_fds=[descriptor] if database is None else [descriptor, database],
        stdin=subprocess.DEVNULL,
        stdout=2,  # What the app prints is no part of the report.
        cwd=group.folder,
        env=os.environ | {name: value for name, value in recorded.items() if value is not None},
        start_new_session=True,
    )


def run_pool(schedule: Schedule, rules: Rules, size: int, progress: Callable[[], None]) -> None:
    """Runs the schedule to its end. Recordings whose app could not start stay unsettled.

    Raises `GuardUnavailableError`. However it ends, no process is left behind.
    """
    workers: list[_Worker] = []
    try:
        while True:
            while len(workers) < size and (lane := schedule.next_lane([worker.lane for worker in workers])):
                workers.append(_Worker(schedule, lane, rules))
            if not workers:
                return
            _serve(workers)
            progress()
    finally:
        for worker in workers:
            worker.close()


def _serve(workers: list[_Worker]) -> None:
    """Waits for the workers and their guards, answers them, and closes those that are done."""
    poller = select.poll()
    for worker in workers:
        poller.register(worker.socket, select.POLLIN)
        if worker.supervisor:
            poller.register(worker.supervisor.listener, select.POLLIN)
    ready = dict(poller.poll(200))
    for worker in workers[:]:
        if worker.supervisor and ready.get(worker.supervisor.listener, 0) & select.POLLIN:
            worker.supervisor.answer()
        try:
            if worker.socket.fileno() in ready:
                worker.hear()
            elif monotonic() > worker.deadline and not select.select([worker.socket], [], [], 0)[0]:
                worker.give_up(timed_out=True)
        except EOFError:
            worker.give_up(timed_out=False)
        if worker.started and worker.job is None:
            workers.remove(worker)
            worker.close()
