"""Oscar, a shop: Django on PostgreSQL through psycopg 3, under gunicorn."""

from pathlib import Path

from apps.application import Application, Site
from apps.catalog.oscar.journey import JOURNEY
from apps.services import postgres


def seed(site: Site) -> None:
    site.run("django-admin", "migrate", "--settings=site_settings", "--pythonpath=.")
    site.run("python", "seed.py")


APP = Application(
    name="oscar",
    folder=Path(__file__).parent,
    protocol="wsgi",
    seed=seed,
    journey=JOURNEY,
    services=(postgres,),
    secrets={
        "signing": "oscar-signing-Gd4kW9sQx27LmVb5ZrTy8NcH3fJp6EaU",
        "database": "oscar-database-Rw57hBq3",
        "staff": "oscar-staff-Tz83vNk6",
        "customer": "oscar-customer-Jf49pXs2",
        "customer_changed": "oscar-changed-Bn72wQd4",
        "customer_reset": "oscar-reset-Hy36mKc9",
    },
)
