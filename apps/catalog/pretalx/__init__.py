"""pretalx, a conference planner: Django on PostgreSQL through psycopg2, with a Celery worker on Redis."""

from configparser import RawConfigParser
from pathlib import Path

from apps.application import Application, Site
from apps.browser import ORIGIN
from apps.catalog.pretalx.journey import JOURNEY
from apps.processes import LOOPBACK
from apps.services import postgres, redis


def configure(site: Site) -> None:
    """Writes pretalx.cfg. Redis holds the cache, the sessions and the queue."""
    ports, secrets = site.ports, site.app.secrets
    store = f"redis://{LOOPBACK}:{ports['redis']}"
    login = {"name": "postgres", "user": "site", "password": secrets["database"]}
    settings = RawConfigParser()
    settings["filesystem"] = {"data": str(site.folder / "data"), "static": str(site.folder / "static")}
    settings["site"] = {"url": ORIGIN, "secret": secrets["signing"]}
    settings["database"] = {
        "backend": "postgresql",
        "host": LOOPBACK,
        "port": str(ports["postgres"]),
        **login,
    }
    settings["mail"] = {"from": "talks@example.test", "host": LOOPBACK, "port": str(ports["mail"])}
    settings["redis"] = {"location": f"{store}/0"}
    settings["celery"] = {"broker": f"{store}/1", "backend": f"{store}/2"}
    with (site.folder / "pretalx.cfg").open("w") as file:
        settings.write(file)
    (site.folder / "static").mkdir(exist_ok=True)


def seed(site: Site) -> None:
    site.run("django-admin", "migrate", "--settings=site_settings", "--pythonpath=.")
    site.run("python", "seed.py")


APP = Application(
    name="pretalx",
    folder=Path(__file__).parent,
    protocol="wsgi",
    seed=seed,
    journey=JOURNEY,
    services=(postgres, redis),
    configure=configure,
    worker=True,
    secrets={
        "signing": "pretalx-signing-Kt7bV2xNq94RcWm6ZhLd3YsF8gPj5EuA",
        "database": "pretalx-database-Qm48zHc6",
        "organiser": "pretalx-organiser-Vb73kTs9",
        "api": "pretalxapi5w8n2c7r4k9d3h6m1x0z5t8b2v7g4j9q3f6s1p0l5y8e2u7a4i9o3w",
        "speaker": "pretalx-speaker-Xd52gLn8",
        "speaker_reset": "pretalx-reset-Cw86pRy3",
    },
)
