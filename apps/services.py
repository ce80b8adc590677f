"""The other servers that an application may need, all on loopback."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from apps.application import HarnessError, Site, run
from apps.processes import LOOPBACK, accepts, running


@contextmanager
def postgres(site: Site) -> Iterator[None]:
    """Runs the cluster in the site's postgres/, and creates it if need be. Its user is `site`.

    PostgreSQL refuses to run as root, so the cluster moves for the while to where `nobody` can reach it.
    """
    kept, port = site.folder / "postgres", site.ports["postgres"]
    programs = (
        _find("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)).resolve().parent
    )
    with tempfile.TemporaryDirectory(prefix="rewound-apps-postgres-") as folder:
        data, options = Path(folder, "data"), {"cwd": folder}
        Path(folder, "password").write_text(site.app.secrets["database"])
        if kept.exists():
            shutil.move(kept, data)
        if os.geteuid() == 0:
            run(["chown", "-R", "nobody", folder])
            options["user"] = "nobody"
        if not data.exists():
            flags = "-D data -U site --pwfile password -A scram-sha-256 -E UTF8 --locale C --no-sync"
            run([programs / "initdb", *flags.split()], **options)
        probe = [programs / "pg_isready", "-q", "-h", LOOPBACK, "-p", str(port)]
        command = [programs / "postgres", "-D", "data", "-h", LOOPBACK, "-p", port, "-k", "", "-F"]
        log = site.folder / "postgres.log"
        with running(command, log, lambda: subprocess.call(probe) == 0, signal.SIGINT, **options):
            yield
        shutil.move(data, kept)


@contextmanager
def mariadb(site: Site) -> Iterator[None]:
    """Runs the server in the site's mariadb/, and creates it if need be. Its user and its database are `site`."""
    data, port, log = site.folder / "mariadb", site.ports["mariadb"], site.folder / "mariadb.log"
    # It reads none of the machine's settings, and keeps its files small, since every run copies them.
    flags = ["--no-defaults", f"--datadir={data}", "--skip-name-resolve", "--innodb-log-file-size=4M"]
    flags += ["--character-set-server=utf8mb4", *["--user=root"] * (os.geteuid() == 0)]
    if not data.exists():
        run([_find("mariadb-install-db"), *flags, "--skip-test-db"], **site.options)
    (setup := site.folder / "mariadb.sql").write_text(
        "CREATE DATABASE IF NOT EXISTS site;\n"
        f"GRANT ALL ON site.* TO site@'{LOOPBACK}' IDENTIFIED BY '{site.app.secrets['database']}';\n"
    )
    flags += [f"--bind-address={LOOPBACK}", f"--port={port}", "--socket=socket", f"--init-file={setup}"]
    command = [_find("mariadbd", Path("/usr/sbin")), *flags, "--innodb-flush-log-at-trx-commit=0"]
    with running(command, log, lambda: "ready for connections" in log.read_text(), **site.options):
        yield


@contextmanager
def redis(site: Site) -> Iterator[None]:
    """Runs an empty Redis."""
    port = site.ports["redis"]
    command = [_find("redis-server"), "--bind", LOOPBACK, "--port", port, "--save", ""]
    with running(command, site.folder / "redis.log", lambda: accepts(port), **site.options):
        yield


@contextmanager
def json_api(site: Site, answer: object) -> Iterator[None]:
    """Stands in for an outside API, and gives `answer` to every GET."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *args: object) -> None:
            pass

    with HTTPServer((LOOPBACK, site.ports["api"]), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _find(program: str, *folders: Path) -> Path:
    found = shutil.which(program, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    if found is None:
        raise HarnessError(f"{program} is not installed")
    return Path(found)
