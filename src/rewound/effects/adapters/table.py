"""Every library that rewound knows: its adapter, the versions that this supports, and what it relies on."""

from typing import NamedTuple


class Adapter(NamedTuple):
    """Names of a library's attributes are written `module:Class.name`."""

    library: str  # The module whose import calls for the adapter.
    # Its module in this package, and the function that installs it unless that is `install`. None if there is none.
    module: str | None
    distribution: str = "Python"
    oldest: str = ""
    # Methods of which every use of the library calls one. Without an adapter they mark the recording.
    doors: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # Private names that it reads. Those that it replaces are checked anyway.
    fallback: bool = False  # An older release is left to the adapters beneath it, such as that of Redis.
    optional: bool = False  # It covers no effect, so a recording is complete without it.


def _names(module: str, names: str) -> tuple[str, ...]:
    return tuple(f"{module}:{name}" for name in names.split())


def _methods(classes: str, methods: str) -> str:
    return " ".join(f"{cls}.{method}" for cls in classes.split() for method in methods.split())


def _redis_doors(package: str, client: str) -> tuple[str, ...]:
    sending = _methods("Connection UnixDomainSocketConnection", "connect send_packed_command")
    return tuple(
        door
        for module in (package, f"{package}.asyncio")
        for door in _names(module, f"{client}.execute_command {sending}")
    )


_TRANSPORTS = "HTTPTransport.handle_request AsyncHTTPTransport.handle_async_request"

ADAPTERS = (
    Adapter("threading", "runtime.threads"),
    Adapter("queue", "runtime.queues"),
    Adapter("concurrent.futures.thread", "runtime.executors"),
    Adapter("concurrent.futures", "runtime.finishing"),
    Adapter("multiprocessing.pool", "runtime.thread_pools"),
    Adapter("asyncio", "runtime.asyncio_tasks"),
    Adapter("asyncio", "runtime.finishing:install_asyncio"),
    Adapter("asyncio", "runtime.queues:install_asyncio"),
    Adapter("uvloop", "runtime.asyncio_tasks:install_uvloop", "uvloop", "0.17"),
    Adapter("time", "runtime.clocks"),
    Adapter("_time_machine", "runtime.clocks:install_time_machine", "time-machine"),
    Adapter("os", "runtime.identities"),
    *(
        Adapter(name, f"runtime.identities:install_{name}")
        for name in ("socket", "platform", "tempfile", "uuid", "shutil", "resource")
    ),
    Adapter("werkzeug.utils", "runtime.identities:install_werkzeug", "Werkzeug", optional=True),
    Adapter(
        "django.core.mail.backends.filebased",
        "runtime.identities:install_django_mail",
        "Django",
        "4.2",
        optional=True,
    ),
    Adapter("random", "runtime.randomness"),
    Adapter("os", "files"),
    Adapter("os", "files.descriptors"),
    Adapter("socket", "unported"),
    Adapter("ssl", "unported:install_tls"),
    Adapter("multiprocessing.process", "unported:install_processes"),
    Adapter("fcntl", "files:install_locks"),
    Adapter("logging", "files.logs"),
    Adapter("logging.handlers", "files.logs:install_rotation"),
    Adapter("http.client", "http.connections", doors=_names("http.client", "HTTPConnection.putrequest")),
    Adapter("ssl", "http.manner"),
    Adapter("requests.adapters", "http.urllib3_pools:install_requests", "requests"),
    Adapter("http.cookiejar", "http.cookies"),
    Adapter("requests.models", "http.elapsed:install_requests", "requests"),
    Adapter("httpx", "http.httpx_transports", "httpx", "0.24", _names("httpx", _TRANSPORTS)),
    Adapter("httpx2", "http.httpx_transports:install_httpx2", "httpx2", "", _names("httpx2", _TRANSPORTS)),
    Adapter(
        "aiohttp",
        "http.aiohttp_sessions",
        "aiohttp",
        "3.9",
        _names("aiohttp", "ClientRequest.__init__"),
        ("aiohttp.client_proto:ResponseHandler.data_received", "aiohttp:StreamReader._wait"),
    ),
    Adapter(
        "urllib3",
        "http.urllib3_pools",
        "urllib3",
        "1.26",
        _names("urllib3", "HTTPConnectionPool.urlopen")
        + _names("urllib3.connection", "HTTPConnection.putrequest"),
        _names("urllib3", "HTTPConnectionPool._new_conn"),
    ),
    Adapter(
        "urllib.request",
        "http.urllib_handlers",
        doors=_names("urllib.request", "AbstractHTTPHandler.do_open"),
    ),
    Adapter(
        "sqlite3",
        "sql.sqlite",
        doors=_names("sqlite3", "Cursor.execute Cursor.executemany Cursor.executescript")
        + _names("sqlite3", "Connection.execute Connection.executemany Connection.commit"),
    ),
    Adapter(
        "aiosqlite",
        "sql.sqlite.aio",
        "aiosqlite",
        "0.16",
        _names("aiosqlite", _methods("Connection Cursor", "execute executemany executescript"))
        + _names("aiosqlite", _methods("Connection", "execute_insert execute_fetchall commit")),
    ),
    Adapter(
        "psycopg",
        "sql.psycopg",
        "psycopg",
        "3.1",
        _names("psycopg", "Connection.wait AsyncConnection.wait"),
        _names("psycopg", _methods("Connection", "_get_tx_start_command _check_connection_ok"))
        + _names("psycopg", _methods("Cursor", "_conn _pgconn _results _rowcount _tx _adapters"))
        + _names("psycopg", _methods("Cursor", "_reset _select_current_result _convert_query"))
        + _names("psycopg", "pq.PGresult.error_field _encodings.pg2pyenc"),
    ),
    Adapter(
        "psycopg_pool",
        "sql.psycopg.pools",
        "psycopg-pool",
        "3.1",
        _names("psycopg_pool", "ConnectionPool.getconn AsyncConnectionPool.getconn"),
    ),
    Adapter(
        "psycopg2",
        "sql.psycopg2",
        "psycopg2",
        "2.9.5",
        _names("psycopg2", "connect extensions.connection.commit")
        + _names(
            "psycopg2.extensions",
            _methods("cursor", "execute executemany callproc copy_from copy_to copy_expert"),
        ),
    ),
    Adapter(
        "psycopg2.pool",
        "sql.psycopg2.pools",
        "psycopg2",
        "2.9.5",
        _names("psycopg2.pool", "AbstractConnectionPool._getconn"),
    ),
    Adapter(
        "asyncpg",
        "sql.asyncpg",
        "asyncpg",
        "0.30",
        _names(
            "asyncpg", "connect Connection._check_open connresource.ConnectionResource._check_conn_validity"
        ),
        _names("asyncpg", "Pool._queue connect_utils._ConnectionParameters"),
    ),
    Adapter(
        "pymysql",
        "sql.mysql.pymysql",
        "PyMySQL",
        "1.1",
        _names("pymysql", _methods("Connection", "connect query commit")),
        _names("pymysql.cursors", _methods("Cursor", "_get_db _clear_result _do_get_result")),
    ),
    # Not "MySQLdb", a name that PyMySQL can take.
    Adapter(
        "MySQLdb.connections",
        "sql.mysql.mysqlclient",
        "mysqlclient",
        "2.2",
        _names("MySQLdb.connections", _methods("Connection", "__init__ query commit")),
        _names("MySQLdb.cursors", "Cursor._get_db Cursor._fetch_type"),
    ),
    Adapter(
        "sqlalchemy",
        "sql.sqlalchemy",
        "SQLAlchemy",
        "1.4",
        _names("sqlalchemy.pool", "Pool.connect") + _names("sqlalchemy.engine", "Connection.execute"),
        _names("sqlalchemy.pool", "Pool._dialect base.reset_commit"),
    ),
    Adapter("sqlalchemy.orm", "sql.identity_map", "SQLAlchemy", "1.4", optional=True),
    Adapter(
        "django.db.backends.base.base",
        "sql.django",
        "Django",
        "4.2",
        _names("django.db.backends.base.base", "BaseDatabaseWrapper.cursor"),
    ),
    Adapter("django.db.backends.mysql.base", "sql.django:install_mysql", "Django", "4.2"),
    Adapter("django.apps.registry", "django.model_order:install_registry", "Django", "4.2"),
    Adapter("django.db.models.base", "django.model_order:install_models", "Django", "4.2"),
    *(
        Adapter(f"django.core.cache.backends.{kind}", f"django.caches:install_{kind}", "Django", "4.2")
        for kind in ("locmem", "filebased", "memcached")
    ),
    Adapter("redis", "redis", "redis", "4.5", _redis_doors("redis", "Redis")),
    Adapter("valkey", "redis:install_valkey", "valkey", "6.0", _redis_doors("valkey", "Valkey")),
    Adapter("celery", "queues.celery", "celery", "5.3", _names("celery", "Celery.send_task"), fallback=True),
    Adapter(
        "rq",
        "queues.rq",
        "rq",
        "2.0",
        _names("rq", "Queue.enqueue_job Queue.schedule_job Queue.enqueue_many"),
        fallback=True,
    ),
    Adapter(
        "grpc",
        "grpc",
        "grpcio",
        "1.60",
        doors=_names(
            "grpc._channel",
            _methods("_UnaryUnaryMultiCallable _StreamUnaryMultiCallable", "with_call future"),
        )
        + _names("grpc._channel", _methods("_SingleThreadedUnaryStreamMultiCallable", "__call__"))
        + tuple(
            f"{module}{request}{response}MultiCallable.__call__"
            for module in ("grpc._channel:_", "grpc.aio._channel:")
            for request in ("Unary", "Stream")
            for response in ("Unary", "Stream")
        ),
        needs=_names("grpc._channel", "_RPCState _deadline")
        + _names("grpc._cython.cygrpc", "Channel AioChannel AioRpcStatus _Metadatum"),
    ),
    Adapter("smtplib", "smtp", doors=_names("smtplib", "SMTP.send")),
    Adapter("subprocess", "subprocesses", doors=_names("subprocess", "Popen.__init__")),
    Adapter("rewound.limiter", "limiter"),
    Adapter(
        "jwt", "credentials.pyjwt", "PyJWT", "2.1", _names("jwt", "PyJWS.encode PyJWS._verify_signature")
    ),
    Adapter(
        "itsdangerous",
        "credentials.itsdangerous",
        "itsdangerous",
        "2.0",
        _names("itsdangerous", "Signer.get_signature Signer.verify_signature"),
    ),
    Adapter("hashlib", "credentials.digests"),
    Adapter("flask.app", "credentials.settings:install_flask", "Flask"),
    Adapter(
        "botocore.auth", "credentials.botocore", "botocore", "", _names("botocore.auth", "SigV4Auth.add_auth")
    ),
    Adapter("pydantic_settings", "credentials.settings:install_pydantic", "pydantic-settings"),
    Adapter(
        "jwcrypto.jws", "credentials.jwcrypto", "jwcrypto", "", _names("jwcrypto.jws", "JWSCore.__init__")
    ),
    Adapter(
        "cryptography.fernet",
        "credentials.fernet",
        "cryptography",
        "",
        _names("cryptography.fernet", "Fernet.encrypt Fernet.decrypt"),
    ),
    *(
        Adapter(module, f"credentials.passwords:install_{part}", distribution, "", _names(module, doors))
        for module, part, distribution, doors in (
            ("werkzeug.security", "werkzeug", "Werkzeug", "_hash_internal"),
            ("argon2.low_level", "argon2", "argon2-cffi", "hash_secret verify_secret"),
            ("bcrypt", "bcrypt", "bcrypt", "hashpw checkpw"),
            ("passlib.utils.handlers", "passlib", "passlib", "validate_secret"),
        )
    ),
    # Some of these cannot be imported before `django.setup()`, so each waits for the app to import it.
    *(
        Adapter(module, f"credentials.django:install_{part}", "Django", "4.2", _names(module, doors))
        for module, part, doors in (
            ("django.core.signing", "signing", "Signer.signature"),
            ("django.contrib.auth.hashers", "passwords", "check_password make_password"),
            ("django.contrib.auth.base_user", "sessions", "AbstractBaseUser.get_session_auth_hash"),
            ("django.middleware.csrf", "csrf", "get_token CsrfViewMiddleware.process_view"),
        )
    ),
    *(
        Adapter(module, f"credentials.{part}", distribution, oldest, optional=True)
        for module, part, distribution, oldest in (
            ("django.contrib.auth.password_validation", "strength:install_django", "Django", "4.2"),
            ("pyotp", "pyotp", "pyotp", ""),
            ("zxcvbn", "strength:install_zxcvbn", "zxcvbn", ""),
            ("zxcvbn_rs_py", "strength:install_zxcvbn_rs", "zxcvbn-rs-py", ""),
            ("segno", "qr_codes:install_segno", "segno", ""),
            ("qrcode.main", "qr_codes:install_qrcode", "qrcode", ""),
            ("qrcode.image.svg", "qr_codes:install_qrcode_svg", "qrcode", ""),
            ("qrcode.image.pil", "qr_codes:install_qrcode_pil", "qrcode", ""),
            ("qrcode.image.pure", "qr_codes:install_qrcode_pure", "qrcode", ""),
        )
    ),
    # Clients with no adapter. A release may lack some of its doors.
    Adapter(
        "pycurl",
        None,
        "pycurl",
        doors=_names("pycurl", "Curl.perform Curl.perform_rb Curl.perform_rs CurlMulti.add_handle"),
    ),
    Adapter(
        "pymongo",
        None,
        "pymongo",
        doors=_names("pymongo", _methods("MongoClient AsyncMongoClient", "_select_server")),
    ),
)
