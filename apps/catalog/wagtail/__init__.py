"""Wagtail, a content management system: Django on SQLite, under gunicorn."""

from pathlib import Path

from apps.application import Application, Site
from apps.catalog.wagtail.journey import JOURNEY


def seed(site: Site) -> None:
    site.run("wagtail", "start", "cms", ".")
    for command in ("makemigrations articles", "migrate", "collectstatic --no-input"):
        site.run("django-admin", *command.split(), "--settings=site_settings", "--pythonpath=.")
    site.run("python", "seed.py")


APP = Application(
    name="wagtail",
    folder=Path(__file__).parent,
    protocol="wsgi",
    seed=seed,
    journey=JOURNEY,
    secrets={
        "signing": "wagtail-signing-Vq7mZ2xLk94RtBn6HcYw3PdJ8sFg5AeU",
        "admin": "wagtail-admin-K4vTq92m",
        "editor": "wagtail-editor-Xp63nWd8",
        "editor_reset": "wagtail-reset-Lm28cRz5",
    },
)
