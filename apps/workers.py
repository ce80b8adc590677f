"""Runs an application's Celery worker, with or without the recorder."""

from contextlib import AbstractContextManager, nullcontext

from apps.application import Site
from apps.processes import running

RECORDED = """\
from rewound.effects.celery import record_tasks

from plain_worker import app

record_tasks(app, "task-recordings", sample={sample})
"""


def worker(site: Site, sample: float | None) -> AbstractContextManager[None]:
    """Runs the worker, if the app has one. It has one forked child, so tasks run in the order they were sent."""
    if not site.app.worker:
        return nullcontext()
    module, log = "plain_worker", site.folder / "worker.log"
    if sample is not None:
        module = "recorded_worker"
        (site.folder / "recorded_worker.py").write_text(RECORDED.format(sample=sample))
    command = [site.program("celery"), "--app", f"{module}:app", "worker", "--hostname", "worker@localhost"]
    command += ["--concurrency", "1", "--loglevel", "INFO", "--without-mingle"]
    return running(command, log, lambda: "worker@localhost ready" in log.read_text(), **site.options)
