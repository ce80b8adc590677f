"""I Hate Money, a shared budget: Flask, Flask-WTF and SQLAlchemy on SQLite, under gunicorn."""

from functools import partial
from pathlib import Path

from apps.application import Application, Site
from apps.catalog.ihatemoney.journey import JOURNEY
from apps.services import json_api


def seed(site: Site) -> None:
    """Hashes the administrator's password, and starts the app once, which migrates its database."""
    hasher = "import sys, werkzeug.security as s; print(s.generate_password_hash(sys.argv[1]), end='')"
    (site.folder / "admin-hash").write_text(site.run("python", "-c", hasher, site.app.secrets["admin"]))
    site.run("python", "plain.py")


APP = Application(
    name="ihatemoney",
    folder=Path(__file__).parent,
    protocol="wsgi",
    seed=seed,
    journey=JOURNEY,
    services=(partial(json_api, answer={"rates": {"USD": 1.0, "EUR": 0.8, "GBP": 0.5}}),),
    secrets={
        "signing": "budget-signing-Yc6nR3wKp85TdLq2VxHb9MfZ4sJg7EuA",
        "admin": "budget-admin-Qs58kVn3",
        "project": "budget-project-Wd27hLx9",
        "project_reset": "budget-reset-Fp94tGm6",
        "api_project": "budget-api-Nk35zBr8",
    },
)
