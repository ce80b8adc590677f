"""A throw-away PostgreSQL cluster, MariaDB server and a mail server, on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
from aiosmtpd.controller import Controller

from tests.support import free_port, require, serving

DATABASE_PASSWORD = "planted-Db5x9Qw2"


@contextmanager
def postgres_server():
    """Yields the URL of a new cluster, which asks for a password."""
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    initdb, postgres = require("initdb", *installed), require("postgres", *installed)
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="rewound-postgres-") as folder:
        owner = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "nobody")
            owner["user"] = "nobody"
        Path(folder, "password").write_text(DATABASE_PASSWORD)
        Path(folder, "password").chmod(0o644)
        options = "-D data -U shop --pwfile password -A password -E UTF8 --locale C --no-sync"
        subprocess.run([initdb, *options.split()], check=True, capture_output=True, **owner)
        command = [postgres, "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        with serving(command, port, stderr=subprocess.DEVNULL, **owner) as process:
            url = f"postgresql://shop:{DATABASE_PASSWORD}@127.0.0.1:{port}/postgres"
            try:
                _wait_until_ready(url)
                yield url
            finally:
                process.send_signal(signal.SIGINT)  # The shutdown that does not wait for clients.


def _wait_until_ready(url):
    deadline = time.monotonic() + 60
    while True:
        try:
            return psycopg.connect(url).close()
        except psycopg.OperationalError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


@contextmanager
def mariadb_server():
    """Yields the options with which to connect to a new server, which asks for a password."""
    server, port = require("mariadbd", Path("/usr/sbin")), free_port()
    with tempfile.TemporaryDirectory(prefix="rewound-mariadb-") as folder:
        # Without the machine's option files, which name its own data folder and socket.
        common = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=4M"]
        common += ["--innodb-flush-log-at-trx-commit=0", *["--user=root"] * (os.geteuid() == 0)]
        install = [require("mariadb-install-db"), *common, "--skip-test-db", "--skip-name-resolve"]
        subprocess.run(install, check=True, capture_output=True)
        Path(folder, "init.sql").write_text(
            f"CREATE DATABASE shop;\nGRANT ALL ON shop.* TO shop@'127.0.0.1' IDENTIFIED BY '{DATABASE_PASSWORD}';\n"
        )
        own = f"--bind-address=127.0.0.1 --port={port} --socket={folder}/socket --init-file={folder}/init.sql"
        command = [server, *common, *own.split(), "--skip-name-resolve", "--character-set-server=utf8mb4"]
        with serving(command, port, stderr=subprocess.DEVNULL):
            yield {
                "host": "127.0.0.1",
                "port": port,
                "user": "shop",
                "password": DATABASE_PASSWORD,
                "database": "shop",
            }


class Mailbox:
    """Refuses every address at `refused.test`."""

    def __init__(self):
        self.port = free_port()
        self.mails = []

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.endswith("@refused.test"):
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(envelope)
        return "250 OK"


@contextmanager
def smtp_server(**options):
    mailbox = Mailbox()
    controller = Controller(mailbox, "127.0.0.1", mailbox.port, server_hostname="mail.test", **options)
    controller.start()
    try:
        yield mailbox
    finally:
        controller.stop()
