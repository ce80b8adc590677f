"""The environments of the matrix. The ordinary suite covers the newest libraries on the Python that runs it."""

import shutil
from typing import NamedTuple

from rewound.effects.adapters.table import ADAPTERS


class Environment(NamedTuple):
    python: str
    project: str  # The folder of this checkout to install, with its extras.
    packages: tuple[str, ...]
    tests: tuple[str, ...]  # pytest's arguments.


_PYTEST = ("pytest", "pytest-timeout", "hypothesis", "aiosmtpd")
# mysqlclient has no wheels for Linux, and builds only where MySQL's or MariaDB's headers are.
_MYSQLCLIENT = ("mysqlclient",) if shutil.which("mariadb_config") or shutil.which("mysql_config") else ()
_OLDEST = sorted(
    {
        f"{row.distribution.replace('psycopg2', 'psycopg2-binary')}=={row.oldest}"
        for row in ADAPTERS
        if row.oldest and (row.distribution != "mysqlclient" or _MYSQLCLIENT)
    }
)
_OTHER_CLIENTS = sorted({row.distribution for row in ADAPTERS if row.module is None})
_ADAPTER_TESTS_NEED = (
    "aiofiles",
    "backports.zstd",
    "boto3",
    "brotli",
    "greenlet",
    "kombu==5.3.0",  # Celery 5.3 takes any later one, and the newest turns the oldest redis away.
    "moto[server]",
    "openai",
    "pillow",
    "protobuf==4.25.0",
    "requests",
    "starlette",
    "trustme",
    "zstandard",
)
_CORE = (
    *(f"tests/effects/{part}" for part in ("codec", "guard", "record", "replay", "secrets", "serve")),
    *(
        f"tests/effects/adapters/test_{part}.py"
        for part in ("files", "mail", "subprocess", "taps", "unported")
    ),
    "tests/effects/adapters/sql/test_sqlite.py",
    "tests/effects/adapters/http/test_contract.py",
    "tests/limiter",
    # These take long, and what they prove does not depend on Python's version.
    *(f"--ignore=tests/limiter/dialects/test_{part}.py" for part in ("counters", "haproxy", "settings")),
    "--ignore=tests/effects/secrets/test_large_values.py",
    "tests/live",
    "tests/test_cli.py",
    "tests/whatif/questions/test_plan.py",
)


# The slowest come first.
ENVIRONMENTS = {
    "3.14": Environment("3.14", ".[test]", (), _CORE),
    "3.13": Environment("3.13", ".[test]", (), _CORE),
    # pytest's importlib mode trips over the import hook of urllib3 1.26.0.
    "oldest": Environment(
        "3.11",
        "./slim",
        (*_PYTEST, *_ADAPTER_TESTS_NEED, *_OLDEST),
        ("--import-mode=prepend", "tests/effects/adapters"),
    ),
    "other-clients": Environment(
        "3.11",
        "./slim",
        (*_PYTEST, "psycopg", *_OTHER_CLIENTS),
        ("tests/effects/adapters/test_other_clients.py",),
    ),
}
