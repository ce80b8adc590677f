"""Fief, an identity server: FastAPI and async SQLAlchemy on aiosqlite, with a queue in Redis, under uvicorn."""

import json
from pathlib import Path

from apps.application import Application, Site
from apps.catalog.fief.journey import ADMIN, CLIENT_ID, JOURNEY
from apps.processes import LOOPBACK
from apps.services import redis

COOKIES = (
    "csrf",
    "session_data",
    "user_locale",
    "login_hint",
    "login_session",
    "registration_session",
    "session",
)


def configure(site: Site) -> None:
    """Writes .env, with telemetry off. PORT is where the dashboard calls the server itself."""
    ports, secrets = site.ports, site.app.secrets
    settings = {
        "TELEMETRY_ENABLED": "false",
        "SECRET": secrets["signing"],
        "ENCRYPTION_KEY": secrets["encryption"],
        "PORT": ports["web"],
        "ROOT_DOMAIN": "localhost",
        "FIEF_DOMAIN": "localhost",
        "FIEF_CLIENT_ID": CLIENT_ID,
        "FIEF_CLIENT_SECRET": secrets["client"],
        "REDIS_URL": f"redis://{LOOPBACK}:{ports['redis']}",
        "EMAIL_PROVIDER": "SMTP",
        "EMAIL_PROVIDER_PARAMS": json.dumps({"host": LOOPBACK, "port": ports["mail"], "ssl": False}),
        "DEFAULT_FROM_EMAIL": "accounts@example.test",
        **{f"{cookie.upper()}_COOKIE_SECURE": "false" for cookie in (*COOKIES, "fief_admin_session")},
    }
    (site.folder / ".env").write_text("".join(f"{name}='{value}'\n" for name, value in settings.items()))


def seed(site: Site) -> None:
    secrets = site.app.secrets
    site.run("fief", "migrate")
    site.run("fief", "workspaces", "create-main")
    site.run(
        "fief", "workspaces", "create-main-user", "--user-email", ADMIN, "--user-password", secrets["admin"]
    )


APP = Application(
    name="fief",
    folder=Path(__file__).parent,
    protocol="asgi",
    seed=seed,
    journey=JOURNEY,
    services=(redis,),
    configure=configure,
    secrets={
        "signing": "fief-signing-Mb8xT4qWn62KdRv9ZcLy3HsP7gJf5EuA",
        "encryption": "fief-encryption-Zq4Lx8Vn2Kd7Rw5Tb9Hc3Mp6Ys0=",
        "client": "fief-client-Ux47dNq9Lk25WbT8",
        "admin": "fief-admin-Cv62rMh8",
        "user": "fief-user-Gt39xPk5",
        "user_changed": "fief-changed-Dz74nWs2",
        "user_reset": "fief-reset-Sj86bQf3",
    },
)
