"""Prepares a fresh copy of an application, and serves it with or without the recorder."""

import json
import random
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from apps.application import Application, Site
from apps.environments import digest, environment, home, is_current
from apps.mail import Mailbox, mail_sink
from apps.processes import LOOPBACK, accepts, free_ports, running
from apps.workers import worker

PORTS = ("web", "mail", "postgres", "mariadb", "redis", "api")
RECORDED = """\
from rewound.effects.{protocol} import RecordMiddleware

import plain

application = RecordMiddleware(plain.application, "recordings", sample={sample})
"""
# gunicorn listens before its worker has loaded the app, and no request may be sent to find out when it has.
GUNICORN = """\
def post_worker_init(worker):
    print("The application is loaded", flush=True)
"""
# The servers of one run share a hash seed, so that their sets have one order and their responses can be compared.
# It is removed from the environment, so the recorder knows no more of it than it would in production.
HASH_SEED = str(random.randrange(1, 2**32))
LAUNCHER = """\
import os, runpy, sys
del os.environ["PYTHONHASHSEED"]
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
"""


def prepare(app: Application, folder: Path) -> Site:
    """Copies the seeded site to `folder`, which must not exist. Installs and seeds first if need be."""
    seeded = _seeded(app)
    shutil.copytree(seeded.folder, folder)
    return _configured(Site(app, folder.resolve(), seeded.environment))


@contextmanager
def serve(site: Site, *, sample: float | None = None) -> Iterator[Mailbox]:
    """Runs the site and its services. With a `sample`, the recorder is on. Everything stops with the block."""
    module, port, log = "plain", site.ports["web"], site.folder / "server.log"
    if sample is not None:
        module = "recorded"
        (site.folder / "recorded.py").write_text(RECORDED.format(protocol=site.app.protocol, sample=sample))
    if site.app.protocol == "wsgi":
        (site.folder / "gunicorn.conf.py").write_text(GUNICORN)
        command = ["gunicorn", "--bind", f"{LOOPBACK}:{port}", "--timeout", 120]
        command += ["--no-control-socket", "--config", "gunicorn.conf.py"]
    else:
        command = ["uvicorn", "--host", LOOPBACK, "--port", port, "--no-access-log"]
        command += ["--timeout-keep-alive", 120]

    def ready() -> bool:
        return "is loaded" in log.read_text() if site.app.protocol == "wsgi" else accepts(port)

    command = [site.program("python"), "-c", LAUNCHER, *command, f"{module}:application"]
    options = site.options
    (temporary := site.folder / "tmp").mkdir(exist_ok=True)  # What the server leaves goes with the site.
    options["env"] |= {"PYTHONHASHSEED": HASH_SEED, "TMPDIR": str(temporary)}
    with _services(site) as mailbox, worker(site, sample), running(command, log, ready, **options):
        yield mailbox


@contextmanager
def _services(site: Site) -> Iterator[Mailbox]:
    with mail_sink(site.ports["mail"]) as mailbox, ExitStack() as stack:
        for service in site.app.services:
            stack.enter_context(service(site))
        yield mailbox


def _configured(site: Site) -> Site:
    settings = {"ports": free_ports(PORTS), "secrets": dict(site.app.secrets)}
    (site.folder / "site.json").write_text(json.dumps(settings, indent=2))
    site.app.configure(site)
    return site


def _seeded(app: Application) -> Site:
    site = Site(app, home() / app.name / "seed", environment(app))
    sources = [
        file
        for file in sorted(app.folder.rglob("*"))
        if file.is_file() and file.suffix != ".pyc" and file.name != "journey.py"
    ]
    stamp, wanted = site.folder / "seeded", digest(sources, app.secrets)
    if not is_current(stamp, wanted):
        shutil.rmtree(site.folder, ignore_errors=True)
        shutil.copytree(app.folder / "site", site.folder)
        with _services(_configured(site)):
            app.seed(site)
        stamp.write_text(wanted)
    return site
